//! Finding and holding a region without a lock, and without writing to memory that threads share.
//!
//! A direct-mapped table names a likely region for each page. A reader protects what it finds there
//! with a hazard pointer: it writes the region into a [`Pin`] on its own cache line, then checks
//! that the hint is unchanged. A writer clears the hints first and then looks at the pins. All four
//! steps are sequentially consistent, so at least one side sees the other.

use std::cell::Cell;
use std::ptr::{self, NonNull};
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicPtr, AtomicU64, AtomicUsize, fence};
use std::{io, slice};

use crate::mapping::Mapping;
use crate::span::Span;

/// Each hint covers 4 KiB, whatever the page size.
const GRAIN_BITS: u32 = 12;
/// Addresses share a hint only if they are 4 GiB apart. Just the parts in use take memory.
const HINTS: usize = 1 << 20;
/// How many hints are filled together: one page of the table.
const BATCH: usize = 512;
/// Threads beyond this number share lanes, which is slower but as safe.
const LANES: usize = 32;

/// A hazard pointer.
#[derive(Default)]
pub(crate) struct Pin {
    target: AtomicPtr<()>,
    /// Written only by the pin's holder.
    hits: AtomicU64,
}

impl Pin {
    #[inline]
    fn claim(&self, target: *mut ()) -> Option<&Self> {
        let claimed = self
            .target
            .compare_exchange(ptr::null_mut(), target, SeqCst, Relaxed);
        claimed.is_ok().then_some(self)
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

/// One thread's pins.
#[derive(Default)]
#[repr(align(128))]
struct Lane([Pin; 8]);

impl Lane {
    #[inline(never)]
    fn claim_any(&self, target: *mut ()) -> Option<&Pin> {
        let mut free = self
            .0
            .iter()
            .filter(|pin| pin.target.load(Relaxed).is_null());
        free.find_map(|pin| pin.claim(target))
    }
}

#[inline]
fn lane_of_this_thread() -> usize {
    static NEXT: AtomicUsize = AtomicUsize::new(0);
    thread_local!(static LANE: Cell<usize> = const { Cell::new(LANES) });
    if LANE.get() >= LANES {
        LANE.set(NEXT.fetch_add(1, Relaxed) % LANES);
    }
    LANE.get()
}

/// The table and the pins. Any thread may `pin`; the rest is for the holder of the cache's lock.
pub(crate) struct Hints {
    /// A forked child finds this empty, so it never hits on its parent's registrations.
    table: Mapping,
    lanes: [Lane; LANES],
}

impl Hints {
    pub(crate) fn new() -> io::Result<Self> {
        let table = Mapping::sparse_and_wiped_on_fork(HINTS * size_of::<AtomicPtr<()>>())?;
        Ok(Self {
            table,
            lanes: Default::default(),
        })
    }

    #[inline]
    fn hint(&self, grain: usize) -> &AtomicPtr<()> {
        // SAFETY: the mapping is aligned, has this length, and starts as null pointers.
        let table: &[_] = unsafe { slice::from_raw_parts(self.table.bytes().cast(), HINTS) };
        // Adding the high bits keeps equal offsets into aligned arenas apart.
        &table[(grain + grain / HINTS * 40_503) % HINTS]
    }

    /// Pins whatever was last offered for `addr`, if this thread has a pin to spare.
    #[inline(always)]
    pub(crate) fn pin(&self, addr: usize) -> Option<(&Pin, NonNull<()>)> {
        let hint = self.hint(addr >> GRAIN_BITS);
        let seen = NonNull::new(hint.load(Relaxed))?.as_ptr();
        let lane = &self.lanes[lane_of_this_thread()];
        let pin = lane.0[0].claim(seen).or_else(|| lane.claim_any(seen))?;
        // Return the second reading: the first may be of an earlier region at the same address.
        let target = hint.load(SeqCst);
        if target != seen {
            pin.release();
            return None;
        }
        NonNull::new(target).map(|target| (pin, target))
    }

    /// Names `target`, which spans `span`, for `addr` and for the unclaimed pages near it.
    pub(crate) fn offer<T>(&self, target: &Arc<T>, span: Span, addr: usize) {
        let (grain, target) = (addr >> GRAIN_BITS, erase(target));
        let batch = grain / BATCH * BATCH;
        let grains = grains(span);
        for near in grains.start.max(batch)..grains.end.min(batch + BATCH) {
            let hint = self.hint(near);
            if near == grain || hint.load(Relaxed).is_null() {
                hint.store(target, Release);
            }
        }
    }

    /// Clears every hint of `target`. It may be freed once [`Self::is_pinned`] then says no.
    pub(crate) fn withdraw<T>(&self, target: &Arc<T>, span: Span) {
        for hint in grains(span).map(|grain| self.hint(grain)) {
            if hint.load(Relaxed) == erase(target) {
                hint.store(ptr::null_mut(), Relaxed);
            }
        }
        fence(SeqCst);
    }

    pub(crate) fn is_pinned<T>(&self, target: &Arc<T>) -> bool {
        self.pins()
            .any(|pin| pin.target.load(SeqCst) == erase(target))
    }

    pub(crate) fn hits(&self) -> u64 {
        self.pins().map(|pin| pin.hits.load(Relaxed)).sum()
    }

    fn pins(&self) -> impl Iterator<Item = &Pin> {
        self.lanes.iter().flat_map(|lane| &lane.0)
    }
}

fn grains(span: Span) -> std::ops::Range<usize> {
    span.start >> GRAIN_BITS..((span.end - 1) >> GRAIN_BITS) + 1
}

fn erase<T>(target: &Arc<T>) -> *mut () {
    Arc::as_ptr(target).cast_mut().cast()
}
