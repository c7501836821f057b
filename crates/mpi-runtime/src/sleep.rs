//! Sleeping, with no lock held.
//!
//! A thread arms the transports of its own workers and of those that nobody attends to, looks once
//! more for its result, and sleeps on their descriptors. From the arming on, whatever could bring
//! that result wakes it: a peer through a descriptor, and another thread by interrupting the worker.
//! A thread whose worker is armed already waits for the sleeping thread to wake.

use std::sync::{Condvar, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use mpi_transports::Sleeper;
use smallvec::SmallVec;

use crate::wait::{PATROL, Stage, Wait, Workers};
use crate::worker::State;
use crate::{Runtime, Stall};

/// The bounds of a sleep that leaves some worker to other threads, which may leave MPI at any time.
const SHORTEST_NAP: Duration = Duration::from_millis(1);
const LONGEST_NAP: Duration = Duration::from_millis(100);

/// Counts the ends of sleeps on transports, for the threads that wait behind one.
#[derive(Default)]
pub(crate) struct Wakeups {
    count: Mutex<u64>,
    changed: Condvar,
}

impl Wakeups {
    fn count(&self) -> MutexGuard<'_, u64> {
        crate::lock(&self.count)
    }

    pub(crate) fn announce(&self) {
        *self.count() += 1;
        self.changed.notify_all();
    }

    fn wait_after(&self, seen: u64, deadline: Instant) {
        let timeout = deadline.saturating_duration_since(Instant::now());
        drop((self.changed).wait_timeout_while(self.count(), timeout, |count| *count == seen));
    }
}

/// What came of trying to arm a worker.
enum Arming {
    /// With the transports' deadline.
    Armed(Option<Instant>),
    /// Another thread sleeps on it.
    Taken,
    /// It has something to do.
    Busy,
}

impl Runtime {
    /// Sleeps until something may have happened, unless `is_ready` says that it has.
    #[cold]
    pub(crate) fn sleep(&self, wait: &mut Wait, is_ready: &mut dyn FnMut(&mut Wait) -> bool) {
        let (since, seconds) = wait.stalled_since.expect("the wait has stalled");
        let nap = Instant::now() + (since.elapsed() / 8).clamp(SHORTEST_NAP, LONGEST_NAP);
        let mut deadline = since + PATROL * (seconds + 1);
        self.note_neglect(wait.workers);
        let is_ours = |&worker: &u8| wait.workers.contains(worker) || self.is_unattended(worker);
        let ours = self.all_workers().filter(is_ours);
        let ours = ours.fold(Workers(0), Workers::with);
        for worker in ours {
            self.look(worker, |core| {
                core.send_what_waits();
                if let Stage::Overdue(seconds) = wait.stage {
                    self.watch_peers(core);
                    if wait.workers.contains(worker) {
                        self.warn_of_budget(core, seconds);
                    }
                }
                core.diagnose_background();
                let waiting = core.collectives.waiting();
                wait.stalls
                    .extend(waiting.map(|task| Stall::Collective(task.to_string())));
            });
        }
        self.hear_launcher(&wait.stalls);
        if let Stage::Overdue(_) = wait.stage {
            self.call_roll();
        }

        let seen = *self.wakeups.count();
        let (mut armed, mut taken, mut is_busy) = (Workers(0), Workers(0), false);
        for worker in wait.workers.chain(ours.without(wait.workers)) {
            // A thread that waits behind another cannot sleep on descriptors too.
            if is_busy || taken.0 & wait.workers.0 != 0 && !wait.workers.contains(worker) {
                break;
            }
            match self.arm(worker) {
                Arming::Armed(theirs) => {
                    armed = armed.with(worker);
                    deadline = theirs.map_or(deadline, |theirs| theirs.min(deadline));
                }
                Arming::Taken => taken = taken.with(worker),
                Arming::Busy => is_busy = true,
            }
        }
        wait.stage = Stage::Polling;
        if !is_busy && !is_ready(wait) {
            if armed == Workers(0) {
                self.wakeups.wait_after(seen, deadline);
            } else {
                if armed != self.all_workers() {
                    deadline = deadline.min(nap);
                }
                let sleepers: SmallVec<[_; 4]> = armed.map(|w| &self.worker(w).sleeper).collect();
                Sleeper::sleep_on_all(&sleepers, Some(deadline));
            }
        }
        armed.for_each(|worker| self.look(worker, |core| core.disarm()));
        if armed != Workers(0) {
            self.wakeups.announce();
        }
    }

    fn arm(&self, worker: u8) -> Arming {
        self.look(worker, |core| {
            if core.state != State::Awake {
                return Arming::Taken;
            }
            let armed = core.arm();
            // The poll before the arming has seen what it posted itself.
            core.posted = false;
            armed.map_or(Arming::Busy, Arming::Armed)
        })
    }
}
