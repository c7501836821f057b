//! Collectives that outlast their call: nonblocking and persistent ones, and the agreement behind a
//! nonblocking duplicate.

use std::sync::{Arc, OnceLock};

use ctxid::{Agreement, ContextId, Proposal, Step};
use slab::Slab;

use crate::comm::Slot;
use crate::create::proposal_exchange;
use crate::request::Kind;
use crate::{Buffers, Collective, Comm, Core, Execution, Request, Runtime};
use crate::{Error, ErrorKind, Result, lock};

/// They advance inside every call that makes progress.
#[derive(Default)]
pub(crate) struct Background {
    running: Vec<Running>,
    /// By request, once it has ended.
    results: Slab<Option<Result<()>>>,
    /// Persistent collectives, each while it is not running.
    parked: Slab<Option<Execution>>,
}

struct Running {
    execution: Execution,
    slot: u32,
    request: u32,
    role: Role,
}

/// What becomes of an execution at its end.
enum Role {
    Once,
    /// It goes back to this place in [`Background::parked`].
    Persistent(u32),
    /// It runs again until the members agree.
    Agreeing(Box<Round>),
}

struct Round {
    agreement: Agreement<()>,
    /// The execution's buffer. A `Vec` may move while there are pointers into it.
    proposal: Vec<Proposal>,
    agreed: Arc<OnceLock<ContextId>>,
}

/// A persistent collective, until it is given to [`Runtime::release`].
#[derive(Debug)]
#[must_use]
pub struct Prepared {
    slot: Slot,
    place: u32,
}

impl Background {
    #[inline(always)]
    pub(crate) fn is_idle(&self) -> bool {
        self.running.is_empty()
    }

    #[inline]
    pub(crate) fn has_ended(&self, request: u32) -> bool {
        self.results[request as usize].is_some()
    }

    #[inline]
    pub(crate) fn collect(&mut self, request: u32) -> Option<Result<()>> {
        self.has_ended(request)
            .then(|| self.results.remove(request as usize))?
    }
}

impl Core {
    /// Takes an execution's first step, and returns its request.
    #[inline(always)]
    fn launch(&mut self, slot: u32, mut execution: Execution, role: Role) -> u32 {
        // First of all, so that its messages travel during the bookkeeping.
        let result = self.step(slot, &mut execution, false);
        let request = self.background.results.insert(None) as u32;
        self.comms[slot as usize].users += 1;
        let running = Running {
            execution,
            slot,
            request,
            role,
        };
        match result {
            None => self.background.running.push(running),
            Some(result) => self.retire(running, result),
        }
        request
    }

    fn retire(&mut self, mut running: Running, mut result: Result<()>) {
        let (slot, request) = (running.slot, running.request);
        match running.role {
            Role::Once => self.end(slot, running.execution),
            Role::Persistent(place) => {
                self.background.parked[place as usize] = Some(running.execution)
            }
            Role::Agreeing(round) => match self.end_round(*round, result) {
                Ok(Some(round)) => {
                    // SAFETY: the round still owns the buffer.
                    unsafe { running.execution.rewind() };
                    running.role = Role::Agreeing(round.into());
                    return match self.step(slot, &mut running.execution, false) {
                        None => self.background.running.push(running),
                        Some(result) => self.retire(running, result),
                    };
                }
                last => {
                    result = last.map(drop);
                    self.end(slot, running.execution);
                }
            },
        }
        self.background.results[request as usize] = Some(result);
        self.release_state(slot);
        // A sleeping thread may be waiting for this.
        self.posted = true;
    }

    /// Returns the next round, if the agreement needs one.
    #[cold]
    fn end_round(&mut self, mut round: Round, exchanged: Result<()>) -> Result<Option<Round>> {
        if let Err(error) = exchanged {
            lock(&self.ids).abandon(round.agreement);
            return Err(error);
        }
        match lock(&self.ids).advance(round.agreement, round.proposal[0])? {
            Step::Agreed(id) => {
                round.agreed.get_or_init(|| id);
                Ok(None)
            }
            Step::Exchange(agreement) => {
                // SAFETY: there is one element. A slice would invalidate the execution's pointer.
                unsafe { round.proposal.as_mut_ptr().write(agreement.proposal()) };
                Ok(Some(Round { agreement, ..round }))
            }
        }
    }

