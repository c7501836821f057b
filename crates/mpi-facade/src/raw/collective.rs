//! Running collectives, in the foreground and in the background.

use std::task::Poll;

use slab::Slab;

use super::request::Kind;
use super::{Buffers, Collective, Comm, Core, Execution, Request, Runtime, Stall};
use crate::{ErrorKind, Result};

/// Nonblocking collectives, which advance inside every call that makes progress.
#[derive(Default)]
pub(super) struct Background {
    running: Vec<Running>,
    /// By request, once it has ended.
    results: Slab<Option<Result<()>>>,
}

struct Running {
    execution: Execution,
    slot: u32,
    request: u32,
}

impl Background {
    #[inline(always)]
    pub(super) fn is_idle(&self) -> bool {
        self.running.is_empty()
    }

    #[inline]
    pub(super) fn has_ended(&self, request: u32) -> bool {
        self.results[request as usize].is_some()
    }

    #[inline]
    pub(super) fn collect(&mut self, request: u32) -> Option<Result<()>> {
        self.has_ended(request)
            .then(|| self.results.remove(request as usize))?
    }
}

impl Core {
    /// # Safety
    /// As for [`Runtime::start`].
    #[inline(always)]
    unsafe fn begin(
        &mut self,
        slot: u32,
        collective: &Collective<'_>,
        buffers: Buffers,
    ) -> Result<Execution> {
        // SAFETY: the caller vouches for the buffers; we step the execution to its end on one channel.
        Ok(unsafe {
            self.executor
                .start(&mut self.comms[slot as usize].sequence, collective, buffers)
        }?)
    }

    /// Advances an execution. One that is `stalled` is first searched for the reason.
    #[inline(always)]
    fn step(&mut self, slot: u32, execution: &mut Execution, stalled: bool) -> Option<Result<()>> {
        if stalled && let Err(error) = self.diagnose(slot, execution) {
            return Some(Err(error));
        }
        match execution.step(&mut self.channel(slot).0) {
            Poll::Ready(result) => Some(result.map_err(Into::into)),
            Poll::Pending => None,
        }
    }

    #[cold]
    fn diagnose(&mut self, slot: u32, execution: &mut Execution) -> Result<()> {
        self.stalls.push(Stall::Collective(execution.to_string()));
        let (mut channel, sequence) = self.channel(slot);
        let verdict = execution
            .check(&mut channel)
            .and_then(|()| sequence.check(&mut channel));
        Ok(verdict.inspect_err(|_| execution.abandon(&mut channel))?)
    }

    #[inline(always)]
    fn end(&mut self, slot: u32, execution: Execution) {
        self.executor
            .finish(&mut self.comms[slot as usize].sequence, execution);
    }

    /// Steps one collective of the background, and gives it back unless it has ended.
    fn step_running(&mut self, mut running: Running, stalled: bool) -> Option<Running> {
        let Some(result) = self.step(running.slot, &mut running.execution, stalled) else {
            return Some(running);
        };
        self.retire(running, result);
        None
    }

    fn retire(&mut self, running: Running, result: Result<()>) {
        self.background.results[running.request as usize] = Some(result);
        self.end(running.slot, running.execution);
        self.release_state(running.slot);
        // A sleeping thread may be waiting for this.
        self.posted = true;
    }

    /// Ends a collective of the background where it stands, if it is still running.
    pub(super) fn abandon(&mut self, request: u32) {
        let running = &mut self.background.running;
        if let Some(index) = running
            .iter()
            .position(|running| running.request == request)
        {
            let mut running = running.swap_remove(index);
            running.execution.abandon(&mut self.channel(running.slot).0);
            self.retire(running, Err(ErrorKind::Cancelled.into()));
        }
    }

    #[inline(never)]
    pub(super) fn step_background(&mut self, stalled: bool) {
        // From the back, so that `swap_remove` and `push` move only what has had its turn.
        for index in (0..self.background.running.len()).rev() {
            let running = self.background.running.swap_remove(index);
            let running = self.step_running(running, stalled);
            self.background.running.extend(running);
        }
    }
}

