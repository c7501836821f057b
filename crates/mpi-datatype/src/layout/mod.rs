//! What a type compiles to: runs of bytes, in loops and lists that share their parts.

mod build;
mod kernel;
mod walk;

use std::ops::Range;
use std::sync::Arc;

pub(crate) use build::Builder;
pub(crate) use kernel::{Cursor, PACK, UNPACK};

use crate::Run;

/// Offsets in a layout count from the byte that is packed first. Only a run can be empty, and no
/// node holds an empty one.
#[derive(Clone)]
pub(crate) enum Layout {
    Run(usize),
    Node(Arc<Node>),
}

/// Its size, and the length of its span, fit an `isize`.
pub(crate) struct Node {
    shape: Shape,
    size: usize,
    span: Range<isize>,
    /// How many runs a walk visits.
    runs: usize,
    depth: usize,
}

enum Shape {
    Loop {
        count: usize,
        stride: isize,
        item: Layout,
    },
    /// One item at irregular offsets.
    Scatter { offsets: Box<[isize]>, item: Layout },
    /// Runs of different lengths.
    Runs(Box<[Entry]>),
    /// Different items, one for each entry.
    List(Box<[Entry]>, Box<[Layout]>),
}

#[derive(Clone, Copy)]
struct Entry {
    offset: isize,
    /// Where it ends in the packed stream.
    end: usize,
}

/// A layout at a distance from the base address. Both ends of its span fit an `isize`.
#[derive(Clone)]
pub(crate) struct Placed {
    pub(crate) offset: isize,
    pub(crate) layout: Layout,
}

impl Layout {
    #[inline]
    pub(crate) fn size(&self) -> usize {
        match self {
            Self::Run(len) => *len,
            Self::Node(node) => node.size,
        }
    }

    #[inline]
    pub(crate) fn is_run(&self) -> bool {
        matches!(self, Self::Run(_))
    }

    #[inline]
    fn span(&self) -> Range<isize> {
        match self {
            Self::Run(len) => 0..*len as isize,
            Self::Node(node) => node.span.clone(),
        }
    }

    fn node(&self) -> Option<&Node> {
        match self {
            Self::Run(_) => None,
            Self::Node(node) => Some(node),
        }
    }

    fn runs(&self) -> usize {
        self.node().map_or(1, |node| node.runs)
    }

    fn depth(&self) -> usize {
        self.node().map_or(0, |node| node.depth)
    }
}

/// The entry that holds the packed byte `position`, and where in the stream that entry starts.
#[inline]
fn locate(entries: &[Entry], position: usize) -> (usize, usize) {
    let index = entries.partition_point(|entry| entry.end <= position);
    (
        index,
        index.checked_sub(1).map_or(0, |last| entries[last].end),
    )
}

impl Placed {
    pub(crate) fn run(offset: isize, len: usize) -> Self {
        let layout = Layout::Run(len);
        Self { offset, layout }
    }

    #[inline]
    pub(crate) fn span(&self) -> Range<isize> {
        let span = self.layout.span();
        self.offset + span.start..self.offset + span.end
    }

    /// The rest of the run that holds the packed byte `position`.
    pub(crate) fn run_at(&self, mut position: usize) -> Run {
        let (mut layout, mut offset) = (&self.layout, self.offset);
        let end = loop {
            let Some(node) = layout.node() else {
                break layout.size();
            };
            match &node.shape {
                Shape::Loop { stride, item, .. } => {
                    offset += (position / item.size()) as isize * stride;
                    (layout, position) = (item, position % item.size());
                }
                Shape::Scatter { offsets, item } => {
                    offset += offsets[position / item.size()];
                    (layout, position) = (item, position % item.size());
                }
                Shape::Runs(entries) | Shape::List(entries, _) => {
                    let (index, start) = locate(entries, position);
                    offset += entries[index].offset;
                    position -= start;
                    match &node.shape {
                        Shape::List(_, items) => layout = &items[index],
                        _ => break entries[index].end - start,
                    }
                }
            }
        };
        Run {
            offset: offset + position as isize,
            len: end - position,
        }
    }
}
