//! What a rank sends in place of the messages that will not come.
//!
//! An end marker is an empty message with its collective's sequence number. So it arrives behind all of
//! its sender's data, and matches the first receive that would otherwise wait for ever.

use crate::signature::{MARKER_BITS, Signature};
use crate::{Cause, Failure, Network, Rank};

#[derive(Clone, Copy, Debug)]
pub(crate) enum EndMarker {
    /// The sender's call, which has this signature, has nothing more for the receiver.
    Done(Signature),
    /// The sender's call has failed, and it drops whatever it is sent.
    Failed(Rank, Cause),
}

const DONE: u64 = 1;
const FAILED: u64 = 2;
/// A failure has its cause above the marker's own bits, and then two ranks.
const CAUSE_BITS: u32 = 2;
const RANK_BITS: u32 = 30;
const FIRST_RANK: u32 = MARKER_BITS + CAUSE_BITS;
const SECOND_RANK: u32 = FIRST_RANK + RANK_BITS;

impl EndMarker {
    /// The marker in a message's signature, unless the message is data.
    pub(crate) fn decode(word: u64) -> Option<Self> {
        let field = |shift: u32, bits: u32| (word >> shift) as u32 % (1 << bits);
        match u64::from(field(0, MARKER_BITS)) {
            DONE => Some(Self::Done(Signature(word - DONE))),
            FAILED => {
                let cause = match field(MARKER_BITS, CAUSE_BITS) {
                    0 => Cause::Refused,
                    1 => Cause::Abandoned,
                    2 => Cause::Network,
                    _ => Cause::Disagreed(Rank(field(SECOND_RANK, RANK_BITS))),
                };
                Some(Self::Failed(Rank(field(FIRST_RANK, RANK_BITS)), cause))
            }
            _ => None,
        }
    }

    fn encode(self) -> u64 {
        match self {
            Self::Done(signature) => signature.0 | DONE,
            Self::Failed(rank, cause) => {
                let (code, other) = match cause {
                    Cause::Refused => (0, 0),
                    Cause::Abandoned => (1, 0),
                    Cause::Network => (2, 0),
                    Cause::Disagreed(other) => (3, other.0),
                };
                let ranks = u64::from(rank.0) << FIRST_RANK | u64::from(other) << SECOND_RANK;
                FAILED | code << MARKER_BITS | ranks
            }
        }
    }

    pub(crate) fn send(self, network: &mut impl Network, to: Rank, sequence: u32) {
        network.signal(to, sequence, self.encode());
    }
}

impl From<Failure> for EndMarker {
    fn from(failure: Failure) -> Self {
        Self::Failed(failure.rank, failure.cause)
    }
}