    /// Ends a collective of the background where it stands, if it is still running.
    pub(crate) fn abandon(&mut self, request: u32) {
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
    pub(crate) fn step_background(&mut self, stalled: bool) {
        // From the back, so that `swap_remove` and `push` move only what has had its turn.
        for index in (0..self.background.running.len()).rev() {
            let mut running = self.background.running.swap_remove(index);
            match self.step(running.slot, &mut running.execution, stalled) {
                None => self.background.running.push(running),
                Some(result) => self.retire(running, result),
            }
        }
    }

    /// # Safety
    /// As for [`Runtime::prepare`].
    unsafe fn prepare(
        &mut self,
        slot: u32,
        collective: &Collective<'_>,
        buffers: Buffers,
    ) -> Result<Execution> {
        let group = &mut self.comms[slot as usize].sequence;
        // SAFETY: the caller vouches for the buffers; we step each run to its end on one channel.
        Ok(unsafe { self.executor.prepare(group, collective, buffers) }?)
    }
}

impl Runtime {
    /// Starts what [`run`](Self::run) runs.
    ///
    /// # Safety
    /// Until the request is complete: the bytes of `buffers` that the collective
    /// describes are valid and otherwise untouched, the output may take any
    /// bytes, and a user's reduction lives and may be called by any thread that
    /// uses the runtime.
    #[track_caller]
    #[inline(always)]
    pub unsafe fn start(
        &self,
        comm: &Comm,
        collective: &Collective<'_>,
        buffers: Buffers,
    ) -> Result<Request> {
        let slot = comm.public_slot;
        // SAFETY: the caller's promise.
        let execution = self.on(
            slot.worker,
            #[inline(always)]
            |core| unsafe { core.begin(slot.index, collective, buffers) },
        )?;
        Ok(self.launch_once(slot, execution))
    }

    #[track_caller]
    #[inline(never)]
    fn launch_once(&self, slot: Slot, execution: Execution) -> Request {
        self.issue(
            slot.worker,
            Kind::Collective(self.on(
                slot.worker,
                #[inline(always)]
                |core| core.launch(slot.index, execution, Role::Once),
            )),
        )
    }

    /// Makes a persistent collective, with no message. The ranks prepare theirs in the same order,
    /// and may [`restart`](Self::restart) them in any.
    ///
    /// # Safety
    /// As for [`start`](Self::start), from each restart until its request is complete. The result
    /// is given to no other runtime.
    pub unsafe fn prepare(
        &self,
        comm: &Comm,
        collective: &Collective<'_>,
        buffers: Buffers,
    ) -> Result<Prepared> {
        let slot = comm.public_slot;
        self.on(slot.worker, |core| {
            // SAFETY: the caller's promise.
            let execution = unsafe { core.prepare(slot.index, collective, buffers) }?;
            core.comms[slot.index as usize].users += 1;
            let place = core.background.parked.insert(Some(execution)) as u32;
            Ok(Prepared { slot, place })
        })
    }

    /// Starts a run of a persistent collective of this runtime, whose last run has ended.
    #[track_caller]
    pub fn restart(&self, prepared: &Prepared) -> Result<Request> {
        let request = self.on(prepared.slot.worker, |core| {
            let mut execution = core.background.parked[prepared.place as usize].take()?;
            // SAFETY: the promise made to `prepare`.
            unsafe { execution.rewind() };
            Some(core.launch(
                prepared.slot.index,
                execution,
                Role::Persistent(prepared.place),
            ))
        });
        let request = request.ok_or_else(|| Error::argument("the collective is still running"))?;
        Ok(self.issue(prepared.slot.worker, Kind::Collective(request)))
    }

    /// Frees a persistent collective. A run that has started still completes.
    pub fn release(&self, Prepared { slot, place }: Prepared) {
        if self.is_halted() {
            return;
        }
        self.on(slot.worker, |core| {
            match core.background.parked.remove(place as usize) {
                Some(execution) => core.end(slot.index, execution),
                None => core
                    .background
                    .running
                    .iter_mut()
                    .filter(|running| matches!(running.role, Role::Persistent(own) if own == place))
                    .for_each(|running| running.role = Role::Once),
            }
            core.release_state(slot.index);
        });
    }

    /// Runs an agreement among the members of `slot`, and sets `agreed` at its end.
    #[track_caller]
    pub(crate) fn start_agreement(
        &self,
        slot: Slot,
        agreement: Agreement<()>,
        agreed: Arc<OnceLock<ContextId>>,
    ) -> Result<Request> {
        let mut proposal = vec![agreement.proposal()];
        let buffers = Buffers::in_place(proposal.as_mut_ptr().cast());
        // Persistent, since the members start other collectives between its rounds, each at its own time.
        // SAFETY: the buffer is one proposal, which the round keeps until the last run has ended.
        let request = self.on(slot.worker, |core| {
            match unsafe { core.prepare(slot.index, &proposal_exchange(), buffers) } {
                Ok(execution) => {
                    let round = Round {
                        agreement,
                        proposal,
                        agreed,
                    };
                    Ok(core.launch(slot.index, execution, Role::Agreeing(round.into())))
                }
                Err(error) => {
                    lock(&self.ids).abandon(agreement);
                    Err(error)
                }
            }
        })?;
        Ok(self.issue(slot.worker, Kind::Collective(request)))
    }
}
