//! Making layouts, in the simplest shape that each can take.

use std::ops::Range;
use std::sync::Arc;

use super::{Entry, Layout, Node, Placed, Shape};
use crate::MAX_DEPTH;
use crate::checked::{add, shift, spread, subtract, times};
use crate::error::{Error, Result};

/// A list takes in the runs of an item that has at most this many, so that they can merge with
/// their neighbours and be copied without a call.
const FEW_RUNS: usize = 4;

impl Placed {
    fn new(offset: isize, layout: Layout) -> Result<Self> {
        shift(layout.span(), offset)?;
        Ok(Self { offset, layout })
    }

    /// `count` copies from `offset` on, `stride` bytes apart.
    pub(crate) fn repeat(&self, offset: isize, count: usize, stride: isize) -> Result<Self> {
        match count == 0 || self.layout.size() == 0 {
            true => Ok(Self::run(0, 0)),
            false => Self::new(
                add(self.offset, offset)?,
                self.layout.repeat(count, stride)?,
            ),
        }
    }
}

impl Layout {
    fn repeat(&self, count: usize, stride: isize) -> Result<Self> {
        let size = times(count, self.size() as isize)? as usize;
        match self.node().map(|node| &node.shape) {
            _ if count == 1 => Ok(self.clone()),
            None if stride == self.size() as isize => Ok(Self::Run(size)),
            // The outer loop carries on where the inner one stops.
            Some(Shape::Loop {
                count: inner,
                stride: step,
                item,
            }) if times(*inner, *step) == Ok(stride) => item.repeat(count * inner, *step),
            _ => {
                let (span, item) = (spread(self.span(), count, stride)?, self.clone());
                let shape = Shape::Loop {
                    count,
                    stride,
                    item,
                };
                Self::from_shape(shape, size, span, count * self.runs(), self.depth())
            }
        }
    }

    fn from_shape(
        shape: Shape,
        size: usize,
        span: Range<isize>,
        runs: usize,
        below: usize,
    ) -> Result<Self> {
        subtract(span.end, span.start)?;
        if below >= MAX_DEPTH {
            return Err(Error::TooDeep);
        }
        let depth = below + 1;
        Ok(Self::Node(Arc::new(Node {
            shape,
            size,
            span,
            runs,
            depth,
        })))
    }

    fn same(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Run(a), Self::Run(b)) => a == b,
            (Self::Node(a), Self::Node(b)) => Arc::ptr_eq(a, b),
            _ => false,
        }
    }
}

/// Puts layouts one after another.
#[derive(Default)]
pub(crate) struct Builder {
    parts: Vec<Placed>,
    size: isize,
}

impl Builder {
    pub(crate) fn is_empty(&self) -> bool {
        self.parts.is_empty()
    }

    pub(crate) fn push(&mut self, part: Placed) -> Result<()> {
        if part.layout.size() > 0 {
            self.size = add(self.size, part.layout.size() as isize)?;
            self.parts.push(part);
        }
        Ok(())
    }

    pub(crate) fn finish(self) -> Result<Placed> {
        let (mut parts, size) = (self.parts, self.size as usize);
        let alike = |parts: &[Placed]| parts.iter().all(|part| part.layout.same(&parts[0].layout));
        let abut = |pair: &[Placed]| pair[0].span().end == pair[1].offset;
        // Equal items are best left as they are, since one kernel copies them all, unless they are
        // runs that mostly merge.
        let merges = || parts.windows(2).filter(|pair| abut(pair)).count();
        if !alike(&parts)
            || parts
                .first()
                .is_some_and(|first| first.layout.is_run() && merges() * 4 >= parts.len() * 3 - 3)
        {
            parts = merge(parts);
        }
        let first = match &parts[..] {
            [] => return Ok(Placed::run(0, 0)),
            [only] => return Ok(only.clone()),
            [first, ..] => first,
        };
        let (mut span, mut runs, mut depth) = (first.span(), 0, 0);
        for part in &parts {
            span = span.start.min(part.span().start)..span.end.max(part.span().end);
            runs += part.layout.runs();
            depth = depth.max(part.layout.depth());
        }
        // Once the length of the span fits, so does every distance within it.
        subtract(span.end, span.start)?;
        let origin = first.offset;
        let offsets = parts.iter().map(|part| part.offset - origin);
        let shape = if alike(&parts) {
            let stride = parts[1].offset - origin;
            if parts
                .windows(2)
                .all(|pair| pair[1].offset - pair[0].offset == stride)
            {
                return first.repeat(0, parts.len(), stride);
            }
            Shape::Scatter {
                offsets: offsets.collect(),
                item: first.layout.clone(),
            }
        } else {
            let mut end = 0;
            let entries = offsets.zip(&parts).map(|(offset, part)| {
                end += part.layout.size();
                Entry { offset, end }
            });
            match depth {
                0 => Shape::Runs(entries.collect()),
                _ => Shape::List(
                    entries.collect(),
                    parts.into_iter().map(|part| part.layout).collect(),
                ),
            }
        };
        let span = span.start - origin..span.end - origin;
        Placed::new(origin, Layout::from_shape(shape, size, span, runs, depth)?)
    }
}

/// Takes small items apart, and joins the runs that abut.
fn merge(parts: Vec<Placed>) -> Vec<Placed> {
    let mut merged: Vec<Placed> = Vec::new();
    for part in parts {
        if part.layout.runs() > FEW_RUNS {
            merged.push(part);
            continue;
        }
        let mut position = 0;
        while position < part.layout.size() {
            let run = part.run_at(position);
            position += run.len;
            match merged.last_mut() {
                Some(Placed {
                    offset,
                    layout: Layout::Run(len),
                }) if *offset + *len as isize == run.offset => *len += run.len,
                _ => merged.push(Placed::run(run.offset, run.len)),
            }
        }
    }
    merged
}
