//! The word that every message carries, so that ranks which disagree find out.

use std::fmt;

use crate::{Algorithm, Rank, reduction};

/// A [`Collective`](crate::Collective) without its arguments.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    Barrier,
    Broadcast,
    Reduce,
    Allreduce,
    Scan,
    Exscan,
    ReduceScatterBlock,
    ReduceScatter,
    Gather,
    Gatherv,
    Scatter,
    Scatterv,
    Allgather,
    Allgatherv,
    Alltoall,
    Alltoallv,
    Neighbors,
}

/// For each [`Kind`], in order: its name, whether it has a root, and what its length means.
const KINDS: [(&str, bool, Option<&str>); 17] = [
    ("barrier", false, None),
    ("broadcast", true, Some("bytes")),
    ("reduce", true, Some("bytes")),
    ("allreduce", false, Some("bytes")),
    ("scan", false, Some("bytes")),
    ("exscan", false, Some("bytes")),
    ("reduce-scatter-block", false, Some("bytes per rank")),
    ("reduce-scatter", false, Some("bytes in all")),
    ("gather", true, Some("bytes per rank")),
    ("gatherv", true, None),
    ("scatter", true, Some("bytes per rank")),
    ("scatterv", true, None),
    ("allgather", false, Some("bytes per rank")),
    ("allgatherv", false, Some("bytes in all")),
    ("alltoall", false, Some("bytes per rank")),
    ("alltoallv", false, None),
    ("a neighbourhood collective", false, None),
];

impl Kind {
    pub(crate) fn is_rooted(self) -> bool {
        KINDS[self as usize].1
    }

    /// Whether the schedule depends on lists that a [`Summary`] leaves out.
    #[inline]
    pub(crate) fn has_lists(self) -> bool {
        use Kind::*;
        matches!(
            self,
            ReduceScatter | Gatherv | Scatterv | Allgatherv | Alltoallv | Neighbors
        )
    }
}

/// The arguments that are equal on all ranks of a legal call.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Summary {
    pub(crate) kind: Kind,
    pub(crate) root: Rank,
    /// Zero where sizes are per pair; there the length of each message is checked instead.
    pub(crate) len: usize,
    pub(crate) reduction: u16,
}

/// From the lowest bit: zeros that tell data from end markers, kind, reduction, algorithm, the root in as
/// few bits as the group needs, and the length in all the rest, saturating (at 4 GiB for 1,024 ranks).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Signature(pub(crate) u64);

pub(crate) const MARKER_BITS: u32 = 2;
const KIND: u32 = MARKER_BITS;
const REDUCTION: u32 = KIND + 5;
const ALGORITHM: u32 = REDUCTION + reduction::CODE_BITS;
const TWO_LEVEL: u32 = ALGORITHM + Algorithm::CODES.ilog2();
const ROOT: u32 = TWO_LEVEL + 1;

const fn mask(from: u32, to: u32) -> u64 {
    (1 << to) - (1 << from)
}

/// Where the length starts in a group of `ranks`.
fn len_shift(ranks: u32) -> u32 {
    ROOT + (u32::BITS - (ranks - 1).leading_zeros())
}

impl Signature {
    /// Stands for a call that is too long ago to be remembered.
    pub(crate) const UNKNOWN: Self = Self(mask(KIND, REDUCTION));

    /// The signature of a call, with no algorithm yet.
    pub(crate) fn new(summary: Summary, ranks: u32) -> Self {
        let shift = len_shift(ranks);
        Self(
            (summary.kind as u64) << KIND
                | u64::from(summary.reduction) << REDUCTION
                | u64::from(summary.root.0) << ROOT
                | (summary.len as u64).min(u64::MAX >> shift) << shift,
        )
    }

    /// The signature of the messages of `algorithm`. A mark of two levels stays under the
    /// algorithms of those levels.
    pub(crate) fn by(self, algorithm: Algorithm) -> Self {
        match algorithm {
            Algorithm::TwoLevel => Self(self.0 | 1 << TWO_LEVEL),
            _ => Self(
                self.0 & !mask(ALGORITHM, TWO_LEVEL) | u64::from(algorithm.code()) << ALGORITHM,
            ),
        }
    }

    /// Whether both come from the same call, whatever the algorithm.
    pub(crate) fn same_call(self, other: Self) -> bool {
        (self.0 ^ other.0) & !mask(ALGORITHM, ROOT) == 0
    }

    /// Whether both are known, and come from different calls.
    pub(crate) fn contradicts(self, other: Self) -> bool {
        ![self, other].contains(&Self::UNKNOWN) && !self.same_call(other)
    }

    fn bits(self, from: u32, to: u32) -> u64 {
        (self.0 & mask(from, to)) >> from
    }

    /// The call in words. Any bits are accepted, since they come from a peer.
    pub(crate) fn describe(self, ranks: u32) -> impl fmt::Display {
        fmt::from_fn(move |f| {
            let Some(&(name, rooted, unit)) = KINDS.get(self.bits(KIND, REDUCTION) as usize) else {
                return write!(f, "an unknown collective ({:#x})", self.0);
            };
            f.write_str(name)?;
            reduction::describe(self.bits(REDUCTION, ALGORITHM) as u16, f)?;
            let shift = len_shift(ranks);
            if let Some(unit) = unit {
                let len = self.0 >> shift;
                let bound = if len == u64::MAX >> shift {
                    "at least "
                } else {
                    ""
                };
                write!(f, " of {bound}{len} {unit}")?;
            }
            if rooted {
                write!(f, " with root {}", self.bits(ROOT, shift))?;
            }
            Ok(())
        })
    }
}
