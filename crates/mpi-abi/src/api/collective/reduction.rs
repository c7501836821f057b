//! Collectives that combine data. They work on packed elements; see [`Operator`].

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::slice;

use mpi_datatype::Access;
use mpi_runtime::{Buffers, Collective};
use smallvec::SmallVec;

use super::distinct;
use super::rooted::{Role, stand_by};
use crate::abi::*;
use crate::api::comm::Communicator;
use crate::api::datatype::Type;
use crate::api::form::Form;
use crate::api::op::{Op, Operator};
use crate::api::staging::{Area, Operand, Staging};
use crate::arg::{Buffer, Count, Int, Integer, Open};
use crate::error::{Error, Result};

/// The reductions that have no root, and one count for all.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Rootless {
    Allreduce,
    Scan,
    Exscan,
    ScatterBlock,
}

/// The buffers for so many `blocks` of input and an `output`, if any, and the bytes in a block.
/// In place, the input is in `recvbuf`.
#[inline]
fn operands(
    staging: &mut Staging,
    input: Operand,
    blocks: usize,
    recvbuf: Buffer,
    output: Option<Count>,
) -> Result<(Buffers, usize)> {
    if input.buffer.is_in_place() {
        let both = staging.equal(
            Operand {
                buffer: recvbuf,
                ..input
            },
            blocks,
            Access::Update,
        )?;
        return Ok((Buffers::in_place(both.address), both.block));
    }
    let sent = staging.equal(input, blocks, Access::Read)?;
    let received = match output {
        Some(count) => staging.equal(
            Operand::new(recvbuf, count, input.datatype),
            1,
            Access::Write,
        )?,
        None => Area::NONE,
    };
    Ok((distinct(input.buffer, sent, received)?, sent.block))
}

#[inline]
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
    let comm = match kind {
        Rootless::Scan | Rootless::Exscan => comm.intra()?,
        _ => comm.lend()?,
    };
    let (operator, mut staging) = (Operator::new(op, datatype)?, Staging::NONE);
    let blocks = if kind == Rootless::ScatterBlock {
        comm.group().size() as usize
    } else {
        1
    };
    let output = (kind != Rootless::Exscan || comm.rank().0 != 0).then_some(count);
    let (buffers, len) = operands(
        &mut staging,
        Operand::new(sendbuf, count, datatype),
        blocks,
        recvbuf,
        output,
    )?;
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
    form.go(comm, &collective, buffers, staging, Some(&operator))
}

#[inline]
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
    let (comm, mut staging) = (comm.lend()?, Staging::NONE);
    let Role {
        root,
        is_root,
        is_member,
    } = Role::new(&comm, target)?;
    let (buffers, len) = if is_root && is_member {
        operands(
            &mut staging,
            Operand::new(sendbuf, count, datatype),
            1,
            recvbuf,
            Some(count),
        )?
    } else if is_root || is_member {
        let (buffer, used) = if is_root {
            (recvbuf, Access::Write)
        } else {
            (sendbuf, Access::Read)
        };
        let Area { address, block } =
            staging.equal(Operand::new(buffer, count, datatype), 1, used)?;
        let unused = Area::NONE.address;
        (
            if is_root {
                Buffers::new(unused, address)
            } else {
                Buffers::new(address, unused)
            },
            block,
        )
    } else {
        return stand_by(comm, root, form);
    };
    let operator = Operator::new(op, datatype)?;
    let reduce = Collective::Reduce {
        root,
        len,
        reduction: operator.reduction(),
    };
    form.go(comm, &reduce, buffers, staging, Some(&operator))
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
    let (comm, operator, mut staging) = (comm.lend()?, Operator::new(op, datatype)?, Staging::NONE);
    // SAFETY: the array has an element for each rank.
    let counts = unsafe { counts.first(comm.group().size() as usize) }?;
    let lens = counts
        .value
        .iter()
        .map(|&count| datatype.packed_len(counts.with(count)));
    let lens = lens.collect::<Result<SmallVec<[usize; 16]>>>()?;
    let total = counts
        .value
        .iter()
        .map(|count| count.wide())
        .fold(0, i64::saturating_add);
    let own = counts.with(counts.value[comm.rank().0 as usize].wide());
    let (buffers, _) = operands(
        &mut staging,
        Operand::new(sendbuf, counts.with(total), datatype),
        1,
        recvbuf,
        Some(own),
    )?;
    let collective = Collective::ReduceScatter {
        lens: &lens,
        reduction: operator.reduction(),
    };
    form.go(comm, &collective, buffers, staging, Some(&operator))
}

pub(crate) fn reduce_local(
    input: Buffer,
    output: Buffer,
    count: Count,
    datatype: Type,
    op: Op,
) -> Result {
    let (operator, mut staging) = (Operator::new(op, datatype)?, Staging::NONE);
    let left = staging.equal(Operand::new(input, count, datatype), 1, Access::Read)?;
    let right = staging.equal(Operand::new(output, count, datatype), 1, Access::Update)?;
    let len = left.block;
    if len == 0 {
        return Ok(());
    } else if left.address.addr().abs_diff(right.address.addr()) < len {
        return Err(input.error(MPI_ERR_BUFFER, "overlaps `inoutbuf`"));
    }
    // SAFETY: the buffers are valid during the call, and the areas are that long and apart.
    unsafe {
        staging.pack();
        let left = slice::from_raw_parts(left.address, len);
        let right = slice::from_raw_parts_mut(right.address, len);
        let apply = AssertUnwindSafe(|| operator.reduction().apply(left, right));
        catch_unwind(apply).map_err(Error::from_reduction)?;
        staging.unpack();
    }
    Ok(())
}
