//! Waiting: the one loop that every blocking call ends in. It spins, yields, and then sleeps.
//!
//! A thread polls the workers that its call needs. MPI also promises progress on all other
//! operations, so it helps the rest of the workers too, but leaves alone those that other threads
//! are polling.

use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use mpi_transports::Backoff;

use crate::hang::Stall;
use crate::worker::{State, Worker};
use crate::{Core, Runtime};

/// A waiting thread looks at the other workers once in so many yields.
const YIELDS_PER_LOOK: u32 = 64;

/// A call that has no need to wait helps the other workers once in so many calls.
const CALLS_PER_HELP: u8 = 8;

/// A worker that nobody has polled for so many looks is everybody's to poll.
pub(crate) const NEGLECTED: u8 = 2;

/// The most polls of one worker in a row while others are in use.
const SPINS_AMONG_OTHERS: u32 = 64;

/// How often a stalled wait looks for the reason why it might never end.
pub(crate) const PATROL: Duration = Duration::from_secs(1);

/// Listening to the launcher takes a system call, so few fruitless tests do it.
const TESTS_PER_LISTEN: u32 = 1024;

/// How long a wait has been fruitless.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub(crate) enum Stage {
    Polling,
    /// The thread is about to sleep, so the wait should say in [`Core::stalls`] what it is for.
    Stalled,
    /// As `Stalled`, and for about this many seconds. It is told once for each.
    Overdue(u32),
}

impl Stage {
    #[inline]
    pub(crate) fn is_stalled(self) -> bool {
        self != Self::Polling
    }
}

/// A set of workers.
#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) struct Workers(pub(crate) u16);

impl Workers {
    #[inline]
    pub(crate) fn with(self, worker: u8) -> Self {
        Self(self.0 | 1 << worker)
    }

    pub(crate) fn without(self, others: Self) -> Self {
        Self(self.0 & !others.0)
    }

    pub(crate) fn contains(self, worker: u8) -> bool {
        self.0 >> worker & 1 != 0
    }
}

impl Iterator for Workers {
    type Item = u8;

    fn next(&mut self) -> Option<u8> {
        let first = self.0.trailing_zeros() as u8;
        (self.0 != 0).then(|| self.0 &= self.0 - 1).map(|()| first)
    }
}

/// One thread's wait.
pub(crate) struct Wait {
    /// The workers whose progress can end it.
    pub(crate) workers: Workers,
    pub(crate) stage: Stage,
    /// What it waits for, once it has stalled.
    pub(crate) stalls: Vec<Stall>,
    /// When it first stalled, and for how many seconds it has been told that it is overdue.
    pub(crate) stalled_since: Option<(Instant, u32)>,
    /// `None` for a wait that only sleeps.
    backoff: Option<Backoff>,
    yields: u32,
}

impl Wait {
    #[inline]
    pub(crate) fn new(workers: Workers, backoff: Option<Backoff>) -> Self {
        Self {
            workers,
            stage: Stage::Polling,
            stalls: Vec::new(),
            stalled_since: None,
            backoff,
            yields: 0,
        }
    }

    #[cold]
    fn stall(&mut self, now: Instant) {
        let (since, told) = self.stalled_since.get_or_insert((now, 0));
        let seconds = ((now - *since).as_millis() / PATROL.as_millis()) as u32;
        self.stage = match std::mem::replace(told, seconds) < seconds {
            true => Stage::Overdue(seconds),
            false => Stage::Stalled,
        };
    }
}

impl Runtime {
    /// Makes progress until `ready`, which holds no lock, has a result.
    #[inline]
    pub(crate) fn wait_on<R>(
        &self,
        mut wait: Wait,
        mut ready: impl FnMut(&mut Wait) -> Option<R>,
    ) -> R {
        let mut call = None;
        loop {
            wait.stalls.clear();
            if let Some(result) = ready(&mut wait) {
                return result;
            }
            call = call.or_else(|| self.recorder()?.enter("a wait"));
            if wait.stage.is_stalled() {
                let mut result = None;
                self.sleep(&mut wait, &mut |wait| {
                    result = ready(wait);
                    result.is_some()
                });
                self.note_poll(wait.workers, result.is_some());
                if let Some(result) = result {
                    return result;
                }
            }
            self.advance(&mut wait);
        }
    }

