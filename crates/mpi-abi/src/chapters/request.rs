//! What stands behind a request handle.

use std::sync::Arc;

use mpi_facade::ErrorKind;
use mpi_facade::raw::{self, Completions};

use super::comm::Comm;
use super::environment::runtime;
use super::generalized::Generalized;
use super::persistent;
pub(crate) use super::task::Task;
use super::task::{Job, ORPHANS, Then};
use crate::abi::*;
use crate::arg::{Arg, Out, Statuses};
use crate::error::Result;
use crate::handles::Handles;
use crate::sync::calls_overlap;

/// Every send that completed at once has this handle, and no object.
pub(crate) const SENT: MPI_Request = MPI_Request(0x6c00_0001);
/// And every receive from `MPI_PROC_NULL` this one.
pub(crate) const FROM_NOBODY: MPI_Request = MPI_Request(0x6c00_0002);

pub(crate) static REQUESTS: Handles<MPI_Request, Request> = Handles::new();

/// Three words, so that it moves in registers.
pub(crate) enum Request {
    Plain(raw::Request, Comm),
    Special(Box<Special>),
}

#[derive(Clone)]
pub(crate) enum Special {
    Job(Arc<Job>),
    Generalized(Arc<Generalized>),
}

/// How far a request is, as far as can be told without asking the runtime.
pub(crate) enum Progress {
    Inactive,
    Complete,
    Running(raw::Request),
    Special(Special),
}

impl Progress {
    /// Whether the request is active and has ended.
    #[inline(always)]
    pub(crate) fn is_complete(&self, now: &Completions) -> bool {
        match self {
            Self::Inactive => false,
            Self::Complete => true,
            Self::Running(running) => now.is_complete(running),
            Self::Special(Special::Job(job)) => job.is_complete(now),
            Self::Special(Special::Generalized(request)) => request.is_complete(),
        }
    }

    pub(super) fn cancel(&self) -> Result {
        match self {
            Self::Inactive | Self::Complete => Ok(()),
            Self::Running(running) => runtime().map(|runtime| {
                runtime.cancel(running);
                // Withdrawing a send takes a question and an answer. If the send is to this rank,
                // this handles the question, so that the program's next test finds the answer.
                if !running.is_receive() {
                    runtime.poll();
                }
            }),
            Self::Special(Special::Job(job)) => job.cancel(),
            Self::Special(Special::Generalized(request)) => request.cancel(),
        }
    }
}

impl From<raw::Status> for MPI_Status {
    #[inline(always)]
    fn from(status: raw::Status) -> Self {
        Self::new(status.source.0 as _, status.tag.0 as _, status.len)
    }
}

/// A request for one operation of the runtime.
#[inline(always)]
pub(crate) fn plain(running: raw::Request, comm: Comm) -> Result<MPI_Request> {
    REQUESTS.insert(Request::Plain(running, comm))
}

/// A request for several operations, with the status of the receive among them. When all have
/// ended, `after` is given their first error, and may call MPI.
pub(crate) fn then(
    running: impl IntoIterator<Item = raw::Request>,
    comm: Option<Comm>,
    after: impl FnOnce(Result) -> Result + 'static,
) -> Result<MPI_Request> {
    task(comm, Then::new(running, after))
}

/// A request for a task, whose errors go to the handler of `comm` unless they name another.
pub(crate) fn task(comm: Option<Comm>, task: impl Task) -> Result<MPI_Request> {
    special(Special::Job(Job::new(comm, task)))
}

pub(super) fn special(special: Special) -> Result<MPI_Request> {
    REQUESTS.insert(Request::Special(Box::new(special)))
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
    let (status, result) = outcome(Err(error));
    statuses.set(index, status);
    result
}

pub(super) fn outcome(result: mpi_facade::Result<raw::Status>) -> (MPI_Status, Result) {
    match result {
        Ok(status) => (status.into(), Ok(())),
        Err(error) => match *error.kind() {
            ErrorKind::Cancelled => (MPI_Status::EMPTY.with_cancelled(true), Ok(())),
            ErrorKind::Truncated { status, .. } => (status.into(), Err(error.into())),
            _ => (MPI_Status::EMPTY, Err(error.into())),
        },
    }
}

impl Special {
    /// Waits, sets status `index`, and frees the request if this is the `last` look at it.
    #[inline(never)]
    fn wait(&self, statuses: Statuses, index: usize, last: bool) -> Result {
        let (status, result) = match self {
            Self::Job(job) => job.wait(),
            Self::Generalized(request) => request.wait(last),
        };
        statuses.set(index, status);
        result
    }
}

