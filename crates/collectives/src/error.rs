//! Why a collective was refused or failed.

use std::fmt;

use crate::group::describe_sequence;
use crate::signature::Signature;
use crate::{Buffer, Element, Operation, Rank, Stray};

/// Why a collective failed.
#[derive(Debug, thiserror::Error)]
pub enum Error<E> {
    /// The network failed.
    #[error(transparent)]
    Network(E),
    /// Two ranks made different calls.
    #[error(transparent)]
    Mismatch(Box<Mismatch>),
    /// This rank's own arguments are wrong.
    #[error(transparent)]
    Invalid(#[from] InvalidCall),
}

impl<E> From<Mismatch> for Error<E> {
    fn from(mismatch: Mismatch) -> Self {
        Self::Mismatch(Box::new(mismatch))
    }
}

/// Arguments that are wrong whatever the other ranks do. Nothing was sent.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
#[expect(missing_docs, reason = "the messages explain the variants")]
pub enum InvalidCall {
    #[error("the root is {root}, but the group has {ranks} ranks")]
    Root { root: Rank, ranks: u32 },
    #[error("a neighbour is {peer}, but the group has {ranks} ranks")]
    Neighbor { peer: Rank, ranks: u32 },
    #[error("{given} blocks were described, but there are {ranks} ranks")]
    BlockCount { given: usize, ranks: u32 },
    #[error("this rank sends itself {sent} bytes, but expects {expected} from itself")]
    OwnBlock { sent: usize, expected: usize },
    #[error("this rank has {sends} edges to itself, but {receives} from itself")]
    OwnEdges { sends: usize, receives: usize },
    #[error("collectives among neighbours or between two sides cannot work in place")]
    InPlace,
    #[error("scans and allgatherv are not defined between two sides")]
    NotBetweenSides,
    #[error("{len} bytes is not a whole number of {element}-byte elements")]
    PartialElement { len: usize, element: usize },
    #[error("{operation} is not defined on {element}")]
    Undefined {
        operation: Operation,
        element: Element,
    },
    #[error("the collective reaches outside the {len} bytes of its {buffer:?} buffer")]
    OutOfBounds { buffer: Buffer, len: usize },
    #[error("the data is larger than the address space")]
    TooLarge,
    #[error("cannot allocate {bytes} bytes of scratch memory")]
    OutOfMemory { bytes: usize },
    #[error("{0}")]
    Schedule(Box<str>),
}

/// Two ranks disagree on a collective, its root, its size or its operation. Displays both calls.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Mismatch {
    rank: Rank,
    ranks: u32,
    /// `None` if this rank's call is too long ago to be remembered.
    ours: Option<Signature>,
    /// `None` if this rank expected no message.
    expected_len: Option<usize>,
    message: Stray,
}

impl Mismatch {
    #[cold]
    pub(crate) fn new(
        rank: Rank,
        ranks: u32,
        ours: Option<Signature>,
        expected_len: Option<usize>,
        message: Stray,
    ) -> Self {
        Self {
            rank,
            ranks,
            ours,
            expected_len,
            message,
        }
    }

    /// The rank that this one disagrees with.
    pub fn peer(&self) -> Rank {
        self.message.from
    }

    /// Whether the peer sent more bytes than this rank had room for.
    pub fn truncated(&self) -> bool {
        self.expected_len
            .is_some_and(|expected| self.message.envelope.len > expected)
    }
}

impl std::error::Error for Mismatch {}

impl fmt::Display for Mismatch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self {
            rank,
            ranks,
            message:
                Stray {
                    from: peer,
                    sequence,
                    envelope,
                },
            ..
        } = *self;
        let theirs = Signature(envelope.signature);
        let call = theirs.describe(ranks);
        write!(f, "ranks disagree on {}: ", describe_sequence(sequence))?;
        match self.ours {
            None => write!(
                f,
                "{peer} called {call}, but {rank} finished its own call without that message"
            ),
            Some(ours) if ours == theirs => write!(
                f,
                "in {call}, {peer} sent {} bytes where {rank} expected {}",
                envelope.len,
                self.expected_len.unwrap_or(0)
            ),
            Some(ours) if ours.same_call(theirs) => write!(
                f,
                "{rank} and {peer} chose different algorithms for {call}; \
                 give every rank the same cost model, hosts and reduction"
            ),
            Some(ours) => write!(
                f,
                "{rank} called {}, but {peer} called {call}",
                ours.describe(ranks)
            ),
        }
    }
}
