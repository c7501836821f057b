//! Hazard pointers: how a thread holds a region without writing to memory that threads share.
//!
//! A reader writes a region into a [`Pin`] of its own, then checks that the region is still
//! published. A writer unpublishes it, then looks at the pins. With a barrier between each side's two
//! steps, at least one sees the other. The writer, who is about to deregister anyway, pays for both
//! barriers with `membarrier`.

use std::cell::Cell;
use std::ptr;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU64, AtomicUsize, compiler_fence, fence};

use rustix::thread::{MembarrierCommand, membarrier};

/// How many threads can have pins at once. Any more take the cache's lock.
const LANES: usize = 256;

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

fn take_lane() -> Option<usize> {
    if LANE.get() == LANES {
        TENANCY.try_with(|_| ()).ok()?;
        let take = |taken: &AtomicBool| !taken.load(Relaxed) && !taken.swap(true, Acquire);
        let lane = TAKEN.iter().position(take)?;
        USED.fetch_max(lane + 1, SeqCst);
        LANE.set(lane);
    }
    Some(LANE.get())
}

/// Only its lane's thread sets a pin, and only when it is clear. Its holder clears it, on any thread.
#[derive(Default)]
pub(crate) struct Pin {
    target: AtomicPtr<()>,
    /// Written only by the holder.
    hits: AtomicU64,
}

impl Pin {
    #[inline]
    fn is_clear(&self) -> bool {
        self.target.load(Acquire).is_null()
    }

    #[inline]
    pub(crate) fn count_hit(&self) {
        self.hits.store(self.hits.load(Relaxed) + 1, Relaxed);
    }

    #[inline]
    pub(crate) fn release(&self) {
        self.target.store(ptr::null_mut(), Release);
    }
}

#[derive(Default)]
#[repr(align(128))]
struct Lane([Pin; 8]);

/// One cache's pins.
pub(crate) struct Pins {
    lanes: Box<[Lane; LANES]>,
    /// Whether `membarrier` is allowed. If not, each side has a barrier of its own.
    writer_pays: bool,
}

impl Pins {
    pub(crate) fn new() -> Self {
        Self {
            lanes: Box::new(std::array::from_fn(|_| Lane::default())),
            writer_pays: membarrier(MembarrierCommand::RegisterPrivateExpedited).is_ok(),
        }
    }

    /// The reader's first step and barrier, if this thread has a pin to spare.
    #[inline(always)]
    pub(crate) fn pin(&self, target: *mut ()) -> Option<&Pin> {
        let first = self.lanes.get(LANE.get()).map(|lane| &lane.0[0]);
        let pin = first
            .filter(|pin| pin.is_clear())
            .or_else(|| self.any_clear())?;
        pin.target.store(target, Release);
        if self.writer_pays {
            compiler_fence(SeqCst);
        } else {
            fence(SeqCst);
        }
        Some(pin)
    }

    #[cold]
    fn any_clear(&self) -> Option<&Pin> {
        self.lanes[take_lane()?].0.iter().find(|pin| pin.is_clear())
    }

    /// The writer's barrier. It fails only if a filter has since forbidden `membarrier`.
    #[must_use]
    pub(crate) fn synchronize(&self) -> bool {
        fence(SeqCst);
        !self.writer_pays || membarrier(MembarrierCommand::PrivateExpedited).is_ok()
    }

    pub(crate) fn hold(&self, target: *mut ()) -> bool {
        self.in_use().any(|pin| pin.target.load(Acquire) == target)
    }

    pub(crate) fn hits(&self) -> u64 {
        self.in_use().map(|pin| pin.hits.load(Relaxed)).sum()
    }

    fn in_use(&self) -> impl Iterator<Item = &Pin> {
        self.lanes[..USED.load(SeqCst)]
            .iter()
            .flat_map(|lane| &lane.0)
    }
}
