//! Requests that are more than one message: each ends when its [`Task`] says so.

use std::cell::Cell;
use std::sync::Arc;

use mpi_facade::raw::{self, Completions};
use smallvec::SmallVec;

use super::comm::Comm;
use super::environment::runtime;
use super::request::{self, Progress, outcome};
use crate::abi::*;
use crate::arg::{Arg, Statuses};
use crate::error::{Error, Fault, Result};
use crate::sync::Guarded;

pub(crate) trait Task: 'static {
    /// Runs under the runtime's lock, so it must not call the runtime.
    fn is_complete(&self, now: &Completions) -> bool;

    /// Runs once, when the task is complete. It may call MPI.
    fn finish(&self, status: &mut MPI_Status) -> Result;

    fn cancel(&self) -> Result {
        Ok(())
    }
}

/// A task, and its outcome once it has been finished.
pub(crate) struct Job<T: ?Sized = dyn Task> {
    comm: Option<Comm>,
    state: Guarded<State>,
    task: T,
}

#[derive(Clone)]
enum State {
    Running,
    /// Running, and not to be finished now: that would free the requests that are being cancelled.
    Cancelling,
    Finishing,
    Finished(MPI_Status, Option<Fault>),
}

/// The jobs whose requests were freed.
pub(super) static ORPHANS: Jobs = Jobs::new();

impl Job {
    pub(super) fn new(comm: Option<Comm>, task: impl Task) -> Arc<Self> {
        let state = Guarded::new(State::Running);
        Arc::new(Job { comm, state, task })
    }

    fn is_running(&self) -> bool {
        self.state
            .with(|state| matches!(state, State::Running | State::Cancelling))
    }

    fn is_finished(&self) -> bool {
        self.state
            .with(|state| matches!(state, State::Finished(..)))
    }

    pub(super) fn is_complete(&self, now: &Completions) -> bool {
        !self.is_running() || self.task.is_complete(now)
    }

    pub(super) fn cancel(&self) -> Result {
        if !matches!(self.claim(State::Cancelling), State::Running) {
            return Ok(());
        }
        let result = self.task.cancel();
        self.state.with(|state| *state = State::Running);
        result
    }

    /// Returns the state, and if that is `Running`, changes it to `next`.
    fn claim(&self, next: State) -> State {
        self.state.with(|state| match state {
            State::Running => std::mem::replace(state, next),
            _ => state.clone(),
        })
    }

    /// Waits for the task, and gives the same outcome each time.
    pub(super) fn wait(&self) -> (MPI_Status, Result) {
        if let Ok(runtime) = runtime() {
            runtime.wait_until(|now| self.is_complete(now).then_some(()));
        }
        loop {
            match self.claim(State::Finishing) {
                State::Running => self.finish(),
                // Another thread is at it.
                State::Cancelling | State::Finishing => std::thread::yield_now(),
                State::Finished(status, None) => return (status, Ok(())),
                State::Finished(status, Some(fault)) => return (status, Err(Error(fault.into()))),
            }
        }
    }

    fn finish(&self) {
        let mut status = MPI_Status::EMPTY;
        let fault = self
            .task
            .finish(&mut status)
            .err()
            .map(|error| match &self.comm {
                Some(comm) if error.0.recipient.is_none() => *error.on(comm).0,
                _ => *error.0,
            });
        self.state
            .with(|state| *state = State::Finished(status, fault));
    }

    /// Waits for every job, and returns the first error.
    pub(super) fn wait_all(jobs: &[Arc<Self>]) -> Result {
        let results = jobs.iter().map(|job| job.wait().1);
        results.fold(Ok(()), Result::and)
    }
}

/// Jobs that run on by themselves, and how many there may be before the next sweep. Sweeping only
/// when the list has doubled keeps adding O(1).
pub(super) struct Jobs(Guarded<(Vec<Arc<Job>>, usize)>);

impl Jobs {
    pub(super) const fn new() -> Self {
        Self(Guarded::new((Vec::new(), 0)))
    }

