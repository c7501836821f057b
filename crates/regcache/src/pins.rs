//! Hazard pointers: how a thread holds a region without writing to memory that threads share.
//!
//! A reader writes a region into a [`Pin`] of its own, then checks that the region is still
//! published. A writer unpublishes it, then looks at the pins. With a barrier between each side's two
//! steps, at least one sees the other. The writer, who is about to deregister anyway, pays for both
//! barriers with `membarrier`.

use std::ptr::{self, NonNull};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::compiler_fence;

use rustix::thread::MembarrierCommand;

use crate::lanes::{self, LANES};
use crate::sync::{AtomicPtr, AtomicU64, fence, membarrier};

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

    /// Pins what `published` points to, if anything, and if this thread has a pin to spare.
    #[inline(always)]
    pub(crate) fn pin(&self, published: &AtomicPtr<()>) -> Option<(&Pin, NonNull<()>)> {
        let seen = NonNull::new(published.load(Relaxed))?.as_ptr();
        let first = self.lanes.get(lanes::current()).map(|lane| &lane.0[0]);
        let pin = first
            .filter(|pin| pin.is_clear())
            .or_else(|| self.any_clear())?;
        pin.target.store(seen, Release);
        if self.writer_pays {
            compiler_fence(SeqCst);
        } else {
            fence(SeqCst);
        }
        // Return the second reading: the first may be of an earlier region at the same address.
        let target = published.load(Acquire);
        if target != seen {
            pin.release();
            return None;
        }
        NonNull::new(target).map(|target| (pin, target))
    }

    #[cold]
    fn any_clear(&self) -> Option<&Pin> {
        self.lanes[lanes::take()?]
            .0
            .iter()
            .find(|pin| pin.is_clear())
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
        self.lanes[..lanes::used()].iter().flat_map(|lane| &lane.0)
    }
}
