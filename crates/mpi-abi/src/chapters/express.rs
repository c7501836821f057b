//! The usual case of the calls that programs make most: no threads, a predefined datatype, and
//! nothing wrong with any argument.
//!
//! Each function only recognises that case, with no side effect, and returns the work to do. For
//! anything else it returns `None`, and the call takes its general path, which words the errors.
//! That keeps this path free of locks, names and clean-up, and half as long.
//!
//! # Safety
//! The functions take the arguments of a C call, with the promises that the standard asks. They
//! get a runtime only if it allows solo use, which means that calls do not overlap.

use std::cell::Cell;
use std::ffi::{c_int, c_void};
use std::ptr::NonNull;

use mpi_facade::raw::{self, Mode, Runtime};
use mpi_facade::{Rank, Tag};

use super::comm::{COMMS, Comm};
use super::datatype::Predefined;
use super::environment::solo_runtime;
use super::request::{self, REQUESTS, Request, SENT};
use crate::abi::*;
use crate::arg::{FIRST_PAGE, Statuses, data_address};
use crate::error::Result;

/// What a send and a receive have in common.
#[derive(Clone, Copy)]
struct Message {
    runtime: &'static Runtime,
    comm: &'static Comm,
    bytes: NonNull<[u8]>,
}

impl Message {
    #[inline(always)]
    fn new(
        buffer: *const c_void,
        count: impl TryInto<u32>,
        datatype: MPI_Datatype,
        comm: MPI_Comm,
    ) -> Option<Self> {
        let runtime = solo_runtime()?;
        // SAFETY: calls do not overlap, and this one makes or frees no communicator while it uses this.
        let comm = &*unsafe { COMMS.unlocked() }.get(comm)?;
        let len = count.try_into().ok()? as usize * Predefined::plain_size(datatype)?;
        let address = match data_address(buffer) {
            Some(address) => address,
            None => (len == 0).then(NonNull::dangling)?,
        };
        let bytes = NonNull::slice_from_raw_parts(address, len);
        Some(Self {
            runtime,
            comm,
            bytes,
        })
    }

    #[inline(always)]
    fn destination(self, dest: c_int, tag: c_int) -> Option<raw::Destination> {
        self.comm
            .destination(Rank(dest as u32), Tag(tag.try_into().ok()?))
    }

    #[inline(always)]
    fn origin(self, source: c_int, tag: c_int) -> Option<raw::Origin> {
        let source = selection(source, MPI_ANY_SOURCE)?.map(Rank);
        self.comm
            .origin(source, selection(tag, MPI_ANY_TAG)?.map(Tag))
    }

    #[inline(always)]
    fn start_send(self, to: raw::Destination, mode: Mode) -> Option<raw::Request> {
        // SAFETY: the runtime allows it, and the data is valid until the send completes.
        unsafe {
            self.runtime.solo(
                #[inline(always)]
                |mut solo| solo.start_send(to, self.bytes, mode),
            )
        }
    }

    #[inline(always)]
    fn publish(self, running: raw::Request) -> Result<MPI_Request> {
        // SAFETY: calls do not overlap.
        unsafe {
            REQUESTS
                .unlocked()
                .insert(|| Request::Plain(running, self.comm.clone_alone()))
        }
    }
}

/// `value`, or `None` inside if it is the wildcard.
#[inline(always)]
fn selection(value: c_int, wildcard: c_int) -> Option<Option<u32>> {
    (value >= 0 || value == wildcard).then_some(value.try_into().ok())
}

/// # Safety
/// `pointer` must lie in the first page, or be valid for `'a`.
#[inline(always)]
unsafe fn output<'a, T>(pointer: *mut T) -> Option<&'a Cell<T>> {
    // SAFETY: the C caller's promise, and a `Cell<T>` is laid out as a `T`.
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
    #[inline(never)]
    fn wait(runtime: &Runtime, pending: raw::Request) -> Result {
        Ok(runtime.wait(pending).map(drop)?)
    }
    let message = Message::new(buffer, count, datatype, comm)?;
    let to = message.destination(dest, tag)?;
    Some(
        #[inline(always)]
        move || match message.start_send(to, Mode::Standard) {
            None => Ok(()),
            Some(pending) => wait(message.runtime, pending),
        },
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
    let message = Message::new(buffer, count, datatype, comm)?;
    // SAFETY: the C caller's promise.
    let (to, request) = (message.destination(dest, tag)?, unsafe { output(request) }?);
    Some(
        #[inline(always)]
        move || {
            request.set(match message.start_send(to, Mode::Batched) {
                None => SENT,
                Some(pending) => message.publish(pending)?,
            });
            Ok(())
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
    let message = Message::new(buffer, count, datatype, comm)?;
    let from = message.origin(source, tag)?;
    let status = match status as isize {
        MPI_STATUS_IGNORE => Statuses::IGNORED,
        // SAFETY: the C caller's promise.
        _ => unsafe { output(status) }?.into(),
    };
    Some(
        #[inline(always)]
        move || {
            // SAFETY: the buffer is valid until the call returns.
            let received = unsafe { message.runtime.recv_from(from, message.bytes) };
            request::report(received, status, 0)
        },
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
    let message = Message::new(buffer, count, datatype, comm)?;
    let from = message.origin(source, tag)?;
    // SAFETY: the C caller's promise.
    let request = unsafe { output(request) }?;
    Some(
        #[inline(always)]
        move || {
            // SAFETY: the runtime allows it, and the buffer is valid until the receive completes.
            let pending = unsafe {
                (message.runtime).solo(
                    #[inline(always)]
                    |mut solo| solo.start_recv(from, message.bytes),
                )
            };
            request.set(message.publish(pending)?);
            Ok(())
        },
    )
}

/// Finishes `requests` from `next` on for as long as they have succeeded, and returns where it stopped.
#[inline(always)]
pub(super) fn finish(requests: &[Cell<MPI_Request>], mut next: usize, statuses: Statuses) -> usize {
    let Some(runtime) = solo_runtime() else {
        return next;
    };
    // SAFETY: calls do not overlap, and nothing below uses the table but through this.
    let table = unsafe { REQUESTS.unlocked() };
    let mut finish_all = |mut solo: raw::Solo| {
        while let Some(request) = requests.get(next) {
            let status = match request.get() {
                SENT => MPI_Status::EMPTY,
                handle => {
                    // Dropping the last copy of a communicator would call the runtime.
                    let Some(Request::Plain(running, comm)) = table.get(handle) else {
                        break;
                    };
                    let Some(status) = (!comm.is_last())
                        .then(|| solo.take_received(running))
                        .flatten()
                    else {
                        break;
                    };
                    // SAFETY: calls do not overlap, and the copy is forgotten next.
                    unsafe { comm.uncount_alone() };
                    std::mem::forget(table.remove(handle));
                    status.into()
                }
            };
            statuses.set(next, status);
            request.set(MPI_REQUEST_NULL);
            next += 1;
        }
        next
    };
    #[expect(clippy::redundant_closure, reason = "it carries the attribute")]
    // SAFETY: the runtime allows it.
    unsafe {
        runtime.solo(
            #[inline(always)]
            |solo| finish_all(solo),
        )
    }
}
