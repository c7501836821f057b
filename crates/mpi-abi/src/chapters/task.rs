//! Requests that are more than one message: each ends when its [`Task`] says so.

use std::sync::Arc;

use mpi_facade::raw::{self, Completions};
use smallvec::SmallVec;

use super::comm::Comm;
use super::environment::runtime;
use super::request::outcome;
use crate::abi::*;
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
    Finishing,
    Finished(MPI_Status, Option<Fault>),
}

/// The jobs whose requests were freed, and how many there may be before the next look at them.
/// Looking only when the list has doubled keeps freeing O(1).
static ORPHANS: Guarded<(Vec<Arc<Job>>, usize)> = Guarded::new((Vec::new(), 0));

impl Job {
    pub(super) fn new(comm: Option<Comm>, task: impl Task) -> Arc<Self> {
        let state = Guarded::new(State::Running);
        Arc::new(Job { comm, state, task })
    }

    fn is_running(&self) -> bool {
        self.state.with(|state| matches!(state, State::Running))
    }

    pub(super) fn is_complete(&self, now: &Completions) -> bool {
        !self.is_running() || self.task.is_complete(now)
    }

    pub(super) fn cancel(&self) -> Result {
        match self.is_running() {
            true => self.task.cancel(),
            false => Ok(()),
        }
    }

    /// Waits for the task, and gives the same outcome each time.
    pub(super) fn wait(&self) -> (MPI_Status, Result) {
        if let Ok(runtime) = runtime() {
            runtime.wait_until(|now| self.is_complete(now).then_some(()));
        }
        loop {
            let claim = |state: &mut State| match state {
                State::Running => std::mem::replace(state, State::Finishing),
                _ => state.clone(),
            };
            match self.state.with(claim) {
                State::Running => self.finish(),
                // Another thread asked for the status at the same moment.
                State::Finishing => std::thread::yield_now(),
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

    /// Lets the task run on by itself.
    pub(super) fn detach(self: Arc<Self>) -> Result {
        let is_due = ORPHANS.with(|(jobs, limit)| {
            jobs.push(self);
            jobs.len() > *limit
        });
        if is_due { sweep() } else { Ok(()) }
    }
}

/// Finishes the detached tasks that are complete, and returns the first error among them.
pub(crate) fn sweep() -> Result {
    let runtime = runtime()?;
    let mut jobs = ORPHANS.with(|(jobs, _)| std::mem::take(jobs));
    let complete: Vec<_> =
        runtime.wait_until(|now| Some(jobs.extract_if(.., |job| job.is_complete(now)).collect()));
    ORPHANS.with(|(waiting, limit)| {
        waiting.append(&mut jobs);
        *limit = 2 * waiting.len();
    });
    let results = complete.iter().map(|job| job.wait().1);
    results.fold(Ok(()), Result::and)
}

/// Drops the detached tasks that never ended.
pub(crate) fn clear() {
    drop(ORPHANS.with(|(jobs, _)| std::mem::take(jobs)));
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
