//! Blocking collectives, and refusals. Those that outlast their call are in [`background`].

mod background;

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use collectives::eager::Addresses;
use collectives::{Blocking, Effort, Progress};
use mpi_transports::Backoff;

pub use background::Prepared;
pub(crate) use background::outside_reductions;

use crate::channel::{Carrier, Route};
use crate::comm::Slot;
use crate::wait::Stage;
use crate::{Buffers, Collective, Comm, Core, Error, Rank, Result, Runtime, Stall};

type Task = collectives::Task<Route>;

/// A call's exclusive use of a communicator's collectives. Ranks could not agree on the order of
/// calls that overlap.
pub(crate) struct Turn<'a>(&'a AtomicBool);

impl Drop for Turn<'_> {
    #[inline]
    fn drop(&mut self) {
        self.0.store(false, Release);
    }
}

impl Comm {
    /// The carrier shows that its worker is locked, which makes the test and the set one step.
    #[inline]
    fn take_turn(&self, _locked: &Carrier<'_>) -> Result<Turn<'_>> {
        if self.in_collective.load(Acquire) {
            self.check_revoked()?;
            return Err(Error::argument(
                "another call is in a collective on this communicator: give each thread a duplicate",
            ));
        }
        self.in_collective.store(true, Relaxed);
        Ok(Turn(&self.in_collective))
    }
}

/// The members of a communicator, for the exchanges that make others.
pub(crate) struct Members<'a> {
    runtime: &'a Runtime,
    slot: Slot,
    rank: Rank,
    size: u32,
    _turn: Turn<'a>,
}

// SAFETY: the size is that of the slot's group, and a task lets go of its buffers before it ends.
unsafe impl Blocking for Members<'_> {
    type Error = Error;

    fn rank(&self) -> Rank {
        self.rank
    }

    fn size(&self) -> u32 {
        self.size
    }

    unsafe fn run_unchecked(
        &mut self,
        collective: &Collective<'_>,
        buffers: Buffers,
    ) -> Result<()> {
        // SAFETY: the caller lends the buffers until this call returns, and the task ends first.
        let task = (self.runtime).schedule(self.slot.worker, |scheduler, carrier| unsafe {
            scheduler.begin(self.slot.index, collective, buffers, carrier)
        })?;
        self.runtime.complete(self.slot, task)
    }

    fn refuse(&mut self) {
        (self.runtime).schedule(self.slot.worker, |scheduler, carrier| {
            scheduler.refuse(self.slot.index, carrier)
        });
    }
}

impl Core {
    /// `None` while the task waits for the network.
    fn step(&mut self, task: &mut Task, effort: Effort) -> Option<Result<Progress>> {
        let (scheduler, carrier) = &mut self.scheduler();
        match scheduler.advance_with(task, effort, carrier) {
            Ok(Progress::Pending) => None,
            progress => Some(progress.map_err(Error::from)),
        }
    }

    #[cold]
    fn note_stall(&mut self, slot: Slot, task: &mut Task) {
        let (scheduler, carrier) = &mut self.scheduler();
        scheduler.test_all(task, carrier);
        let (_, route) = self.collectives.group(slot.index);
        let awaited = task.execution().awaited();
        (self.stalls).extend(awaited.map(|rank| Stall::Needs(route.peer(rank))));
        self.stalls.push(Stall::Collective(task.to_string()));
    }

    /// Steps a task on a crowded host for as long as shared memory advises this rank to keep its core.
    fn linger(&mut self, slot: Slot, task: &mut Task) -> Option<Result<Progress>> {
        let mut backoff = Backoff::new(false);
        while task.execution().hears_from_all() {
            let (scheduler, carrier) = &mut self.scheduler();
            scheduler.test_all(task, carrier);
            let route = self.collectives.group(slot.index).1;
            let is_heard = |rank| task.execution().awaited().all(|other| other != rank);
            let shm = self.engine.transport().shm()?;
            let advanced = shm.may_keep_core(|peer| route.rank(peer).is_some_and(is_heard))
                && self.progress_while(|| backoff.spin());
            let progress = self.step(task, Effort::Step);
            if progress.is_some() || !advanced {
                return progress;
            }
        }
        None
    }
}

impl Runtime {
    /// Takes the turn at `comm`. On an inter-communicator, the members are both sides.
    pub(crate) fn members<'a>(&'a self, comm: &'a Comm) -> Result<Members<'a>> {
        self.schedule(comm.slot.worker, |scheduler, carrier| {
            let (group, _) = scheduler.group(comm.slot.index);
            let (rank, size, _turn) = (group.rank(), group.size(), comm.take_turn(carrier)?);
            Ok(Members {
                runtime: self,
                slot: comm.slot,
                rank,
                size,
                _turn,
            })
        })
    }

    /// Takes the place of a blocking or nonblocking collective, or of a call that makes a
    /// communicator or window, whose arguments the caller has found wrong. It does not wait.
    ///
    /// The ranks that need this one get [`ErrorKind::CollectiveFailed`](crate::ErrorKind), and later
    /// collectives work. A call of the runtime that returns an error has done this itself. See also
    /// [`refuse_persistent`](Self::refuse_persistent), [`refuse_duplicate`](Self::refuse_duplicate)
    /// and [`refuse_connect`](Self::refuse_connect).
    ///
    /// ```
    /// # mod ranks { include!(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/ranks/mod.rs")); }
    /// # use ranks::*;
    /// on_ranks(2, |runtime, world| {
    ///     // SAFETY: a barrier has no buffers.
    ///     let barrier = || unsafe { runtime.run(world, &Collective::Barrier, Buffers::NONE) };
    ///     match world.rank() {
    ///         Rank(0) => runtime.refuse(world),
    ///         _ => assert!(matches!(barrier().unwrap_err().kind(), ErrorKind::CollectiveFailed(_))),
    ///     }
    ///     barrier()
    /// });
    /// ```
    #[cold]
    pub fn refuse(&self, comm: &Comm) {
        self.schedule(comm.slot.worker, |scheduler, carrier| {
            if let Ok(_turn) = comm.take_turn(carrier) {
                scheduler.refuse(comm.public_slot.index, carrier);
            }
        });
    }

