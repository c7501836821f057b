//! Arithmetic on displacements that reports overflow.

use std::ops::Range;

use crate::error::{Error, Result};

/// Narrows a result that was worked out where it could not overflow.
#[inline]
pub(crate) fn narrow(wide: i128) -> Result<isize> {
    wide.try_into().map_err(|_| Error::Overflow)
}

/// `count` times `step`.
#[inline]
pub(crate) fn times(count: usize, step: isize) -> Result<isize> {
    narrow(count as i128 * step as i128)
}

#[inline]
pub(crate) fn add(a: isize, b: isize) -> Result<isize> {
    a.checked_add(b).ok_or(Error::Overflow)
}

#[inline]
pub(crate) fn subtract(a: isize, b: isize) -> Result<isize> {
    a.checked_sub(b).ok_or(Error::Overflow)
}

/// The edges of `count` copies of `edges`, each `stride` after the last. There must be a copy.
#[inline]
pub(crate) fn spread(edges: Range<isize>, count: usize, stride: isize) -> Result<Range<isize>> {
    let last = times(count - 1, stride)?;
    Ok(add(edges.start, last.min(0))?..add(edges.end, last.max(0))?)
}

#[inline]
pub(crate) fn shift(edges: Range<isize>, by: isize) -> Result<Range<isize>> {
    Ok(add(edges.start, by)?..add(edges.end, by)?)
}
