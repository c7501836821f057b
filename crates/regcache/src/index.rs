//! The cached regions, by address and by age.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use crate::hints::Hints;
use crate::region::Region;
use crate::span::Span;

struct Entry<T> {
    region: Arc<Region<T>>,
    /// Its time in `by_age`. Hits take no lock, so this lags behind `region.used`.
    filed: u64,
}

/// Owns a reference to every region that a hint names or a pin holds.
pub(crate) struct Index<T> {
    /// Regions may overlap, but none contains another. So their ends are in order too.
    by_start: BTreeMap<usize, Entry<T>>,
    by_age: BTreeSet<(u64, usize)>,
    /// Retired regions that were still pinned at the last look.
    pinned: Vec<Arc<Region<T>>>,
}

impl<T> Index<T> {
    pub(crate) fn new() -> Self {
        Self {
            by_start: BTreeMap::new(),
            by_age: BTreeSet::new(),
            pinned: Vec::new(),
        }
    }

    pub(crate) fn overlapping(&self, span: Span) -> impl Iterator<Item = &Arc<Region<T>>> {
        let before_end = self
            .by_start
            .range(..span.end)
            .rev()
            .map(|(_, entry)| &entry.region);
        before_end.take_while(move |region| region.span.end > span.start)
    }

    pub(crate) fn containing(&self, span: Span) -> impl Iterator<Item = &Arc<Region<T>>> {
        let from_start = self
            .by_start
            .range(..=span.start)
            .rev()
            .map(|(_, entry)| &entry.region);
        from_start.take_while(move |region| region.span.end >= span.end)
    }

    /// Adds a region. The caller has retired those that contain it or that it contains.
    pub(crate) fn insert(&mut self, region: Arc<Region<T>>) {
        let (filed, start) = (region.used.load(Relaxed), region.span.start);
        self.by_age.insert((filed, start));
        let displaced = self.by_start.insert(start, Entry { region, filed });
        assert!(
            displaced.is_none(),
            "two cached regions start at {start:#x}"
        );
    }

    /// Retires the regions that overlap `span` and are `chosen`, and counts them.
    pub(crate) fn retire_if(
        &mut self,
        hints: &Hints,
        span: Span,
        why: &str,
        chosen: impl Fn(&Region<T>) -> bool,
    ) -> u64 {
        let regions = self.overlapping(span).filter(|region| chosen(region));
        let starts: Vec<_> = regions.map(|region| region.span.start).collect();
        starts
            .iter()
            .for_each(|&start| self.retire(hints, start, why));
        starts.len() as u64
    }

    /// Takes a region out of service. It is deregistered now, or when its last lease ends.
    fn retire(&mut self, hints: &Hints, start: usize, why: &str) {
        let Some(Entry { region, filed }) = self.by_start.remove(&start) else {
            return;
        };
        self.by_age.remove(&(filed, start));
        tracing::debug!(span = %region.span, why, "retired");
        region.retired.store(true, SeqCst);
        if !hints.withdraw(&region, region.span) {
            // Nothing can show that no reader has it, so it must live for ever.
            std::mem::forget(region);
        } else if hints.is_pinned(&region) {
            self.pinned.push(region);
        }
    }

    /// Lets go of the retired regions that are no longer pinned.
    pub(crate) fn sweep(&mut self, hints: &Hints) {
        self.pinned.retain(|region| hints.is_pinned(region));
    }

    /// Retires the least recently used region that has no lease, and returns its length.
    pub(crate) fn evict(&mut self, hints: &Hints) -> Option<usize> {
        let mut next = (0, 0);
        loop {
            let (filed, start) = *self.by_age.range(next..).next()?;
            next = (filed, start + 1);
            let entry = self.by_start.get_mut(&start)?;
            let used = entry.region.used.load(Relaxed);
            if used > filed {
                entry.filed = used;
                self.by_age.remove(&(filed, start));
                self.by_age.insert((used, start));
            } else if Arc::strong_count(&entry.region) == 1 && !hints.is_pinned(&entry.region) {
                let len = entry.region.span.len();
                self.retire(hints, start, "evicted");
                return Some(len);
            }
        }
    }
}
