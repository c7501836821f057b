//! Ranges of addresses.

use rustix::param::page_size;

/// The addresses `start..end`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Span {
    pub(crate) start: usize,
    pub(crate) end: usize,
}

impl Span {
    pub(crate) const ALL: Self = Self {
        start: 0,
        end: usize::MAX,
    };

    /// The span of a caller's range, unless it is empty or its last page wraps around.
    pub(crate) fn new(start: usize, len: usize) -> Option<Self> {
        let end = start.checked_add(len)?;
        end.checked_next_multiple_of(page_size())?;
        (len > 0).then_some(Self { start, end })
    }

    pub(crate) fn len(self) -> usize {
        self.end - self.start
    }

    #[inline]
    pub(crate) fn contains(self, other: Self) -> bool {
        self.start <= other.start && other.end <= self.end
    }

    pub(crate) fn intersection(self, other: Self) -> Option<Self> {
        let (start, end) = (self.start.max(other.start), self.end.min(other.end));
        (start < end).then_some(Self { start, end })
    }

    pub(crate) fn hull(self, other: Self) -> Self {
        Self {
            start: self.start.min(other.start),
            end: self.end.max(other.end),
        }
    }

    /// The whole pages that this touches.
    pub(crate) fn pages(self) -> Self {
        let mask = page_size() - 1;
        Self {
            start: self.start & !mask,
            end: (self.end + mask) & !mask,
        }
    }
}

impl std::fmt::Display for Span {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{:#x}..{:#x}", self.start, self.end)
    }
}
