//! Access to the core, and waiting: the one loop that every blocking call ends in.
//!
//! With threads, at most one sleeps on the transports, and holds no lock while it
//! does. Other threads leave the polling to it, and wake it if they post work.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};

use eager_rndv::Transport;
use mpi_transports::Backoff;

use super::{Core, Engine, Held, Lock, Runtime};

/// Listening to the launcher takes a system call, so few fruitless polls do it.
const POLLS_PER_LISTEN: u32 = 1024;

/// The engine stops at each notice, and a window's target that seldom polls may have many.
const NOTICES_PER_POLL: u32 = 256;

#[derive(Default)]
pub(crate) struct Gate {
    lock: Lock,
    /// Whether a thread sleeps on the transports. It changes only under the lock.
    asleep: AtomicBool,
    /// Held from the end of a thread's turn until it waits behind that sleeper.
    queue: Mutex<()>,
    woken: Condvar,
}

/// The payload with which a rank that is a thread unwinds once its job has failed.
pub struct Halted;

/// Halts the runtime if it is dropped, which only a panic does.
pub struct HaltOnPanic<'a> {
    runtime: &'a Runtime,
    has_turn: bool,
}

impl Drop for HaltOnPanic<'_> {
    fn drop(&mut self) {
        if self.runtime.team.is_none() {
            // A network card may be writing to buffers that unwinding would free.
            Runtime::abort(101, "it panicked while requests were in flight");
        }
        self.runtime.halted.store(true, Relaxed);
        self.runtime.sleeper.wake();
        if !self.has_turn {
            // Another thread may be copying from or to those buffers right now.
            drop(self.runtime.gate.as_ref().map(Gate::enter));
        }
    }
}

/// A thread's turn at the core.
struct Turn<'a>(Option<(&'a Gate, Held<'a>)>);

impl Turn<'_> {
    #[inline(always)]
    fn another_sleeps(&self) -> bool {
        matches!(self.0, Some((gate, _)) if gate.asleep.load(Relaxed))
    }
}

impl Core {
    /// The engine, for a call that gives it work.
    #[inline(always)]
    pub(crate) fn post(&mut self) -> &mut Engine {
        self.posted = true;
        &mut self.engine
    }

    #[inline(never)]
    fn progress(&mut self) -> bool {
        self.posted = false;
        let advanced = self.engine.progress();
        if advanced {
            if !self.one_sided.windows.is_idle() {
                self.serve_windows();
            }
            if !self.background.is_idle() {
                self.step_background(false);
            }
        }
        advanced
    }

    /// For a thread with nothing to do: the peer that it waits for may be waiting for these.
    fn send_what_waits(&mut self) {
        if !self.one_sided.windows.is_idle() {
            self.send_waiting_accesses();
        }
    }

    fn progress_or_listen(&mut self) -> bool {
        let advanced = self.progress();
        if !advanced {
            self.send_what_waits();
        } else if !self.one_sided.windows.is_idle() {
            (0..NOTICES_PER_POLL).all(|_| self.progress());
        }
        self.idle_polls = self.idle_polls.wrapping_add(u32::from(!advanced));
        if !advanced && self.idle_polls.is_multiple_of(POLLS_PER_LISTEN) {
            self.hear_launcher();
        }
        advanced
    }
}

