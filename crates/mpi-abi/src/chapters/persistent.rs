//! Persistent requests: a way to start an ordinary request, and the one that it last started.

use std::mem;

use mpi_facade::raw::Mode;

use super::comm::{Comm, Communicator};
use super::datatype::Type;
use super::p2p::{Incoming, Outgoing};
use crate::abi::*;
use crate::arg::{Arg, Buffer, Cells, Count, Int, Out};
use crate::error::Result;
use crate::handles::{Handle, Handles, Persistent};
use crate::sync::Shared;

pub(crate) static PERSISTENT: Handles<Persistent, Stored> = Handles::new();

pub(crate) struct Stored {
    start: Shared<Start>,
    /// Null while it is inactive.
    current: MPI_Request,
}

struct Start {
    comm: Comm,
    begin: Box<Begin>,
}

type Begin = dyn Fn(&Comm) -> Result<MPI_Request>;

#[inline(always)]
fn as_persistent(request: Arg<MPI_Request>) -> Option<Arg<Persistent>> {
    Persistent::is_kind_of(request.value.0).then_some(request.with(Persistent(request.value.0)))
}

/// The ordinary request that `request` is or stands for.
#[inline(always)]
pub(crate) fn current(request: Arg<MPI_Request>) -> Result<Arg<MPI_Request>> {
    as_persistent(request).map_or(Ok(request), |handle| {
        PERSISTENT.with(handle, |stored| request.with(stored.current))
    })
}

/// The same, leaving `request` inactive if it is persistent and null if not.
#[inline(always)]
pub(crate) fn take_current(request: Out<MPI_Request>) -> Result<Arg<MPI_Request>> {
    Ok(request.with(match as_persistent(request.get()) {
        None => request.value.replace(MPI_REQUEST_NULL),
        Some(handle) => PERSISTENT.with(handle, |stored| {
            mem::replace(&mut stored.current, MPI_REQUEST_NULL)
        })?,
    }))
}

/// The same, freeing `request` if it is persistent.
pub(crate) fn free(request: Arg<MPI_Request>) -> Result<Arg<MPI_Request>> {
    as_persistent(request).map_or(Ok(request), |handle| {
        Ok(request.with(PERSISTENT.remove(handle)?.current))
    })
}

/// A persistent request. Each start of it calls `begin`, which makes an ordinary one.
pub(crate) fn store(
    comm: Comm,
    begin: impl Fn(&Comm) -> Result<MPI_Request> + 'static,
) -> Result<MPI_Request> {
    let begin = Box::new(begin);
    let handle = PERSISTENT.insert(Stored {
        start: Shared::new(Start { comm, begin }),
        current: MPI_REQUEST_NULL,
    })?;
    Ok(MPI_Request(handle.0))
}

pub(crate) fn send_init(
    buffer: Buffer,
    count: Count,
    datatype: Type,
    dest: Int,
    tag: Int,
    comm: Communicator,
    request: Out<MPI_Request>,
    mode: Mode,
) -> Result {
    let comm = comm.get()?;
    let outgoing = Outgoing::new(buffer, count, datatype, dest, tag, &comm)?;
    request.put(store(comm, move |comm| outgoing.clone().start(comm, mode))?)
}

pub(crate) fn recv_init(
    buffer: Buffer,
    count: Count,
    datatype: Type,
    source: Int,
    tag: Int,
    comm: Communicator,
    request: Out<MPI_Request>,
) -> Result {
    let comm = comm.get()?;
    let incoming = Incoming::new(buffer, count, datatype, source, tag, &comm)?;
    request.put(store(comm, move |comm| incoming.clone().start(comm))?)
}

pub(crate) fn start(request: Out<MPI_Request>) -> Result {
    let handle = as_persistent(request.get());
    let handle =
        handle.ok_or_else(|| request.error(MPI_ERR_REQUEST, "is not a persistent request"))?;
    let (start, current) =
        PERSISTENT.with(handle, |stored| (stored.start.clone(), stored.current))?;
    let started = match current {
        MPI_REQUEST_NULL => (start.begin)(&start.comm),
        _ => Err(request.error(MPI_ERR_REQUEST, "is still active")),
    };
    let started = started.map_err(|error| error.on(&start.comm))?;
    PERSISTENT.with(handle, |stored| stored.current = started)
}

pub(crate) fn start_all(requests: Cells<MPI_Request>) -> Result {
    requests
        .value
        .iter()
        .try_for_each(|request| start(requests.with(request)))
}