#[inline(always)]
fn check_supported(comm: &Comm, collective: &Collective<'_>) -> Result<()> {
    if comm.remote_group().is_some() && !matches!(collective, Collective::Barrier) {
        return Err(ErrorKind::Unsupported(
            "a collective other than a barrier on an inter-communicator",
        )
        .into());
    }
    Ok(())
}

impl Runtime {
    /// Runs a collective.
    ///
    /// # Safety
    /// As for [`start`](Self::start), until the call returns.
    #[inline(always)]
    pub unsafe fn run(
        &self,
        comm: &Comm,
        collective: &Collective<'_>,
        buffers: Buffers,
    ) -> Result<()> {
        check_supported(comm, collective)?;
        // SAFETY: the caller's promise.
        unsafe { self.run_on(comm.slot, collective, buffers) }
    }

    /// # Safety
    /// As for [`run`](Self::run).
    #[inline(always)]
    pub(super) unsafe fn run_on(
        &self,
        slot: u32,
        collective: &Collective<'_>,
        buffers: Buffers,
    ) -> Result<()> {
        // SAFETY: the execution ends before the call does.
        let execution = self.with(
            #[inline(always)]
            |core| unsafe { core.begin(slot, collective, buffers) },
        )?;
        self.complete(slot, execution)
    }

    #[inline(never)]
    fn complete(&self, slot: u32, mut execution: Execution) -> Result<()> {
        let result = self.block_on(
            #[inline(always)]
            |core, stalled| core.step(slot, &mut execution, stalled),
        );
        self.with(|core| core.end(slot, execution));
        result
    }

    /// Starts a collective.
    ///
    /// # Safety
    /// Until the request is complete: the bytes of `buffers` that the collective
    /// describes are valid and otherwise untouched, the output may take any
    /// bytes, and a user's reduction lives and may be called by any thread that
    /// uses the runtime.
    #[track_caller]
    pub unsafe fn start(
        &self,
        comm: &Comm,
        collective: &Collective<'_>,
        buffers: Buffers,
    ) -> Result<Request> {
        check_supported(comm, collective)?;
        // SAFETY: the caller's promise.
        unsafe { self.start_on(comm.slot, collective, buffers) }
    }

    /// Runs a collective from each side of an inter-communicator to the other, with the
    /// arguments that [`collectives::Group::between`] describes and a root from
    /// [`Comm::root_between`].
    ///
    /// # Safety
    /// As for [`run`](Self::run).
    pub unsafe fn run_between(
        &self,
        comm: &Comm,
        collective: &Collective<'_>,
        buffers: Buffers,
    ) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { self.run_on(comm.slot_between()?, collective, buffers) }
    }

    /// Starts what [`run_between`](Self::run_between) runs.
    ///
    /// # Safety
    /// As for [`start`](Self::start).
    #[track_caller]
    pub unsafe fn start_between(
        &self,
        comm: &Comm,
        collective: &Collective<'_>,
        buffers: Buffers,
    ) -> Result<Request> {
        // SAFETY: the caller's promise.
        unsafe { self.start_on(comm.slot_between()?, collective, buffers) }
    }

    /// # Safety
    /// As for [`start`](Self::start).
    #[track_caller]
    #[inline(always)]
    unsafe fn start_on(
        &self,
        slot: u32,
        collective: &Collective<'_>,
        buffers: Buffers,
    ) -> Result<Request> {
        let request = self.with(|core| -> Result<u32> {
            // SAFETY: the caller's promise.
            let execution = unsafe { core.begin(slot, collective, buffers) }?;
            let request = core.background.results.insert(None) as u32;
            core.comms[slot as usize].users += 1;
            let running = core.step_running(
                Running {
                    execution,
                    slot,
                    request,
                },
                false,
            );
            core.background.running.extend(running);
            Ok(request)
        })?;
        Ok(self.issue(Kind::Collective(request)))
    }
}
