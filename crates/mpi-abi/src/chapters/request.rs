//! What stands behind a request handle.

use std::cell::Cell;

use mpi_facade::{ErrorKind, raw};

use super::comm::Comm;
use super::environment::runtime;
use super::op::Function;
use super::persistent;
use crate::abi::*;
use crate::arg::{Arg, Out, Statuses};
use crate::error::{Error, Fault, Result};
use crate::handles::Handles;
use crate::sync::calls_overlap;

/// Every send that completed at once has this handle, and no object.
pub(crate) const SENT: MPI_Request = MPI_Request(0x6c00_0001);
/// And every receive from `MPI_PROC_NULL` this one.
pub(crate) const FROM_NOBODY: MPI_Request = MPI_Request(0x6c00_0002);

pub(crate) static REQUESTS: Handles<MPI_Request, Request> = Handles::new();

/// Three words, so that it moves in registers.
pub(crate) struct Request {
    running: raw::Request,
    comm: Comm,
    extra: Option<Box<Extra>>,
}

#[derive(Clone)]
struct Extra {
    /// The program's reduction, which a collective calls until it ends.
    function: Option<Function>,
    /// Set once `MPI_Request_get_status` has collected `running`, which leaves the handle alone.
    outcome: Option<(MPI_Status, Option<Fault>)>,
}

/// How far a request is, as far as can be told without asking the runtime.
pub(crate) enum Progress {
    Inactive,
    Complete,
    Running(raw::Request),
}

impl From<raw::Status> for MPI_Status {
    #[inline(always)]
    fn from(status: raw::Status) -> Self {
        Self::new(status.source.0 as _, status.tag.0 as _, status.len)
    }
}

#[inline(always)]
pub(crate) fn publish(
    running: raw::Request,
    comm: Comm,
    function: Option<Function>,
) -> Result<MPI_Request> {
    let extra = function.map(|function| {
        Box::new(Extra {
            function: Some(function),
            outcome: None,
        })
    });
    REQUESTS.insert(Request {
        running,
        comm,
        extra,
    })
}

/// Turns the end of a receive into a status and a result.
#[inline(always)]
pub(crate) fn report(
    result: mpi_facade::Result<raw::Status>,
    statuses: Statuses,
    index: usize,
) -> Result {
    match result {
        Ok(status) => {
            statuses.set(index, status.into());
            Ok(())
        }
        Err(error) => report_failure(error, statuses, index),
    }
}

#[cold]
fn report_failure(error: mpi_facade::Error, statuses: Statuses, index: usize) -> Result {
    match error.kind() {
        ErrorKind::Cancelled => {
            statuses.set(index, MPI_Status::EMPTY.with_cancelled(true));
            return Ok(());
        }
        ErrorKind::Truncated { status, .. } => statuses.set(index, (*status).into()),
        _ => statuses.set(index, MPI_Status::EMPTY),
    }
    Err(error.into())
}

#[inline(always)]
fn wait(
    running: raw::Request,
    extra: Option<Box<Extra>>,
    statuses: Statuses,
    index: usize,
) -> Result {
    #[cold]
    fn wait_with(running: raw::Request, extra: &Extra, statuses: Statuses, index: usize) -> Result {
        let Some((status, fault)) = &extra.outcome else {
            return wait(running, None, statuses, index);
        };
        statuses.set(index, *status);
        fault
            .clone()
            .map_or(Ok(()), |fault| Err(Error(fault.into())))
    }
    match extra {
        None => report(runtime()?.wait(running), statuses, index),
        Some(extra) => wait_with(running, &extra, statuses, index),
    }
}

impl Request {
    fn is_collected(&self) -> bool {
        self.extra
            .as_ref()
            .is_some_and(|extra| extra.outcome.is_some())
    }
}

/// The status of a handle that has no object.
#[inline(always)]
fn constant_status(handle: MPI_Request) -> Option<MPI_Status> {
    match handle {
        SENT | MPI_REQUEST_NULL => Some(MPI_Status::EMPTY),
        FROM_NOBODY => Some(MPI_Status::FROM_NOBODY),
        _ => None,
    }
}

pub(crate) fn progress(request: Arg<MPI_Request>) -> Result<Progress> {
    let request = persistent::current(request)?;
    match request.value {
        MPI_REQUEST_NULL => Ok(Progress::Inactive),
        SENT | FROM_NOBODY => Ok(Progress::Complete),
        _ => REQUESTS.with(request, |request| match request.is_collected() {
            true => Progress::Complete,
            false => Progress::Running(request.running.clone()),
        }),
    }
}

/// Waits for a request, sets status `index`, and frees the request unless it is persistent.
#[inline(always)]
pub(crate) fn finish(request: Out<MPI_Request>, statuses: Statuses, index: usize) -> Result {
    if calls_overlap() {
        wait_in_place(request.get())?;
    }
    let handle = persistent::take_current(request)?;
    if let Some(status) = constant_status(handle.value) {
        statuses.set(index, status);
        return Ok(());
    }
    let Request {
        running,
        comm,
        extra,
    } = REQUESTS.remove(handle)?;
    wait(running, extra, statuses, index).map_err(|error| error.on(&comm))
}

/// Waits with the handle still live, so that another thread can cancel the request.
#[inline(never)]
fn wait_in_place(request: Arg<MPI_Request>) -> Result {
    if let Progress::Running(running) = progress(request)? {
        runtime()?.wait_until(|now| now.is_complete(&running).then_some(()));
    }
    Ok(())
}

/// As [`finish`] for a request that is complete, but leaves it to be finished again.
pub(crate) fn inspect(request: Arg<MPI_Request>, statuses: Statuses, index: usize) -> Result {
    let handle = persistent::current(request)?;
    if let Some(status) = constant_status(handle.value) {
        statuses.set(index, status);
        return Ok(());
    }
    let copy = |request: &mut Request| {
        (
            request.running.clone(),
            request.comm.clone(),
            request.extra.clone(),
        )
    };
    let (running, comm, extra) = REQUESTS.with(handle, copy)?;
    let status = Cell::new(MPI_Status::EMPTY);
    let fault = wait(running.clone(), extra, Statuses::from(&status), 0)
        .err()
        .map(|error| *error.0);
    let extra = Some(Box::new(Extra {
        function: None,
        outcome: Some((status.get(), fault)),
    }));
    REQUESTS.with(handle, |request| request.extra = extra.clone())?;
    wait(running, extra, statuses, index).map_err(|error| error.on(&comm))
}

fn check_not_null(request: Out<MPI_Request>) -> Result {
    match request.value.get() {
        MPI_REQUEST_NULL => Err(request.error(MPI_ERR_REQUEST, "is the null request")),
        _ => Ok(()),
    }
}

pub(crate) fn cancel(request: Out<MPI_Request>) -> Result {
    check_not_null(request)?;
    if let Progress::Running(running) = progress(request.get())? {
        runtime()?.cancel(&running);
    }
    Ok(())
}

pub(crate) fn free(request: Out<MPI_Request>) -> Result {
    check_not_null(request)?;
    let handle = persistent::free(request.get())?;
    if constant_status(handle.value).is_none() {
        let freed = REQUESTS.remove(handle)?;
        if !freed.is_collected() {
            runtime()?.detach(
                freed.running,
                Box::new(freed.extra.map(|extra| extra.function)),
            );
        }
    }
    request.put(MPI_REQUEST_NULL)
}
