//! The end of a job.

use std::io::Write;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};

use eager_rndv::Transport;
use mpi_transports::Statistics;

use crate::leaks::Ledger;
use crate::request::engine_error;
use crate::startup::SharedBootstrap;
use crate::wait::Wait;
use crate::{Core, Counter, Error, ErrorKind, Result, Runtime, stats};

/// What is left to do once the transports have been dropped.
struct Farewell {
    me: u32,
    bootstrap: SharedBootstrap,
    lines: Vec<String>,
    /// What to print, if that was asked for. Some of it counts the teardown.
    statistics: Option<(Arc<Mutex<ctxid::Allocator>>, Vec<Statistics>)>,
    unreported: Option<Error>,
}

impl Farewell {
    fn say(mut self) -> Result<()> {
        if let Some((ids, statistics)) = self.statistics {
            (self.lines).extend(Counter::lines(&stats::total(&ids, statistics)));
        }
        let line = |line| format!("tenon: rank {}: {line}\n", self.me);
        // In one write, so that ranks do not interleave. A closed stderr is no failure.
        let _ =
            std::io::stderr().write_all(String::from_iter(self.lines.iter().map(line)).as_bytes());

        self.bootstrap.lock().finalize()?;
        self.unreported.map_or(Ok(()), Err)
    }
}

impl Runtime {
    /// Waits for every rank, closes the transports, and reclaims whatever was
    /// leaked. Fails if a rank is lost, or with an error that no other call could
    /// return: a detached request's, or a mismatch in a finished collective.
    pub fn finalize(self) -> Result<()> {
        let farewell = self.leave()?;
        drop(self);
        farewell.say()
    }

    /// As [`finalize`](Self::finalize), for a runtime that others may hold too. For them it
    /// [is halted](Self::is_halted) from now on, and a call that needs a worker afterwards panics.
    /// Its memory goes with the last of them.
    pub fn finalize_shared(self: Arc<Self>) -> Result<()> {
        let shared = match Arc::try_unwrap(self) {
            Ok(runtime) => return runtime.finalize(),
            Err(shared) => shared,
        };
        if shared.halted.swap(true, Relaxed) {
            return Err(ErrorKind::Ended.into());
        }
        let farewell = shared.leave();
        shared.has_finalized.store(true, Relaxed);
        shared.halt("the job has ended");
        farewell?.say()
    }

    /// Makes `call`, or gives `None` on a runtime that [is halted](Self::is_halted). It is for futures and
    /// destructors, so it also gives `None` if a [shared finalize](Self::finalize_shared) overtakes the call.
    #[inline]
    pub fn unless_halted<R>(&self, call: impl FnOnce() -> R) -> Option<R> {
        if self.is_halted() {
            return None;
        }
        match catch_unwind(AssertUnwindSafe(call)) {
            Err(panic) if !self.has_finalized.load(Relaxed) => resume_unwind(panic),
            result => result.ok(),
        }
    }

    /// Does all of finalize that needs the other ranks.
    fn leave(&self) -> Result<Farewell> {
        // The rank is inside MPI from here on.
        self.stop_helper();
        if self.bootstrap().descriptor().is_none() && !self.time.is_virtual() {
            self.longest_sleep.get_or_init(|| mpi_launch::POLL_INTERVAL);
        }
        // A file's request that nobody waits for may hold data that is not yet written.
        let is_idle = |worker| self.look(worker, |core| core.files.is_idle());
        let written = match self.all_workers().all(is_idle) {
            true => Ok(()),
            false => self.until_all(|core| core.files.is_idle()),
        };
        self.leave_annexes();
        self.all_workers()
            .for_each(|worker| self.on(worker, |core| core.engine.close()));
        written?;
        self.report_profile();
        let has_network = self.with(|core| core.engine.transport().network().is_some());
        if has_network {
            // A peer that has begun to close its network takes no new connection.
            self.until_all(|core| core.engine.is_flushed())?;
        }
        // Once all are here, every message that anyone wanted has been received.
        self.barrier()?;
        if has_network {
            self.until_all(|core| core.engine.is_flushed())?;
            self.until_all(|core| core.engine.transport_mut().poll_close().is_ready())?;
            // Until all have closed, a peer may still need an answer from us.
            self.barrier()?;
        }

        self.outlive_relations();

        let (mut unreported, mut statistics) = (None, Vec::new());
        for worker in self.all_workers() {
            let _swept = self.on(worker, |core| {
                while core.engine.progress() {}
                let swept = core.sweep_orphans();
                let (scheduler, carrier) = &mut core.scheduler();
                let mismatch = scheduler.check(carrier).err().map(Into::into);
                unreported = unreported.take().or(core.unreported.take()).or(mismatch);
                statistics.extend(core.statistics());
                swept
            });
        }
        statistics.push(self.bootstrap.statistics());
        Ok(Farewell {
            me: self.me,
            bootstrap: self.bootstrap.clone(),
            lines: self.ledger.as_ref().map_or(Vec::new(), Ledger::report),
            statistics: (self.settings.stats).then(|| (self.ids.clone(), statistics)),
            unreported,
        })
    }

    /// The bootstrap's barrier, during which the transports are still driven.
    fn barrier(&self) -> Result<()> {
        self.bootstrap().enter_barrier()?;
        self.until(|| Ok(self.bootstrap().poll_barrier()?))
    }

    fn until_all(&self, mut done: impl FnMut(&mut Core) -> bool) -> Result<()> {
        let mut each = |all, worker| all & self.look(worker, &mut done);
        self.until(|| Ok(self.all_workers().fold(true, &mut each)))
    }

    /// Sleeps until `done`, which no progress of an engine announces, or until a rank is lost
    /// in a job that does not survive that.
    fn until(&self, mut done: impl FnMut() -> Result<bool>) -> Result<()> {
        let lost = |worker| {
            self.look(worker, |core| {
                core.engine.check(None).err().filter(|_| !self.survives)
            })
        };
        self.wait_on(Wait::new(self.all_workers(), None), |_| match done() {
            Ok(false) => Some(Err(engine_error(
                self.me,
                self.all_workers().find_map(lost)?,
            ))),
            result => Some(result.map(drop)),
        })
    }
}