impl Runtime {
    /// A guard for code that lends buffers to requests. Forget it when they have ended.
    #[inline(always)]
    pub fn halt_on_panic(&self) -> HaltOnPanic<'_> {
        HaltOnPanic {
            runtime: self,
            has_turn: false,
        }
    }

    /// Whether a panic has ended this rank's part in the job.
    pub fn is_halted(&self) -> bool {
        self.halted.load(Relaxed)
    }

    #[inline(always)]
    fn take_turn(&self) -> Turn<'_> {
        let turn = Turn(self.gate.as_ref().map(Gate::enter));
        if self.halted.load(Relaxed) {
            unwind();
        }
        turn
    }

    #[inline(always)]
    fn during<R>(&self, turn: &Turn<'_>, f: impl FnOnce(&mut Core) -> R) -> R {
        let halt = HaltOnPanic {
            runtime: self,
            has_turn: true,
        };
        let core = &mut *self.core.borrow_mut();
        let result = f(core);
        if turn.another_sleeps() && std::mem::take(&mut core.posted) {
            self.sleeper.wake();
        }
        std::mem::forget(halt);
        result
    }

    #[inline(always)]
    pub(crate) fn with<R>(&self, f: impl FnOnce(&mut Core) -> R) -> R {
        self.during(&self.take_turn(), f)
    }

    /// As [`with`](Self::with), for the shortest calls: `f` is compiled twice, so that the copy for a
    /// process without threads has no lock to think of.
    #[inline(always)]
    pub(crate) fn with_quickly<R>(&self, f: impl FnOnce(&mut Core) -> R) -> R {
        if self.gate.is_none() && !self.is_halted() {
            return self.during(&Turn(None), f);
        }
        std::hint::cold_path();
        self.with(f)
    }

    /// Has every thread in [`wait_until`](Self::wait_until) look again, after a change that the
    /// runtime cannot see.
    pub fn wake(&self) {
        self.with(|core| core.posted = true);
    }

    /// Makes progress once. If that finds nothing and ranks outnumber cores, it
    /// yields, so that a loop of tests or probes does not starve the others.
    pub fn poll(&self) {
        let turn = self.take_turn();
        let advanced = if turn.another_sleeps() {
            self.during(&turn, Core::send_what_waits);
            false
        } else {
            self.during(&turn, Core::progress_or_listen)
        };
        drop(turn);
        if !advanced {
            self.check_team();
            if self.crowded || self.gate.is_some() {
                std::thread::yield_now();
            }
        }
    }

    /// Makes progress until `ready` has a result. It is told when the wait has
    /// stalled and the thread is about to sleep.
    #[inline(always)]
    pub(crate) fn block_on<R>(&self, mut ready: impl FnMut(&mut Core, bool) -> Option<R>) -> R {
        let mut backoff = Backoff::new(self.crowded);
        let mut stalled = false;
        loop {
            let turn = self.take_turn();
            if let Some(result) = self.during(
                &turn,
                #[inline(always)]
                |core| ready(core, stalled),
            ) {
                return result;
            }
            if stalled {
                self.rest(turn);
                stalled = false;
            } else if turn.another_sleeps() {
                stalled = true;
            } else if self.gate.is_none() {
                // Nothing changes until a poll finds something, so spin on the poll alone.
                stalled = self.during(
                    &turn,
                    #[inline(always)]
                    |core| {
                        while !core.progress() {
                            if !backoff.snooze() {
                                return true;
                            }
                        }
                        backoff = Backoff::new(self.crowded);
                        false
                    },
                );
            } else if self.during(&turn, Core::progress) {
                backoff = Backoff::new(self.crowded);
            } else {
                drop(turn);
                stalled = !backoff.snooze();
            }
        }
    }

    /// As [`block_on`](Self::block_on) without the spinning, for results that
    /// the engine's progress does not announce.
    pub(crate) fn sleep_until<R>(&self, mut ready: impl FnMut(&mut Core) -> Option<R>) -> R {
        loop {
            let turn = self.take_turn();
            if !turn.another_sleeps() {
                self.during(&turn, Core::progress);
            }
            match self.during(&turn, &mut ready) {
                Some(result) => return result,
                None => self.rest(turn),
            }
        }
    }

    /// Sleeps until something may have happened.
    #[cold]
    fn rest<'a>(&'a self, mut turn: Turn<'a>) {
        self.during(&turn, Core::send_what_waits);
        if let (Some(gate), true) = (&self.gate, turn.another_sleeps()) {
            let place = gate.join_queue();
            drop(turn);
            return drop(gate.woken.wait(place));
        }
        let deadline = self.during(&turn, |core| {
            core.step_background(true);
            let transport = core.engine.transport_mut();
            (!core.posted).then(|| transport.arm().then(|| transport.deadline()))
        });
        if let Some(Some(deadline)) = deadline {
            self.gate
                .iter()
                .for_each(|gate| gate.asleep.store(true, Relaxed));
            drop(turn);
            self.sleeper.sleep(deadline);
            turn = Turn(self.gate.as_ref().map(Gate::enter));
            self.gate.iter().for_each(Gate::end_sleep);
        }
        if deadline.is_some() {
            self.during(&turn, |core| {
                core.engine.transport_mut().disarm();
                // What ended or prevented the sleep is told only once, so no thread may sleep before a poll.
                core.posted = true;
                core.hear_launcher();
            });
        }
        self.during(&turn, |core| core.stalls.clear());
        self.check_team();
    }

    /// Halts a rank that is a thread if another has failed, as a launcher would kill a process.
    fn check_team(&self) {
        if self.team.as_ref().is_some_and(|team| team.has_failed()) {
            self.halted.store(true, Relaxed);
        }
    }
}

impl Gate {
    // A panic under the lock halts the runtime, which every turn checks.
    #[inline(never)]
    fn hold(&self) -> Held<'_> {
        let held = self.lock.hold();
        held.expect("a reduction's function must not call MPI")
    }

    #[inline(always)]
    fn enter(&self) -> (&Self, Held<'_>) {
        (self, self.hold())
    }

    fn join_queue(&self) -> MutexGuard<'_, ()> {
        self.queue.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn end_sleep(&self) {
        self.asleep.store(false, Relaxed);
        drop(self.join_queue());
        self.woken.notify_all();
    }
}

#[cold]
pub(crate) fn unwind() -> ! {
    std::panic::resume_unwind(Box::new(Halted))
}
