//! Finding a region without a lock: a direct-mapped table names a likely one for each page.

use std::ptr::{self, NonNull};
use std::sync::Arc;
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::{Relaxed, Release};
use std::{io, slice};

use crate::mapping::Mapping;
use crate::pins::{Pin, Pins};
use crate::span::Span;

/// Each hint covers 4 KiB, whatever the page size.
const GRAIN_BITS: u32 = 12;
/// Addresses share a hint only if they are 4 GiB apart. Just the parts in use take memory.
const HINTS: usize = 1 << 20;
/// How many hints are filled together: one page of the table.
const BATCH: usize = 512;

/// The table and the pins. Any thread may `pin`; the rest is for the holder of the cache's lock.
pub(crate) struct Hints {
    /// A forked child finds this empty, so it never hits on its parent's registrations.
    table: Mapping,
    pins: Pins,
}

impl Hints {
    pub(crate) fn new() -> io::Result<Self> {
        let table = Mapping::sparse_and_wiped_on_fork(HINTS * size_of::<AtomicPtr<()>>())?;
        Ok(Self {
            table,
            pins: Pins::new(),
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
    #[inline]
    pub(crate) fn pin(&self, addr: usize) -> Option<(&Pin, NonNull<()>)> {
        self.pins.pin(self.hint(addr >> GRAIN_BITS))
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

    /// Clears every hint of `target`. If this succeeds, it may be freed once it is not pinned.
    #[must_use]
    pub(crate) fn withdraw<T>(&self, target: &Arc<T>, span: Span) -> bool {
        for hint in grains(span).map(|grain| self.hint(grain)) {
            if hint.load(Relaxed) == erase(target) {
                hint.store(ptr::null_mut(), Relaxed);
            }
        }
        self.pins.synchronize()
    }

    pub(crate) fn is_pinned<T>(&self, target: &Arc<T>) -> bool {
        self.pins.hold(erase(target))
    }

    pub(crate) fn hits(&self) -> u64 {
        self.pins.hits()
    }
}

fn grains(span: Span) -> std::ops::Range<usize> {
    span.start >> GRAIN_BITS..((span.end - 1) >> GRAIN_BITS) + 1
}

fn erase<T>(target: &Arc<T>) -> *mut () {
    Arc::as_ptr(target).cast_mut().cast()
}
