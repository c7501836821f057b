//! Collectives that move data. Each function serves the blocking and the nonblocking call.

use std::ptr;

use mpi_facade::Rank;
use mpi_facade::raw::{Buffers, Collective, Span};
use smallvec::SmallVec;

use super::comm::{Comm, Communicator};
use super::datatype::Type;
use super::environment::runtime;
use super::op::Operator;
use super::request;
use crate::abi::*;
use crate::arg::{Buffer, Count, Int, Integer, Open, Out};
use crate::error::{Error, Result};

/// How a collective is run: a call's last argument.
pub(crate) trait Form {
    /// `buffers` must come from the call's [`Buffer`]s, checked for what `collective` describes.
    fn go(
        self,
        comm: Comm,
        collective: &Collective,
        buffers: Buffers,
        operator: Option<&Operator>,
    ) -> Result;
}

pub(crate) struct Blocking;

impl Form for Blocking {
    #[inline(always)]
    fn go(
        self,
        comm: Comm,
        collective: &Collective,
        buffers: Buffers,
        _: Option<&Operator>,
    ) -> Result {
        // SAFETY: the buffers are valid until the call returns.
        Ok(unsafe { runtime()?.run(&comm, collective, buffers) }?)
    }
}

impl Form for Out<'_, MPI_Request> {
    fn go(
        self,
        comm: Comm,
        collective: &Collective,
        buffers: Buffers,
        operator: Option<&Operator>,
    ) -> Result {
        // SAFETY: the buffers are valid until the request completes, and it keeps the operator.
        let running = unsafe { runtime()?.start(&comm, collective, buffers) }?;
        self.put(request::publish(
            running,
            comm,
            operator.and_then(Operator::function),
        )?)
    }
}

/// A communicator for a collective other than a barrier.
#[inline(always)]
pub(crate) fn members(comm: Communicator) -> Result<Comm> {
    let found = comm.get()?;
    if found.remote_group().is_some() {
        let problem = "is an inter-communicator, whose only collective in Tenon is the barrier";
        return Err(comm.error(MPI_ERR_UNSUPPORTED_OPERATION, problem));
    }
    Ok(found)
}

/// The root's rank, and whether it is this process's.
#[inline(always)]
pub(crate) fn root(comm: &Comm, root: Int) -> Result<(Rank, bool)> {
    let root = comm.peer(root, MPI_ERR_ROOT)?;
    Ok((root, root == comm.rank()))
}

/// An input and an output of so many bytes, or with `MPI_IN_PLACE` the output as both.
#[inline(always)]
pub(crate) fn buffers(
    input: Buffer,
    sent: usize,
    output: Buffer,
    received: usize,
) -> Result<Buffers> {
    if input.is_in_place() {
        return Ok(Buffers::in_place(
            output.holding(sent.max(received))?.as_ptr(),
        ));
    }
    Ok(Buffers::new(
        input.holding(sent)?.as_ptr(),
        output.holding(received)?.as_ptr(),
    ))
}

/// The same, where the output would overwrite input that is still needed if they were one.
#[inline(always)]
pub(crate) fn distinct(
    input: Buffer,
    sent: usize,
    output: Buffer,
    received: usize,
) -> Result<Buffers> {
    if input.address() == output.address() && sent > 0 && received > 0 {
        return Err(input.error(
            MPI_ERR_BUFFER,
            "is also the receive buffer; pass MPI_IN_PLACE for that",
        ));
    }
    buffers(input, sent, output, received)
}

#[inline(always)]
pub(crate) fn only_input(input: Buffer, bytes: usize) -> Result<Buffers> {
    Ok(Buffers::new(
        input.holding(bytes)?.as_ptr(),
        ptr::null_mut(),
    ))
}

/// The bytes of a rank's own block, or none if that is in place.
#[inline(always)]
fn own_bytes(buffer: Buffer, count: Count, datatype: Type) -> Result<Option<usize>> {
    (!buffer.is_in_place())
        .then(|| datatype.bytes(count))
        .transpose()
}

/// Checks that a rank's own block has the same size on both sides of its call.
#[inline(always)]
fn check_own_block(sent: Option<usize>, received: Option<usize>) -> Result {
    #[cold]
    fn differ(sent: usize, received: usize) -> Error {
        let class = if sent > received {
            MPI_ERR_TRUNCATE
        } else {
            MPI_ERR_COUNT
        };
        Error::new(
            class,
            format_args!("`sendcount` makes {sent} bytes, but `recvcount` makes {received}"),
        )
    }
    match sent.zip(received) {
        Some((sent, received)) if sent != received => Err(differ(sent, received)),
        _ => Ok(()),
    }
}

pub(crate) type Spans = SmallVec<[Span; 16]>;

/// The datatypes of a call's blocks, which also decide the unit of its displacements.
pub(crate) trait Types: Copy {
    /// The datatype of block `index`, and the bytes in one step of its displacement.
    unsafe fn of(self, index: usize) -> Result<(Type, usize)>;
}

