//! Memory as a schedule names it, before there are addresses.

use std::ops::Range;

use crate::Span;

/// One of the three buffers of a schedule.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Buffer {
    /// The caller's input, never written. Unused when working in place.
    Input,
    /// The caller's output.
    Output,
    /// Temporary memory, aligned to 64 bytes.
    Scratch,
}

/// A range of bytes in a buffer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Region {
    /// Which buffer.
    pub buffer: Buffer,
    /// Where the range starts.
    pub offset: isize,
    /// Its length.
    pub len: usize,
}

impl Region {
    /// No bytes, for a message that only signals.
    pub const EMPTY: Self = Self::start_of(Buffer::Scratch, 0);

    pub(crate) const fn start_of(buffer: Buffer, len: usize) -> Self {
        Self {
            buffer,
            offset: 0,
            len,
        }
    }

    /// The bytes of `span`, counted from the start of this region.
    pub(crate) fn at(self, span: Span) -> Self {
        Self {
            offset: self.offset.wrapping_add(span.offset),
            len: span.len,
            ..self
        }
    }

    /// The given `bytes`, counted from the start of this region.
    #[must_use]
    pub fn slice(self, bytes: Range<usize>) -> Self {
        self.at(Span {
            offset: bytes.start as isize,
            len: bytes.len(),
        })
    }

    pub(crate) fn is_followed_by(self, next: Self) -> bool {
        self.buffer == next.buffer
            && self.offset.checked_add_unsigned(self.len) == Some(next.offset)
    }
}

/// A division of a vector into numbered blocks.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Blocks<'a> {
    /// Consecutive blocks of `each` units, the first `longer` of them with one more.
    Even {
        unit: usize,
        each: usize,
        longer: usize,
    },
    Spans(&'a [Span]),
}

impl Blocks<'_> {
    pub(crate) fn uniform(block: usize) -> Self {
        Self::Even {
            unit: block,
            each: 1,
            longer: 0,
        }
    }

    /// `len` bytes in `parts` nearly equal blocks of whole units.
    pub(crate) fn split(len: usize, unit: usize, parts: usize) -> Self {
        Self::Even {
            unit,
            each: len / unit / parts,
            longer: len / unit % parts,
        }
    }

    fn span(self, block: usize) -> Span {
        match self {
            Self::Even { unit, each, longer } => Span {
                offset: (unit * (each * block + block.min(longer))) as isize,
                len: unit * (each + usize::from(block < longer)),
            },
            Self::Spans(spans) => spans[block],
        }
    }

    pub(crate) fn len(self, block: usize) -> usize {
        self.span(block).len
    }

    pub(crate) fn get(self, whole: Region, block: usize) -> Region {
        whole.at(self.span(block))
    }

    /// One or more blocks, which must be consecutive in memory.
    pub(crate) fn run(self, whole: Region, blocks: Range<usize>) -> Region {
        let (first, last) = (self.span(blocks.start), self.span(blocks.end - 1));
        whole.slice(first.offset as usize..last.offset as usize + last.len)
    }
}

/// Spans of the given lengths, back to back.
pub(crate) fn packed(lens: impl Iterator<Item = usize>) -> smallvec::SmallVec<[Span; 16]> {
    lens.scan(0, |end, len| {
        let offset = *end as isize;
        *end += len;
        Some(Span { offset, len })
    })
    .collect()
}
