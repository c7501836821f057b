//! Small numbers for threads, by which each finds its own pins in every cache.

use std::cell::Cell;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicUsize};

/// How many threads can have pins at once. Any more take the cache's lock.
pub(crate) const LANES: usize = 256;

/// Which lane numbers belong to a thread. A thread has the same one in every cache.
static TAKEN: [AtomicBool; LANES] = [const { AtomicBool::new(false) }; LANES];
/// One more than the highest that ever did.
static USED: AtomicUsize = AtomicUsize::new(0);

thread_local! {
    /// This thread's lane, or `LANES`. It has no destructor, so that reading it is one load.
    static LANE: Cell<usize> = const { Cell::new(LANES) };
    static TENANCY: Tenancy = const { Tenancy };
}

/// Gives the lane back when its thread ends.
struct Tenancy;

impl Drop for Tenancy {
    fn drop(&mut self) {
        if let Some(taken) = TAKEN.get(LANE.replace(LANES)) {
            taken.store(false, Release);
        }
    }
}

/// This thread's lane, or `LANES` if it has none.
#[inline]
pub(crate) fn current() -> usize {
    LANE.get()
}

/// No thread has ever had a lane at or above this.
pub(crate) fn used() -> usize {
    USED.load(SeqCst)
}

/// Gives this thread a lane, unless all are taken.
pub(crate) fn take() -> Option<usize> {
    if LANE.get() == LANES {
        TENANCY.try_with(|_| ()).ok()?;
        let take = |taken: &AtomicBool| !taken.load(Relaxed) && !taken.swap(true, Acquire);
        let lane = TAKEN.iter().position(take)?;
        USED.fetch_max(lane + 1, SeqCst);
        LANE.set(lane);
    }
    Some(LANE.get())
}
