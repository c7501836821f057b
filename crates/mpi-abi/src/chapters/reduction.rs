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

/// The reductions that have no root, and one count for all.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Rootless {
    Allreduce,
    Scan,
    Exscan,
    ScatterBlock,
}

#[inline(always)]
pub(crate) fn rootless(
    sendbuf: Buffer,
    recvbuf: Buffer,
    count: Count,
    datatype: Type,
    op: Op,
    comm: Communicator,
    form: impl Form,
    kind: Rootless,
) -> Result {
    let (comm, len) = (members(comm)?, datatype.bytes(count)?);
    let operator = Operator::new(op, datatype)?;
    let reduction = operator.reduction();
    let collective = match kind {
        Rootless::Allreduce => Collective::Allreduce { len, reduction },
        Rootless::Scan => Collective::Scan { len, reduction },
        Rootless::Exscan => Collective::Exscan { len, reduction },
        Rootless::ScatterBlock => Collective::ReduceScatterBlock {
            block: len,
            reduction,
        },
    };
    let received = if kind == Rootless::Exscan && comm.rank().0 == 0 {
        0
    } else {
        len
    };
    let buffers = distinct(sendbuf, len, recvbuf, received)?;
    form.go(comm, &collective, buffers, Some(&operator))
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
