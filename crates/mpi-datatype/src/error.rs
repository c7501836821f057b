use std::ops::Range;

use crate::MAX_DEPTH;

pub(crate) type Result<T> = std::result::Result<T, Error>;

/// Why a type could not be made or used.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A size, bound or displacement does not fit an `isize`.
    #[error("a size or displacement of the datatype is too large for an address")]
    Overflow,
    /// The type would be deeper than [`MAX_DEPTH`].
    #[error("the datatype nests more than {MAX_DEPTH} levels deep")]
    TooDeep,
    /// One dimension of an array is described wrongly.
    #[error("dimension {index}: {problem}")]
    Dimension {
        /// Its place in the list.
        index: usize,
        /// What is wrong.
        problem: String,
    },
    /// The data does not lie within the slice that should hold it.
    #[error("the datatype reaches bytes {span:?}, but the buffer has {len}")]
    OutOfBounds {
        /// What the type touches.
        span: Range<isize>,
        /// The slice's length in bytes.
        len: usize,
    },
    /// A piece reaches past the end of the packed stream.
    #[error("{len} bytes at {offset} do not lie within the {total} packed bytes")]
    PastEnd {
        /// Where the piece starts.
        offset: usize,
        /// Its length.
        len: usize,
        /// The length of the stream.
        total: usize,
    },
    /// The type has values whose form in external32 is not known.
    #[error("the datatype has a basic type with no encoding in external32")]
    NoEncoding,
    /// A slice of external32 is not as long as its items.
    #[error("the items take {needed} bytes in external32, but the buffer has {len}")]
    External32Length {
        /// What the items take.
        needed: usize,
        /// The slice's length in bytes.
        len: usize,
    },
}