impl Types for Type {
    unsafe fn of(self, _: usize) -> Result<(Type, usize)> {
        Ok((self, self.get()?.extent()))
    }
}

impl Types for Open<MPI_Datatype> {
    unsafe fn of(self, index: usize) -> Result<(Type, usize)> {
        // SAFETY: the caller's promise that there is such a block.
        Ok((self.with(unsafe { self.first(index + 1) }?.value[index]), 1))
    }
}

/// Where each of so many `blocks` lies, and the length of the largest.
///
/// # Safety
/// The arrays have that many elements.
pub(crate) unsafe fn spans(
    blocks: usize,
    counts: Open<impl Integer>,
    displacements: Open<impl Integer>,
    types: impl Types,
) -> Result<(Spans, usize)> {
    // SAFETY: the caller's promise.
    let (counts, displacements) = unsafe { (counts.first(blocks)?, displacements.first(blocks)?) };
    let span = |index: usize| {
        let (count, displacement) = (
            counts.with(counts.value[index]),
            displacements.with(displacements.value[index]),
        );
        // The datatype of an empty block need not be valid.
        if count.value.wide() == 0 {
            return Ok(Span::default());
        }
        // SAFETY: the caller's promise.
        let (datatype, unit) = unsafe { types.of(index) }?;
        let offset = (displacement.value.wide() as isize).checked_mul(unit as isize);
        let offset =
            offset.ok_or_else(|| displacement.but(MPI_ERR_ARG, "no buffer is that large"))?;
        Ok(Span {
            offset,
            len: datatype.bytes(count)?,
        })
    };
    let spans = (0..blocks).map(span).collect::<Result<Spans>>()?;
    let largest = spans.iter().map(|span| span.len).max().unwrap_or(0);
    Ok((spans, largest))
}

pub(crate) fn ranks(comm: &Comm) -> usize {
    comm.group().size() as usize
}

#[inline(always)]
pub(crate) fn barrier(comm: Communicator, form: impl Form) -> Result {
    form.go(comm.get()?, &Collective::Barrier, Buffers::NONE, None)
}

#[inline(always)]
pub(crate) fn bcast(
    buffer: Buffer,
    count: Count,
    datatype: Type,
    origin: Int,
    comm: Communicator,
    form: impl Form,
) -> Result {
    let comm = members(comm)?;
    let ((root, _), len) = (root(&comm, origin)?, datatype.bytes(count)?);
    let buffers = Buffers::in_place(buffer.holding(len)?.as_ptr());
    form.go(comm, &Collective::Broadcast { root, len }, buffers, None)
}

pub(crate) fn gather(
    sendbuf: Buffer,
    sendcount: Count,
    sendtype: Type,
    recvbuf: Buffer,
    recvcount: Count,
    recvtype: Type,
    target: Int,
    comm: Communicator,
    form: impl Form,
) -> Result {
    let comm = members(comm)?;
    let (root, is_root) = root(&comm, target)?;
    let (block, buffers) = if is_root {
        let block = recvtype.bytes(recvcount)?;
        check_own_block(own_bytes(sendbuf, sendcount, sendtype)?, Some(block))?;
        (block, buffers(sendbuf, block, recvbuf, block)?)
    } else {
        let block = sendtype.bytes(sendcount)?;
        (block, only_input(sendbuf, block)?)
    };
    form.go(comm, &Collective::Gather { root, block }, buffers, None)
}

pub(crate) unsafe fn gatherv(
    sendbuf: Buffer,
    sendcount: Count,
    sendtype: Type,
    recvbuf: Buffer,
    recvcounts: Open<impl Integer>,
    displs: Open<impl Integer>,
    recvtype: Type,
    target: Int,
    comm: Communicator,
    form: impl Form,
) -> Result {
    let comm = members(comm)?;
    let (root, is_root) = root(&comm, target)?;
    // SAFETY: the root's arrays have an element for each rank.
    let (spans, largest) = unsafe {
        spans(
            if is_root { ranks(&comm) } else { 0 },
            recvcounts,
            displs,
            recvtype,
        )
    }?;
    let len = if is_root && sendbuf.is_in_place() {
        0
    } else {
        sendtype.bytes(sendcount)?
    };
    let buffers = if is_root {
        buffers(sendbuf, len, recvbuf, largest)?
    } else {
        only_input(sendbuf, len)?
    };
    form.go(
        comm,
        &Collective::Gatherv {
            root,
            len,
            spans: &spans,
        },
        buffers,
        None,
    )
}

/// In a scatter it is the output that the root may leave in place.
fn scatter_buffers(
    is_root: bool,
    input: Buffer,
    sent: usize,
    output: Buffer,
    received: usize,
) -> Result<Buffers> {
    let input = if is_root {
        input.holding(sent)?.as_ptr()
    } else {
        ptr::null_mut()
    };
    if is_root && output.is_in_place() {
        return Ok(Buffers::in_place(input));
    }
    Ok(Buffers::new(input, output.holding(received)?.as_ptr()))
}

