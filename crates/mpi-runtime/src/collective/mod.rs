//! Running collectives. Those that outlast their call are in [`background`].

mod background;

use std::task::Poll;

use collectives::Blocking;
use eager_rndv::Peer;
use mpi_transports::Backoff;

pub(super) use background::Background;
pub use background::Prepared;

use super::channel::Channel;
use super::{Buffers, Collective, Comm, Core, Execution, Runtime, Stall};
use crate::comm::Slot;
use crate::{Error, Rank, Result};

/// The members of a slot, for the exchanges that make communicators.
pub(super) struct Members<'a> {
    runtime: &'a Runtime,
    slot: Slot,
}

// SAFETY: the size is that of the slot's group, and the runtime halts if a collective unwinds.
unsafe impl Blocking for Members<'_> {
    type Error = Error;

    fn rank(&self) -> Rank {
        (self.runtime).on(self.slot.worker, |core| {
            core.comms[self.slot.index as usize].sequence.rank()
        })
    }

    fn size(&self) -> u32 {
        (self.runtime).on(self.slot.worker, |core| {
            core.comms[self.slot.index as usize].sequence.size()
        })
    }

    #[inline]
    unsafe fn run_unchecked(
        &mut self,
        collective: &Collective<'_>,
        buffers: Buffers,
    ) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { self.runtime.run_on(self.slot, collective, buffers) }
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
    #[inline(never)]
    fn step(&mut self, slot: u32, execution: &mut Execution, stalled: bool) -> Option<Result<()>> {
        if stalled && let Err(error) = self.diagnose(slot, execution) {
            return Some(Err(error));
        }
        self.advance(slot, execution, None)
    }

    #[inline(always)]
    fn advance(
        &mut self,
        slot: u32,
        execution: &mut Execution,
        spin: Option<&mut dyn FnMut() -> bool>,
    ) -> Option<Result<()>> {
        match execution.step(&mut Channel {
            spin: spin.map(|spin| spin as _),
            ..self.channel(slot).0
        }) {
            Poll::Ready(result) => Some(result.map_err(Into::into)),
            Poll::Pending => None,
        }
    }

    /// Spins for as long as no other rank could use this one's core, which a yield would hand round
    /// for nothing. The rank that comes last on its core thus also leaves first, and saves a switch.
    fn linger(&mut self, slot: u32, execution: &mut Execution) -> Option<Result<()>> {
        self.engine.transport().shm()?.announce_core();
        // Polling the engine alone serves nothing else.
        if !self.background.is_idle() || !self.one_sided.windows.is_idle() {
            return None;
        }
        let mut backoff = Backoff::new(false);
        while execution.hears_from_all() {
            if let Err(error) = execution.test_all(&mut self.channel(slot).0) {
                return Some(Err(error.into()));
            }
            let members = &self.comms[slot as usize].members;
            let is_heard = |Peer(mate)| {
                members
                    .rank_of(mate)
                    .is_some_and(|mate| execution.awaited().all(|rank| rank.0 != mate))
            };
            if !self.engine.transport().shm()?.core_mates().all(is_heard) {
                break;
            }
            while !self.engine.progress() {
                backoff.spin().then_some(())?;
            }
            if let Some(result) = self.step(slot, execution, false) {
                return Some(result);
            }
        }
        None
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
}

impl Runtime {
    pub(super) fn members(&self, slot: Slot) -> Members<'_> {
        Members {
            runtime: self,
            slot,
        }
    }

    /// Runs a collective. On an inter-communicator it goes from each side to the other, with the
    /// arguments that [`collectives::Group::between`] describes and a root from
    /// [`Comm::root_between`].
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
        // Alone, it waits for nothing, but a target may repeat it only to serve its windows.
        if comm.peers.size() == 1 && comm.remote_group().is_none() {
            self.serve();
        }
        // SAFETY: the caller's promise.
        unsafe { self.run_on(comm.public_slot, collective, buffers) }
    }

    /// # Safety
    /// As for [`run`](Self::run).
    #[inline(always)]
    pub(super) unsafe fn run_on(
        &self,
        slot: Slot,
        collective: &Collective<'_>,
        buffers: Buffers,
    ) -> Result<()> {
        // SAFETY: the execution ends before the call does.
        let execution = self.on(
            slot.worker,
            #[inline(always)]
            |core| unsafe { core.begin(slot.index, collective, buffers) },
        )?;
        self.complete(slot, execution)
    }

    #[inline(never)]
    fn complete(&self, slot: Slot, mut execution: Execution) -> Result<()> {
        let pending = self.on(
            slot.worker,
            #[inline(always)]
            |core| {
                let mut spinner = self.spinner(slot.worker);
                let spin =
                    (!self.crowded && core.background.is_idle()).then_some(&mut spinner as _);
                let Some(result) = core.advance(slot.index, &mut execution, spin) else {
                    return Ok(Some(execution));
                };
                core.end(slot.index, execution);
                result.map(|()| None)
            },
        )?;
        pending.map_or(Ok(()), |execution| self.wait_out(slot, execution))
    }

    #[inline(never)]
    fn wait_out(&self, slot: Slot, mut execution: Execution) -> Result<()> {
        let result = self.block_on(slot.worker, |core, stage| {
            let stalled = stage.is_stalled();
            let result = core.step(slot.index, &mut execution, stalled);
            match self.crowded && !self.threads && !stalled {
                true => result.or_else(|| core.linger(slot.index, &mut execution)),
                false => result,
            }
        });
        self.on(slot.worker, |core| core.end(slot.index, execution));
        result
    }
}