    /// Makes progress until `ready` finds its result in the core of `worker`.
    #[inline]
    pub(crate) fn block_on<R>(
        &self,
        worker: u8,
        mut ready: impl FnMut(&mut Core, Stage) -> Option<R>,
    ) -> R {
        let wait = Wait::new(Workers(0).with(worker), Some(self.backoff()));
        self.wait_on(wait, |wait| {
            self.look(worker, |core| {
                let result = ready(core, wait.stage);
                if wait.stage.is_stalled() {
                    wait.stalls.append(&mut core.stalls);
                }
                result
            })
        })
    }

    #[inline]
    pub(crate) fn backoff(&self) -> Backoff {
        Backoff::new(self.crowded)
    }

    /// Says, after each fruitless poll of `worker`, whether to poll again without letting go of its lock.
    #[inline]
    pub(crate) fn spinner(&self, worker: &Worker) -> impl FnMut() -> bool {
        let mut spins = 0;
        move || {
            spins += 1;
            let limit = match self.in_use.load(Relaxed) {
                _ if !self.spins => 0,
                1 => Backoff::SPINS,
                _ => SPINS_AMONG_OTHERS,
            };
            spins < limit && !worker.lock.is_contended()
        }
    }

    /// Polls until something happens or it is time to look again, and moves the wait's stage on.
    #[inline(never)]
    fn advance(&self, wait: &mut Wait) {
        let (mut advanced, mut is_watched) = (false, false);
        for worker in wait.workers {
            self.attend(worker);
            let mut spinner = self.spinner(self.worker(worker));
            let mut spin = || spinner() && wait.backoff.as_mut().is_some_and(Backoff::spin);
            advanced |= self.drive(worker, |core| {
                is_watched |= core.state == State::Armed;
                core.state != State::Armed && core.progress_while(&mut spin)
            });
        }
        wait.stage = Stage::Polling;
        let in_use = Workers(self.in_use.load(Relaxed));
        advanced |= self.help(in_use.without(wait.workers));
        self.note_poll(wait.workers, advanced);
        if advanced {
            wait.backoff = wait.backoff.as_ref().map(|_| self.backoff());
            return;
        }
        let Some(backoff) = wait.backoff.as_mut().filter(|_| !is_watched) else {
            return wait.stall(self.now());
        };
        if backoff.spin() {
            return;
        }
        wait.yields += 1;
        if wait.yields.is_multiple_of(YIELDS_PER_LOOK) {
            self.note_neglect(wait.workers);
        }
        if !self.while_yielding(wait.workers, || self.time.snooze(backoff)) {
            wait.stall(self.now());
        }
        self.note_poll(wait.workers, false);
    }

    /// Precedes a poll of `worker`, with no lock held. Calls that keep succeeding at once never wait,
    /// so this is where they make progress on the other workers.
    #[inline]
    pub(crate) fn attend(&self, worker: u8) {
        if self.in_use.load(Relaxed) != 1 {
            self.attend_among_others(worker);
        }
    }

    #[inline(never)]
    fn attend_among_others(&self, index: u8) {
        let worker = self.worker(index);
        let calls = worker.calls.load(Relaxed).wrapping_add(1);
        worker.calls.store(calls, Relaxed);
        worker.neglect.store(0, Relaxed);
        if calls.is_multiple_of(CALLS_PER_HELP) {
            self.help_others(Workers(0).with(index), calls == 0);
        }
    }

    #[cold]
    #[inline(never)]
    fn help_others(&self, own: Workers, looks: bool) {
        if looks {
            self.note_neglect(own);
        }
        let others = Workers(self.in_use.load(Relaxed)).without(own);
        // The bound keeps another communicator's stream from holding up this call.
        (0..256).all(|_| self.help(others));
    }

