use crate::RankRange;

/// An argument that makes no sense.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A rank is not below the size of its group or topology.
    #[error("rank {rank} is out of range: there are {size} ranks")]
    RankOutOfRange {
        /// The rank.
        rank: u32,
        /// The number of ranks.
        size: u32,
    },
    /// A rank is selected twice.
    #[error("rank {0} is listed twice")]
    DuplicateRank(u32),
    /// A process is listed twice.
    #[error("process {0} is listed twice")]
    DuplicateProcess(u32),
    /// A range's stride is 0, or leads away from its last rank.
    #[error("a stride of {} does not lead from rank {} to rank {}", .0.stride, .0.first, .0.last)]
    BadStride(RankRange),
    /// A list has the wrong length.
    #[error("expected {expected} {what}, but got {actual}")]
    WrongLength {
        /// What the list holds.
        what: &'static str,
        /// The length needed.
        expected: usize,
        /// The length given.
        actual: usize,
    },
    /// A grid has no such axis.
    #[error("axis {axis} is out of range: the grid has {axes} axes")]
    AxisOutOfRange {
        /// The axis.
        axis: usize,
        /// The number of axes.
        axes: usize,
    },
    /// This axis has length 0.
    #[error("axis {0} of the grid has length 0")]
    EmptyAxis(usize),
    /// A coordinate lies off an axis that is not periodic.
    #[error(
        "coordinate {coordinate} is off axis {axis}, which has length {length} and is not periodic"
    )]
    CoordinateOutOfRange {
        /// The axis.
        axis: usize,
        /// The coordinate.
        coordinate: i64,
        /// The axis's length.
        length: u32,
    },
    /// A grid with these lengths has more ranks than a `u32` counts.
    #[error("a grid of {0:?} has too many ranks")]
    GridTooLarge(Vec<u32>),
    /// No grid has both the given lengths and the given number of ranks.
    #[error("{size} ranks cannot fill a grid of {dims:?}, where 0 is any length")]
    Indivisible {
        /// The number of ranks.
        size: u32,
        /// The lengths given.
        dims: Vec<u32>,
    },
    /// A graph's index is not a running total of degrees.
    #[error("the graph's index falls from {previous} to {value} at node {node}")]
    DecreasingIndex {
        /// The node.
        node: usize,
        /// Its entry.
        value: u32,
        /// The entry before.
        previous: u32,
    },
}

pub(crate) fn check_rank(rank: u32, size: u32) -> Result<u32, Error> {
    if rank < size {
        Ok(rank)
    } else {
        Err(Error::RankOutOfRange { rank, size })
    }
}

pub(crate) fn check_length(
    what: &'static str,
    expected: usize,
    actual: usize,
) -> Result<(), Error> {
    if expected == actual {
        Ok(())
    } else {
        Err(Error::WrongLength {
            what,
            expected,
            actual,
        })
    }
}
