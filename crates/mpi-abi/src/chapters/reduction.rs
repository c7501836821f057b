//! Collectives that combine data. Each function serves the blocking and the nonblocking call.

use std::slice;

use mpi_facade::raw::Collective;
use smallvec::SmallVec;

use super::collective::{Form, distinct, members, only_input, ranks, root};
use super::comm::Communicator;
use super::datatype::Type;
use super::op::{Op, Operator};
use crate::abi::*;
use crate::arg::{Buffer, Count, Int, Integer, Open};
use crate::error::Result;

#[inline(always)]
pub(crate) fn allreduce(
    sendbuf: Buffer,
    recvbuf: Buffer,
    count: Count,
    datatype: Type,
    op: Op,
    comm: Communicator,
    form: impl Form,
) -> Result {
    let (comm, len, operator) = (
        members(comm)?,
        datatype.bytes(count)?,
        Operator::new(op, datatype)?,
    );
    let collective = Collective::Allreduce {
        len,
        reduction: operator.reduction(),
    };
    form.go(
        comm,
        &collective,
        distinct(sendbuf, len, recvbuf, len)?,
        Some(&operator),
    )
}

pub(crate) fn reduce(
    sendbuf: Buffer,
    recvbuf: Buffer,
    count: Count,
    datatype: Type,
    op: Op,
    target: Int,
    comm: Communicator,
    form: impl Form,
) -> Result {
    let (comm, len, operator) = (
        members(comm)?,
        datatype.bytes(count)?,
        Operator::new(op, datatype)?,
    );
    let (root, is_root) = root(&comm, target)?;
    let buffers = if is_root {
        distinct(sendbuf, len, recvbuf, len)?
    } else {
        only_input(sendbuf, len)?
    };
    form.go(
        comm,
        &Collective::Reduce {
            root,
            len,
            reduction: operator.reduction(),
        },
        buffers,
        Some(&operator),
    )
}

pub(crate) fn scan(
    sendbuf: Buffer,
    recvbuf: Buffer,
    count: Count,
    datatype: Type,
    op: Op,
    comm: Communicator,
    form: impl Form,
) -> Result {
    let (comm, len, operator) = (
        members(comm)?,
        datatype.bytes(count)?,
        Operator::new(op, datatype)?,
    );
    let collective = Collective::Scan {
        len,
        reduction: operator.reduction(),
    };
    form.go(
        comm,
        &collective,
        distinct(sendbuf, len, recvbuf, len)?,
        Some(&operator),
    )
}

pub(crate) fn exscan(
    sendbuf: Buffer,
    recvbuf: Buffer,
    count: Count,
    datatype: Type,
    op: Op,
    comm: Communicator,
    form: impl Form,
) -> Result {
    let (comm, len, operator) = (
        members(comm)?,
        datatype.bytes(count)?,
        Operator::new(op, datatype)?,
    );
    let received = if comm.rank().0 == 0 { 0 } else { len };
    let collective = Collective::Exscan {
        len,
        reduction: operator.reduction(),
    };
    form.go(
        comm,
        &collective,
        distinct(sendbuf, len, recvbuf, received)?,
        Some(&operator),
    )
}

pub(crate) fn reduce_scatter_block(
    sendbuf: Buffer,
    recvbuf: Buffer,
    count: Count,
    datatype: Type,
    op: Op,
    comm: Communicator,
    form: impl Form,
) -> Result {
    let (comm, block, operator) = (
        members(comm)?,
        datatype.bytes(count)?,
        Operator::new(op, datatype)?,
    );
    let collective = Collective::ReduceScatterBlock {
        block,
        reduction: operator.reduction(),
    };
    form.go(
        comm,
        &collective,
        distinct(sendbuf, block, recvbuf, block)?,
        Some(&operator),
    )
}

pub(crate) unsafe fn reduce_scatter(
    sendbuf: Buffer,
    recvbuf: Buffer,
    counts: Open<impl Integer>,
    datatype: Type,
    op: Op,
    comm: Communicator,
    form: impl Form,
) -> Result {
    let (comm, operator) = (members(comm)?, Operator::new(op, datatype)?);
    // SAFETY: the array has an element for each rank.
    let counts = unsafe { counts.first(ranks(&comm)) }?;
    let lens = counts
        .value
        .iter()
        .map(|&count| datatype.bytes(counts.with(count)));
    let lens = lens.collect::<Result<SmallVec<[usize; 16]>>>()?;
    let (own, largest) = (
        lens[comm.rank().0 as usize],
        lens.iter().copied().max().unwrap_or(0),
    );
    let collective = Collective::ReduceScatter {
        lens: &lens,
        reduction: operator.reduction(),
    };
    form.go(
        comm,
        &collective,
        distinct(sendbuf, largest, recvbuf, own)?,
        Some(&operator),
    )
}

pub(crate) fn reduce_local(
    input: Buffer,
    output: Buffer,
    count: Count,
    datatype: Type,
    op: Op,
) -> Result {
    let (len, operator) = (datatype.bytes(count)?, Operator::new(op, datatype)?);
    let (left, right) = (input.holding(len)?, output.holding(len)?);
    if left.addr().get().abs_diff(right.addr().get()) < len {
        return Err(input.error(MPI_ERR_BUFFER, "overlaps `inoutbuf`"));
    }
    // SAFETY: both buffers are that long, and they are apart.
    let (left, right) = unsafe {
        (
            slice::from_raw_parts(left.as_ptr(), len),
            slice::from_raw_parts_mut(right.as_ptr(), len),
        )
    };
    operator.reduction().apply(left, right);
    Ok(())
}
