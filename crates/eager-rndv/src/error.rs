use crate::{Context, Failure, Peer, Status};

/// Why a send or a receive did not succeed.
#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    /// The message was longer than its buffer, which holds the part that fits.
    #[error(
        "a message of {} bytes from peer {} with tag {} does not fit a buffer of {capacity}",
        status.len, status.envelope.peer, status.envelope.tag.0
    )]
    Truncated {
        /// The message as it was sent.
        status: Status,
        /// How many bytes were received.
        capacity: usize,
    },
    /// The request was cancelled before it matched, or withdrawn.
    #[error("the request was cancelled")]
    Cancelled,
    /// The peer is lost.
    #[error("peer {peer} is lost: {failure}")]
    PeerFailed {
        /// Who.
        peer: Peer,
        /// The transport's account of it, or the rule that the peer broke.
        failure: Failure,
    },
    /// [`Engine::fail_context`](crate::Engine::fail_context) was called.
    #[error("context {} has failed: {failure}", context.0)]
    ContextFailed {
        /// Which.
        context: Context,
        /// The caller's account of it.
        failure: Failure,
    },
}

/// Why there is no peer of some number.
#[derive(Clone, Copy, Debug, thiserror::Error)]
#[error("it was removed, or never added")]
pub(crate) struct Absent;

/// A frame that no engine in good order would have sent.
#[derive(Clone, Copy, Debug, thiserror::Error)]
#[error("it broke the protocol with {0}; do both ends run the same version and settings?")]
pub(crate) struct Violation(pub(crate) &'static str);
