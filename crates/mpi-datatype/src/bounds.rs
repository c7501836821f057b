//! Where a type begins and ends for the purpose of placing the next one.

use std::ops::Range;

use crate::checked::{add, spread, subtract};
use crate::error::Result;

/// An edge that neither data nor a marker has set is `None`, and reads as 0.
#[derive(Clone, Copy, Default)]
pub(crate) struct Bounds {
    pub(crate) lower: Option<Edge>,
    pub(crate) upper: Option<Edge>,
}

#[derive(Clone, Copy)]
pub(crate) struct Edge {
    pub(crate) at: isize,
    /// Whether a marker set it, so that it overrules data in every type that is built on it.
    pub(crate) marked: bool,
}

impl Bounds {
    pub(crate) fn new(edges: Range<isize>, marked: bool) -> Self {
        let [lower, upper] = [edges.start, edges.end].map(|at| Some(Edge { at, marked }));
        Self { lower, upper }
    }

    #[inline]
    pub(crate) fn start(self) -> isize {
        self.lower.map_or(0, |edge| edge.at)
    }

    #[inline]
    pub(crate) fn end(self) -> isize {
        self.upper.map_or(0, |edge| edge.at)
    }

    pub(crate) fn extent(self) -> Result<isize> {
        subtract(self.end(), self.start())
    }

    /// The bounds of `count` copies from `offset` on, `stride` apart.
    pub(crate) fn repeat(self, offset: isize, count: usize, stride: isize) -> Result<Self> {
        if count == 0 {
            return Ok(Self::default());
        }
        let origins = spread(offset..offset, count, stride)?;
        let moved = |edge: Edge, by| add(edge.at, by).map(|at| Edge { at, ..edge });
        Ok(Self {
            lower: self
                .lower
                .map(|edge| moved(edge, origins.start))
                .transpose()?,
            upper: self
                .upper
                .map(|edge| moved(edge, origins.end))
                .transpose()?,
        })
    }

    pub(crate) fn union(self, other: Self) -> Self {
        let lower = self.lower.into_iter().chain(other.lower);
        let upper = self.upper.into_iter().chain(other.upper);
        Self {
            lower: lower.min_by_key(|edge| (!edge.marked, edge.at)),
            upper: upper.max_by_key(|edge| (edge.marked, edge.at)),
        }
    }

    /// Rounds the extent up to a multiple of `align`, as a compiler pads a struct.
    pub(crate) fn pad(mut self, align: usize) -> Result<Self> {
        let (extent, align) = (self.extent()?, align as isize);
        if let Some(Edge { at, marked: false }) = &mut self.upper {
            *at = add(*at, (align - extent.rem_euclid(align)) % align)?;
        }
        Ok(self)
    }
}
