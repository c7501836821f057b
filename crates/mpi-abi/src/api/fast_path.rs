//! The usual case of the calls that programs make most: a predefined datatype, and nothing wrong
//! with any argument.
//!
//! Each function only recognises that case, with no side effect, and returns the same work that the
//! general path ends in. For anything else it returns `None`, and the general path words the error.
//!
//! # Safety
//! The functions take the arguments of a C call. Each pointer must be valid as the standard asks.

use std::cell::Cell;
use std::ffi::{c_int, c_void};
use std::ptr::NonNull;

use mpi_runtime::{Buffers, Collective, Mode, Rank, Tag};

use super::comm::{self, COMMS};
use super::datatype::predefined::Predefined;
use super::form::{Blocking, Form};
use super::op;
use super::operation::Route;
use super::p2p::{Incoming, Outgoing};
use super::staging::Staging;
use crate::abi::*;
use crate::arg::{Arg, FIRST_PAGE, Statuses, data_address};
use crate::directory::Path::Front;
use crate::error::Result;

type Bytes = NonNull<[u8]>;

#[inline]
fn bytes(buffer: *const c_void, count: impl TryInto<u32>, datatype: MPI_Datatype) -> Option<Bytes> {
    let len = count.try_into().ok()? as usize * Predefined::plain_size(datatype)?;
    let address = match data_address(buffer) {
        Some(address) => address,
        None => {
            std::hint::cold_path();
            (len == 0).then(NonNull::dangling)?
        }
    };
    Some(NonNull::slice_from_raw_parts(address, len))
}

#[inline(always)]
fn outgoing(data: Bytes, dest: c_int, tag: c_int, comm: &comm::Object) -> Option<Outgoing<Bytes>> {
    let to = Some(comm.destination(Rank(dest as u32), Tag(tag.try_into().ok()?))?);
    Some(Outgoing { to, data })
}

#[inline(always)]
fn incoming(
    into: Bytes,
    source: c_int,
    tag: c_int,
    comm: &comm::Object,
) -> Option<Incoming<Bytes>> {
    // Any other negative source becomes a rank that no communicator has.
    let source = (source != MPI_ANY_SOURCE).then_some(Rank(source as u32));
    let from = Some(comm.origin(source, selection(tag, MPI_ANY_TAG)?.map(Tag))?);
    Some(Incoming { from, into })
}

/// `value`, or `None` inside if it is the wildcard.
#[inline]
fn selection(value: c_int, wildcard: c_int) -> Option<Option<u32>> {
    match value {
        0.. => Some(Some(value as u32)),
        _ => {
            std::hint::cold_path();
            (value == wildcard).then_some(None)
        }
    }
}

/// # Safety
/// `pointer` must lie in the first page, or be valid for `'a`.
#[inline]
unsafe fn output<'a, T>(pointer: *mut T) -> Option<&'a Cell<T>> {
    // SAFETY: it is valid, and a `Cell<T>` is laid out as a `T`.
    (pointer.addr() >= FIRST_PAGE).then(|| unsafe { &*pointer.cast() })
}

#[inline(always)]
pub(crate) unsafe fn send(
    buffer: *const c_void,
    count: impl TryInto<u32>,
    datatype: MPI_Datatype,
    dest: c_int,
    tag: c_int,
    comm: MPI_Comm,
) -> Option<impl FnOnce() -> Result> {
    let bytes = bytes(buffer, count, datatype)?;
    let outgoing = COMMS.find(Front, comm, |comm| outgoing(bytes, dest, tag, comm))??;
    Some(
        #[inline(always)]
        move || outgoing.run(Mode::Standard),
    )
}

#[inline(always)]
pub(crate) unsafe fn isend(
    buffer: *const c_void,
    count: impl TryInto<u32>,
    datatype: MPI_Datatype,
    dest: c_int,
    tag: c_int,
    comm: MPI_Comm,
    request: *mut MPI_Request,
) -> Option<impl FnOnce() -> Result> {
    let bytes = bytes(buffer, count, datatype)?;
    let (outgoing, errors) = COMMS.find(Front, comm, |comm| {
        Some((outgoing(bytes, dest, tag, comm)?, Route::to(comm)))
    })??;
    // SAFETY: the program's output is valid for the call.
    let request = unsafe { output(request) }?;
    Some(
        #[inline(always)]
        move || {
            outgoing
                .publish(Mode::Batched, errors)
                .map(|handle| request.set(handle))
        },
    )
}