    pub(super) fn all(&self) -> Vec<Arc<Job>> {
        self.0.with(|(jobs, _)| jobs.clone())
    }

    pub(super) fn add(&self, job: Arc<Job>) -> Result {
        let is_due = self.0.with(|(jobs, limit)| {
            jobs.push(job);
            jobs.len() > *limit
        });
        if is_due { self.sweep() } else { Ok(()) }
    }

    /// Finishes those that are complete.
    pub(super) fn sweep(&self) -> Result {
        let mut complete = self.all();
        runtime()?.test(|now| {
            complete.retain(|job| job.is_complete(now));
            Some(())
        });
        self.finish(&complete)
    }

    /// Finishes them all.
    pub(super) fn wait(&self) -> Result {
        self.finish(&self.all())
    }

    fn finish(&self, some: &[Arc<Job>]) -> Result {
        let result = Job::wait_all(some);
        // They are dropped outside the lock, since they may hold the last of a communicator.
        let _finished: Vec<_> = self.0.with(|(jobs, limit)| {
            let finished = jobs.extract_if(.., |job| job.is_finished()).collect();
            *limit = 2 * jobs.len();
            finished
        });
        result
    }

    pub(super) fn clear(&self) {
        drop(self.0.with(|(jobs, _)| std::mem::take(jobs)));
    }
}

/// Requests that the program never sees, as one with the status of the last, and what they use.
pub(super) struct Together<K> {
    parts: SmallVec<[(MPI_Request, Progress); 2]>,
    kept: Guarded<Option<K>>,
}

impl<K> Together<K> {
    pub(super) fn new<const N: usize>(requests: [MPI_Request; N], kept: K) -> Result<Self> {
        let part = |handle| Ok((handle, request::progress(Arg::new("request", handle))?));
        Ok(Self {
            parts: requests.into_iter().map(part).collect::<Result<_>>()?,
            kept: Guarded::new(Some(kept)),
        })
    }
}

impl<K: 'static> Task for Together<K> {
    fn is_complete(&self, now: &Completions) -> bool {
        self.parts.iter().all(|(_, part)| part.is_complete(now))
    }

    fn finish(&self, status: &mut MPI_Status) -> Result {
        let status = Statuses::from(Cell::from_mut(status));
        let finish =
            |&(handle, _): &_| request::finish(Arg::new("request", &Cell::new(handle)), status, 0);
        let result = self.parts.iter().map(finish).fold(Ok(()), Result::and);
        drop(self.kept.with(Option::take));
        result
    }

    fn cancel(&self) -> Result {
        self.parts.iter().try_for_each(|(_, part)| part.cancel())
    }
}

/// Some of the runtime's requests, and what to do when all have ended.
pub(super) struct Then<F> {
    running: SmallVec<[raw::Request; 2]>,
    after: Guarded<Option<F>>,
}

impl<F> Then<F> {
    pub(super) fn new(running: impl IntoIterator<Item = raw::Request>, after: F) -> Self {
        Self {
            running: running.into_iter().collect(),
            after: Guarded::new(Some(after)),
        }
    }
}

impl<F: FnOnce(Result) -> Result + 'static> Task for Then<F> {
    fn is_complete(&self, now: &Completions) -> bool {
        self.running.iter().all(|running| now.is_complete(running))
    }

    fn finish(&self, status: &mut MPI_Status) -> Result {
        let mut all = Ok(());
        for running in &self.running {
            let (own, result) = outcome(runtime()?.wait(running.clone()));
            if running.is_receive() || own.cancelled() {
                *status = own;
            }
            all = all.and(result);
        }
        match self.after.with(Option::take) {
            Some(after) => after(all),
            None => all,
        }
    }

    fn cancel(&self) -> Result {
        let runtime = runtime()?;
        self.running
            .iter()
            .for_each(|running| runtime.cancel(running));
        Ok(())
    }
}