    /// Runs a collective. On an inter-communicator it goes from each side to the other, with the
    /// arguments that [`collectives::Group::between`] describes and a root from
    /// [`Comm::root_between`]. A user's reduction is called on this thread, with no lock held.
    ///
    /// ```
    /// # mod ranks { include!(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/ranks/mod.rs")); }
    /// # use ranks::*;
    /// on_ranks(3, |runtime, world| {
    ///     let reduction = Reduction::builtin(Element::U8, Operation::Sum)?;
    ///     let (own, mut sum) = (world.rank().0 as u8, 0u8);
    ///     let buffers = Buffers::new(&raw const own, &raw mut sum);
    ///     // SAFETY: each buffer has the one byte.
    ///     unsafe { runtime.run(world, &Collective::Allreduce { len: 1, reduction }, buffers) }?;
    ///     assert_eq!(sum, 3);
    ///     Ok(())
    /// });
    /// ```
    ///
    /// # Safety
    /// Until the call returns, the bytes of `buffers` that the collective describes are valid and
    /// otherwise untouched, and the output may take any bytes.
    #[inline(always)]
    pub unsafe fn run(
        &self,
        comm: &Comm,
        collective: &Collective<'_>,
        buffers: Buffers,
    ) -> Result<()> {
        if self.windows.load(Relaxed) > 0 {
            self.before_collective(comm, collective);
        }
        let (worker, mut unfinished) = (comm.slot.worker, None);
        self.attend(worker);
        let advance = |core: &mut Core, task| self.advance_new(core, worker, task, &mut unfinished);
        // SAFETY: the task ends before the call does.
        let (_turn, advanced) = unsafe { self.begin(comm, collective, buffers, advance) }?;
        unfinished.map_or(advanced, |task| self.wait_out(comm.public_slot, task))
    }

    /// Begins a task, and gives it to `then` while the worker is still locked.
    ///
    /// # Safety
    /// The buffers and the reduction are lent to the task until it has ended.
    #[inline(always)]
    unsafe fn begin<'a, R>(
        &self,
        comm: &'a Comm,
        collective: &Collective<'_>,
        buffers: Buffers,
        then: impl FnOnce(&mut Core, Task) -> R,
    ) -> Result<(Turn<'a>, R)> {
        self.on(
            comm.slot.worker,
            #[inline(always)]
            |core| {
                let (scheduler, carrier) = &mut core.scheduler();
                let (turn, group) = (comm.take_turn(carrier)?, comm.public_slot.index);
                // SAFETY: the caller lends them, and borrows the communicator meanwhile.
                let task = unsafe { scheduler.begin(group, collective, buffers, carrier) }?;
                Ok((turn, then(core, task)))
            },
        )
    }

    /// Advances a task that has just begun, and leaves it in `unfinished` if it must wait.
    #[inline(never)]
    fn advance_new(
        &self,
        core: &mut Core,
        worker: u8,
        mut task: Task,
        unfinished: &mut Option<Task>,
    ) -> Result<()> {
        let mut spinner = self.spinner(self.worker(worker));
        let (scheduler, mut carrier) = core.scheduler();
        carrier.spin = (self.spins && scheduler.is_idle()).then_some(&mut spinner as _);
        match scheduler.advance(&mut task, &mut carrier) {
            Ok(Progress::Pending | Progress::MustReduce) => *unfinished = Some(task),
            Ok(Progress::Complete) => scheduler.finish(task),
            Err(error) => {
                scheduler.finish(task);
                return Err(error.into());
            }
        }
        Ok(())
    }

    fn complete(&self, slot: Slot, task: Task) -> Result<()> {
        let mut unfinished = None;
        self.on(slot.worker, |core| {
            self.advance_new(core, slot.worker, task, &mut unfinished)
        })?;
        unfinished.map_or(Ok(()), |task| self.wait_out(slot, task))
    }

    #[inline(never)]
    fn wait_out(&self, slot: Slot, mut task: Task) -> Result<()> {
        let result = loop {
            task.reduce();
            let progress = self.block_on(slot.worker, |core, stage| {
                let effort = match stage {
                    Stage::Polling => Effort::Step,
                    Stage::Stalled => Effort::Diagnose,
                    Stage::Overdue(_) => Effort::Inquire,
                };
                let progress = core.step(&mut task, effort);
                if progress.is_none() && stage.is_stalled() {
                    core.note_stall(slot, &mut task);
                } else if progress.is_none()
                    && self.crowded
                    && !self.threads
                    && self.profile.is_none()
                {
                    return core.linger(slot, &mut task);
                }
                progress
            });
            if !matches!(progress, Ok(Progress::MustReduce)) {
                break progress.map(drop);
            }
        };
        self.on(slot.worker, |core| core.collectives.finish(task));
        result
    }
}