/// Sets status `index` if the handle is one that has no object, and returns whether it is.
#[inline(always)]
fn report_constant(handle: MPI_Request, statuses: Statuses, index: usize) -> bool {
    match handle {
        SENT => statuses.set(index, MPI_Status::EMPTY),
        FROM_NOBODY => statuses.set(index, MPI_Status::FROM_NOBODY),
        MPI_REQUEST_NULL => {
            statuses.set(index, MPI_Status::EMPTY);
            // The standard's empty status is the one whose error every call sets.
            statuses.set_error(index, MPI_SUCCESS);
        }
        _ => return false,
    }
    true
}

#[inline(always)]
pub(crate) fn progress(request: Arg<MPI_Request>) -> Result<Progress> {
    let request = persistent::current(request)?;
    match request.value {
        MPI_REQUEST_NULL => Ok(Progress::Inactive),
        SENT | FROM_NOBODY => Ok(Progress::Complete),
        _ => REQUESTS.with(request, |request| match request {
            Request::Plain(running, _) => Progress::Running(running.clone()),
            Request::Special(special) => Progress::Special((**special).clone()),
        }),
    }
}

/// Waits for a request, sets status `index`, and frees the request unless it is persistent.
#[inline(never)]
pub(crate) fn finish(request: Out<MPI_Request>, statuses: Statuses, index: usize) -> Result {
    if calls_overlap() && request.value.get() != SENT {
        return finish_in_place(request, statuses, index);
    }
    retire(request, statuses, index, None)
}

/// The same, given the runtime's `result` if that was collected already.
#[inline(always)]
fn retire(
    request: Out<MPI_Request>,
    statuses: Statuses,
    index: usize,
    result: Option<mpi_facade::Result<raw::Status>>,
) -> Result {
    let handle = persistent::take_current(request)?;
    if report_constant(handle.value, statuses, index) {
        return Ok(());
    }
    match REQUESTS.remove(handle)? {
        Request::Plain(running, comm) => {
            let result = match result {
                Some(result) => result,
                None => runtime()?.wait(running),
            };
            report(result, statuses, index).map_err(|error| error.on(&comm))
        }
        Request::Special(special) => special.wait(statuses, index, true),
    }
}

/// Waits with the handle still live, so that another thread can cancel or complete the request.
#[inline(never)]
fn finish_in_place(request: Out<MPI_Request>, statuses: Statuses, index: usize) -> Result {
    let result = match progress(request.get())? {
        Progress::Running(running) => Some(runtime()?.wait(running)),
        Progress::Inactive | Progress::Complete => None,
        special => runtime()?.wait_until(|now| special.is_complete(now).then_some(None)),
    };
    retire(request, statuses, index, result)
}

/// As [`finish`] for a request that is complete, but leaves it to be finished again.
pub(crate) fn inspect(request: Arg<MPI_Request>, statuses: Statuses, index: usize) -> Result {
    let handle = persistent::current(request)?;
    if report_constant(handle.value, statuses, index) {
        return Ok(());
    }
    let special = REQUESTS.with(handle, |request| {
        // The runtime gives a result only once, and a job remembers it.
        let special = Box::new(match request {
            Request::Special(special) => return special.clone(),
            Request::Plain(running, comm) => {
                let task = Then::new([running.clone()], |result| result);
                Special::Job(Job::new(Some(comm.clone()), task))
            }
        });
        *request = Request::Special(special.clone());
        special
    })?;
    special.wait(statuses, index, false)
}

fn check_not_null(request: Out<MPI_Request>) -> Result {
    match request.value.get() {
        MPI_REQUEST_NULL => Err(request.error(MPI_ERR_REQUEST, "is the null request")),
        _ => Ok(()),
    }
}

pub(crate) fn cancel(request: Out<MPI_Request>) -> Result {
    check_not_null(request)?;
    progress(request.get())?.cancel()
}

pub(crate) fn free(request: Out<MPI_Request>) -> Result {
    check_not_null(request)?;
    let handle = persistent::free(request.get())?;
    let progress = progress(handle)?;
    request.put(MPI_REQUEST_NULL)?;
    match progress {
        Progress::Inactive | Progress::Complete => Ok(()),
        Progress::Running(running) => {
            REQUESTS.remove(handle)?;
            runtime()?.detach(running, Box::new(()));
            Ok(())
        }
        Progress::Special(Special::Job(job)) => {
            REQUESTS.remove(handle).and_then(|_| ORPHANS.add(job))
        }
        Progress::Special(Special::Generalized(request)) => request.let_go(handle),
    }
}
