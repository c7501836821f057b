//! Where a type begins and ends for the purpose of placing the next one.

use std::ops::Range;

use crate::checked::{add, shift, spread, subtract};
use crate::error::Result;

/// The bounds of a type map that has entries. An edge that a marker set is `marked`, and overrules
/// the edges of data in every type that is built on it.
#[derive(Clone, Debug)]
pub(crate) struct Bounds {
    pub(crate) edges: Range<isize>,
    pub(crate) lower_marked: bool,
    pub(crate) upper_marked: bool,
}

impl Bounds {
    pub(crate) fn new(edges: Range<isize>, marked: bool) -> Self {
        Self {
            edges,
            lower_marked: marked,
            upper_marked: marked,
        }
    }

    pub(crate) fn extent(&self) -> Result<isize> {
        subtract(self.edges.end, self.edges.start)
    }

    /// The bounds of `count` copies from `offset` on, unless there are none.
    pub(crate) fn repeat(
        &self,
        offset: isize,
        count: usize,
        stride: isize,
    ) -> Result<Option<Self>> {
        if count == 0 {
            return Ok(None);
        }
        let edges = shift(spread(self.edges.clone(), count, stride)?, offset)?;
        Ok(Some(Self { edges, ..*self }))
    }

    pub(crate) fn union(self, other: Self) -> Self {
        let lower = |bounds: &Self| (!bounds.lower_marked, bounds.edges.start);
        let upper = |bounds: &Self| (bounds.upper_marked, bounds.edges.end);
        let (lower_unmarked, start) = lower(&self).min(lower(&other));
        let (upper_marked, end) = upper(&self).max(upper(&other));
        Self {
            edges: start..end,
            lower_marked: !lower_unmarked,
            upper_marked,
        }
    }

    /// Rounds the extent up to a multiple of `align`, as a compiler pads a struct.
    pub(crate) fn pad(mut self, align: usize) -> Result<Self> {
        if !self.upper_marked {
            let align = align as isize;
            let padding = (align - self.extent()?.rem_euclid(align)) % align;
            self.edges.end = add(self.edges.end, padding)?;
        }
        Ok(self)
    }
}