#[inline(always)]
pub(crate) unsafe fn recv(
    buffer: *const c_void,
    count: impl TryInto<u32>,
    datatype: MPI_Datatype,
    source: c_int,
    tag: c_int,
    comm: MPI_Comm,
    status: *mut MPI_Status,
) -> Option<impl FnOnce() -> Result> {
    let bytes = bytes(buffer, count, datatype)?;
    let incoming = COMMS.find(Front, comm, |comm| incoming(bytes, source, tag, comm))??;
    let status = match status as isize {
        MPI_STATUS_IGNORE => Statuses::IGNORED,
        // SAFETY: the program's output is valid for the call.
        _ => unsafe { output(status) }?.into(),
    };
    Some(
        #[inline(always)]
        move || incoming.run(status),
    )
}

#[inline(always)]
pub(crate) unsafe fn irecv(
    buffer: *const c_void,
    count: impl TryInto<u32>,
    datatype: MPI_Datatype,
    source: c_int,
    tag: c_int,
    comm: MPI_Comm,
    request: *mut MPI_Request,
) -> Option<impl FnOnce() -> Result> {
    let bytes = bytes(buffer, count, datatype)?;
    let (incoming, errors) = COMMS.find(Front, comm, |comm| {
        Some((incoming(bytes, source, tag, comm)?, Route::to(comm)))
    })??;
    // SAFETY: the program's output is valid for the call.
    let request = unsafe { output(request) }?;
    Some(
        #[inline(always)]
        move || incoming.publish(errors).map(|handle| request.set(handle)),
    )
}

#[inline(always)]
fn reduction(
    input: *const c_void,
    output: *mut c_void,
    count: impl TryInto<u32>,
    datatype: MPI_Datatype,
    op: MPI_Op,
) -> Option<(Collective<'static>, Buffers)> {
    let is_address = |buffer: *const c_void| data_address(buffer).is_some();
    let buffers = match input as isize {
        _ if !is_address(output) => return None,
        MPI_IN_PLACE => Buffers::in_place(output.cast()),
        _ if is_address(input) && input != output => Buffers::new(input.cast(), output.cast()),
        _ => return None,
    };
    let reduction = op::native(op, datatype)?;
    let len = count.try_into().ok()? as usize * reduction.element_size();
    Some((Collective::Allreduce { len, reduction }, buffers))
}

#[inline(always)]
pub(crate) unsafe fn barrier(comm: MPI_Comm) -> Option<impl FnOnce() -> Result> {
    let comm = COMMS.lend(Front, comm)?;
    Some(
        #[inline(always)]
        move || {
            Blocking.go(
                comm,
                &Collective::Barrier,
                Buffers::NONE,
                Staging::NONE,
                None,
            )
        },
    )
}

#[inline(always)]
pub(crate) unsafe fn allreduce(
    input: *const c_void,
    output: *mut c_void,
    count: impl TryInto<u32>,
    datatype: MPI_Datatype,
    op: MPI_Op,
    comm: MPI_Comm,
) -> Option<impl FnOnce() -> Result> {
    let (collective, buffers) = reduction(input, output, count, datatype, op)?;
    let comm = COMMS.lend(Front, comm)?;
    Some(
        #[inline(always)]
        move || Blocking.go(comm, &collective, buffers, Staging::NONE, None),
    )
}

#[inline(always)]
pub(crate) unsafe fn iallreduce(
    input: *const c_void,
    output: *mut c_void,
    count: impl TryInto<u32>,
    datatype: MPI_Datatype,
    op: MPI_Op,
    comm: MPI_Comm,
    request: *mut MPI_Request,
) -> Option<impl FnOnce() -> Result> {
    let (collective, buffers) = reduction(input, output, count, datatype, op)?;
    // SAFETY: the program's output is valid for the call.
    let request = Arg::new("request", unsafe { self::output(request) }?);
    let comm = COMMS.lend(Front, comm)?;
    Some(
        #[inline(always)]
        move || request.go(comm, &collective, buffers, Staging::NONE, None),
    )
}