    /// Polls those of the `workers` whose locks no other thread is using. Returns whether anything happened.
    #[inline]
    fn help(&self, workers: Workers) -> bool {
        let is_free = |&worker: &u8| self.is_unattended(worker);
        (workers.filter(is_free)).fold(false, |advanced, worker| advanced | self.poll_once(worker))
    }

    pub(crate) fn is_unattended(&self, worker: u8) -> bool {
        let worker = self.worker(worker);
        worker.lock.is_biased_to_this_thread()
            || worker.neglect.load(Relaxed) >= NEGLECTED && !worker.lock.is_held()
    }

    pub(crate) fn note_neglect(&self, own: Workers) {
        for worker in self.all_workers().without(own) {
            let neglect = &self.worker(worker).neglect;
            // A lost race with the worker's own thread costs one needless poll.
            neglect.store(NEGLECTED.min(neglect.load(Relaxed) + 1), Relaxed);
        }
    }

    pub(crate) fn poll_once(&self, worker: u8) -> bool {
        self.drive(worker, |core| {
            let advanced = core.state != State::Armed && core.progress();
            if !advanced {
                core.send_what_waits();
            } else if !core.one_sided.windows.is_idle() {
                // A window's target that seldom polls may have much to serve.
                core.engine.drain();
                core.serve_layers();
            }
            advanced
        })
    }

    /// Makes progress once. If that finds nothing and other threads or ranks may need the core, it
    /// yields, so that a loop of tests or probes does not starve them.
    pub fn poll(&self) {
        self.poll_workers(Workers(1));
    }

    /// As [`poll`](Self::poll), for a call that needs the `own` workers.
    #[inline]
    pub(crate) fn poll_workers(&self, own: Workers) {
        match &self.profile {
            None => _ = self.try_workers(own),
            Some(profile) => {
                let _call = profile.recorder.enter("a test");
                match self.try_workers(own) {
                    true => self.note_poll(own, true),
                    false => profile.recorder.missed(),
                }
            }
        }
    }

    /// Returns whether anything happened.
    #[inline(never)]
    fn try_workers(&self, own: Workers) -> bool {
        let mut advanced = false;
        for worker in own {
            self.attend(worker);
            advanced |= self.poll_once(worker);
        }
        if advanced | self.help(Workers(self.in_use.load(Relaxed)).without(own)) {
            return true;
        }
        // Such a loop never sleeps, so it does now and then what a sleeping thread would.
        let first = own.clone().next().unwrap_or(0);
        let misses = &self.worker(first).misses;
        let count = misses.load(Relaxed).wrapping_add(1);
        misses.store(count, Relaxed);
        if count.is_multiple_of(TESTS_PER_LISTEN) {
            self.patrol_beside(own);
        }
        if self.crowded || self.threads {
            self.while_yielding(own, || self.yield_now());
        }
        false
    }

    fn patrol_beside(&self, own: Workers) {
        self.help(self.all_workers().without(own));
        own.for_each(|worker| self.look(worker, Core::diagnose_background));
        self.hear_launcher(&[]);
    }

    /// Does what a sleeping thread would, for one that waits now and then for something other than MPI.
    pub(crate) fn patrol(&self) {
        (0..256).all(|_| self.poll_once(0));
        self.patrol_beside(Workers(1));
    }

    /// Keeps the helper, which may get the core next, from taking a thread that yields for one that computes.
    fn while_yielding<R>(&self, workers: Workers, give_way: impl FnOnce() -> R) -> R {
        let mark = |is| workers.for_each(|worker| self.worker(worker).alarm.mark_yielding(is));
        mark(true);
        let result = give_way();
        mark(false);
        result
    }

    /// Has every thread in [`wait_until`](Self::wait_until) look again, after a change that the
    /// runtime cannot see.
    pub fn wake(&self) {
        self.all_workers()
            .for_each(|worker| self.on(worker, |_| ()));
    }
}
