//! The memory that this process has in a window, as a target checks accesses against it.

use std::collections::BTreeMap;
use std::ptr::{self, NonNull};

use crate::copy::copy;
use crate::pages::{PAGE, Protection, are_accessible};
use crate::place::Place;
use crate::wire::Run;
use crate::{Error, Result};

pub(crate) enum Regions {
    Fixed {
        base: usize,
        len: usize,
        protection: Protection,
    },
    /// Whatever memory the process has below the address `end`.
    Below {
        end: usize,
    },
    Attached(Attached),
}

#[derive(Default)]
pub(crate) struct Attached {
    /// The end and the protection of each region, by its start.
    ends: BTreeMap<u64, (u64, Protection)>,
    /// Empty regions may share their address with any other.
    empty: Vec<u64>,
}

/// Runs that lie inside the regions.
pub(crate) struct Runs<'a> {
    base: usize,
    runs: &'a [Run],
}

impl Attached {
    pub(crate) fn insert(&mut self, start: usize, len: usize) -> Result {
        let (from, to) = (start as u64, start.saturating_add(len) as u64);
        if len == 0 {
            self.empty.push(from);
        } else if (self.ends.range(..to).next_back()).is_some_and(|(_, &(end, _))| end > from) {
            return Err(Error::Overlap(start));
        } else {
            self.ends.insert(from, (to, Protection::default()));
        }
        Ok(())
    }

    pub(crate) fn remove(&mut self, start: usize) -> Result {
        match self.empty.iter().position(|&at| at == start as u64) {
            Some(index) => Some(self.empty.swap_remove(index)),
            None => self.ends.remove(&(start as u64)).map(|(end, _)| end),
        }
        .map(drop)
        .ok_or(Error::NotAttached(start))
    }

    /// Regions that touch count as one.
    fn covers(&self, mut start: u64, end: u64, writes: bool) -> bool {
        while start < end {
            let Some((&from, &(to, ref protection))) = self.ends.range(..=start).next_back() else {
                return false;
            };
            let part = start as usize..end.min(to) as usize;
            if to <= start || !protection.allows(from as usize..to as usize, part, writes) {
                return false;
            }
            start = to;
        }
        true
    }
}

impl Regions {
    fn covers_each(&self, run: Run, writes: bool) -> bool {
        let stride = run.stride.unsigned_abs();
        // To probe a page is to touch it, so those between the blocks are left alone.
        let skips_pages = matches!(self, Self::Below { .. }) && stride as usize > PAGE;
        let reach = u64::from(run.count - 1) * u64::from(stride);
        let lowest = run.at.checked_sub(if run.stride < 0 { reach } else { 0 });
        let covers_span = |lowest| self.covers(lowest, reach.saturating_add(run.len), writes);
        !skips_pages && lowest.is_some_and(covers_span)
            || (0..run.count).all(|index| self.covers(run.block(index), run.len, writes))
    }

    #[inline]
    fn covers(&self, start: u64, len: u64, writes: bool) -> bool {
        start.checked_add(len).is_some_and(|end| match self {
            &Self::Fixed {
                base,
                len,
                ref protection,
            } => {
                let part = || base + start as usize..base + end as usize;
                end <= len as u64 && protection.allows(base..base + len, part(), writes)
            }
            &Self::Below { end: limit } => {
                end <= limit as u64 && are_accessible(start as usize..end as usize, writes)
            }
            Self::Attached(attached) => attached.covers(start, end, writes),
        })
    }

    /// The place of `runs`, none of which is empty, if an access that `writes` or not may have them.
    #[inline]
    pub(crate) fn find<'a>(&self, runs: &'a [Run], writes: bool) -> Option<Runs<'a>> {
        let inside = |run: &Run| match run.count {
            1 => self.covers(run.at, run.len, writes),
            _ => self.covers_each(*run, writes),
        };
        let base = self.base();
        runs.iter().all(inside).then_some(Runs { base, runs })
    }

    /// As [`find`](Self::find), for the `len` bytes at `at`.
    #[inline]
    pub(crate) fn locate(&self, at: u64, len: usize, writes: bool) -> Option<*mut u8> {
        (self.covers(at, len as u64, writes)).then(|| pointer(self.base(), at))
    }

    #[inline]
    fn base(&self) -> usize {
        match *self {
            Self::Fixed { base, .. } => base,
            _ => 0,
        }
    }
}

#[inline]
fn pointer(base: usize, at: u64) -> *mut u8 {
    ptr::with_exposed_provenance_mut(base + at as usize)
}

impl Runs<'_> {
    /// Calls `visit` with each block, its length, and how many bytes come before it.
    #[inline]
    fn each(&self, mut visit: impl FnMut(*mut u8, usize, usize)) {
        let mut before = 0;
        for run in self.runs {
            for index in 0..run.count {
                visit(
                    pointer(self.base, run.block(index)),
                    run.len as usize,
                    before,
                );
                before += run.len as usize;
            }
        }
    }
}

impl Place for Runs<'_> {
    fn contiguous(&self) -> Option<NonNull<u8>> {
        match self.runs {
            [run @ Run { count: 1, .. }] => NonNull::new(pointer(self.base, run.at)),
            _ => None,
        }
    }

    unsafe fn gather(&self, into: &mut [u8]) {
        // SAFETY: the blocks are in the window, and `into` is as long as all of them.
        self.each(|block, len, before| unsafe { copy(block, into.as_mut_ptr().add(before), len) });
    }

    unsafe fn scatter(&self, from: &[u8]) {
        // SAFETY: the blocks are in the window, and `from` is as long as all of them.
        self.each(|block, len, before| unsafe { copy(from.as_ptr().add(before), block, len) });
    }
}