pub(crate) fn scatter(
    sendbuf: Buffer,
    sendcount: Count,
    sendtype: Type,
    recvbuf: Buffer,
    recvcount: Count,
    recvtype: Type,
    origin: Int,
    comm: Communicator,
    form: impl Form,
) -> Result {
    let comm = members(comm)?;
    let (root, is_root) = root(&comm, origin)?;
    let block = if is_root {
        sendtype.bytes(sendcount)?
    } else {
        recvtype.bytes(recvcount)?
    };
    check_own_block(Some(block), own_bytes(recvbuf, recvcount, recvtype)?)?;
    let buffers = scatter_buffers(is_root, sendbuf, block, recvbuf, block)?;
    form.go(comm, &Collective::Scatter { root, block }, buffers, None)
}

pub(crate) unsafe fn scatterv(
    sendbuf: Buffer,
    sendcounts: Open<impl Integer>,
    displs: Open<impl Integer>,
    sendtype: Type,
    recvbuf: Buffer,
    recvcount: Count,
    recvtype: Type,
    origin: Int,
    comm: Communicator,
    form: impl Form,
) -> Result {
    let comm = members(comm)?;
    let (root, is_root) = root(&comm, origin)?;
    // SAFETY: the root's arrays have an element for each rank.
    let (spans, largest) = unsafe {
        spans(
            if is_root { ranks(&comm) } else { 0 },
            sendcounts,
            displs,
            sendtype,
        )
    }?;
    let len = if is_root && recvbuf.is_in_place() {
        0
    } else {
        recvtype.bytes(recvcount)?
    };
    let buffers = scatter_buffers(is_root, sendbuf, largest, recvbuf, len)?;
    form.go(
        comm,
        &Collective::Scatterv {
            root,
            len,
            spans: &spans,
        },
        buffers,
        None,
    )
}

pub(crate) fn allgather(
    sendbuf: Buffer,
    sendcount: Count,
    sendtype: Type,
    recvbuf: Buffer,
    recvcount: Count,
    recvtype: Type,
    comm: Communicator,
    form: impl Form,
) -> Result {
    let (comm, block) = (members(comm)?, recvtype.bytes(recvcount)?);
    check_own_block(own_bytes(sendbuf, sendcount, sendtype)?, Some(block))?;
    form.go(
        comm,
        &Collective::Allgather { block },
        buffers(sendbuf, block, recvbuf, block)?,
        None,
    )
}

pub(crate) unsafe fn allgatherv(
    sendbuf: Buffer,
    sendcount: Count,
    sendtype: Type,
    recvbuf: Buffer,
    recvcounts: Open<impl Integer>,
    displs: Open<impl Integer>,
    recvtype: Type,
    comm: Communicator,
    form: impl Form,
) -> Result {
    let comm = members(comm)?;
    // SAFETY: the arrays have an element for each rank.
    let (spans, largest) = unsafe { spans(ranks(&comm), recvcounts, displs, recvtype) }?;
    let own = spans[comm.rank().0 as usize].len;
    check_own_block(own_bytes(sendbuf, sendcount, sendtype)?, Some(own))?;
    form.go(
        comm,
        &Collective::Allgatherv { spans: &spans },
        buffers(sendbuf, own, recvbuf, largest)?,
        None,
    )
}

pub(crate) fn alltoall(
    sendbuf: Buffer,
    sendcount: Count,
    sendtype: Type,
    recvbuf: Buffer,
    recvcount: Count,
    recvtype: Type,
    comm: Communicator,
    form: impl Form,
) -> Result {
    let (comm, block) = (members(comm)?, recvtype.bytes(recvcount)?);
    check_own_block(own_bytes(sendbuf, sendcount, sendtype)?, Some(block))?;
    form.go(
        comm,
        &Collective::Alltoall { block },
        distinct(sendbuf, block, recvbuf, block)?,
        None,
    )
}

/// Also the `w` form, whose types are arrays.
pub(crate) unsafe fn alltoallv<C: Integer, D: Integer, T: Types>(
    sendbuf: Buffer,
    sendcounts: Open<C>,
    sdispls: Open<D>,
    sendtypes: T,
    recvbuf: Buffer,
    recvcounts: Open<C>,
    rdispls: Open<D>,
    recvtypes: T,
    comm: Communicator,
    form: impl Form,
) -> Result {
    let comm = members(comm)?;
    let outgoing = if sendbuf.is_in_place() {
        0
    } else {
        ranks(&comm)
    };
    // SAFETY: the arrays that count have an element for each rank.
    let ((sends, sent), (receives, received)) = unsafe {
        (
            spans(outgoing, sendcounts, sdispls, sendtypes)?,
            spans(ranks(&comm), recvcounts, rdispls, recvtypes)?,
        )
    };
    let collective = Collective::Alltoallv {
        sends: &sends,
        receives: &receives,
    };
    form.go(
        comm,
        &collective,
        buffers(sendbuf, sent, recvbuf, received)?,
        None,
    )
}
