//! A message that arrived before its receive.

use crate::{Envelope, RemoteAddr, Status};

/// A message that [`Engine::claim`](crate::Engine::claim) took out of matching.
/// Pass it to [`Engine::recv_claimed`](crate::Engine::recv_claimed) or
/// [`Engine::discard`](crate::Engine::discard): its sender may be waiting, and until then it counts against the budget.
#[derive(Debug)]
#[must_use]
pub struct Message {
    pub(crate) status: Status,
    /// Its place in the order of all arrivals.
    pub(crate) arrival: u64,
    pub(crate) body: Body,
}

/// Payloads up to this long need no allocation.
const INLINE: usize = 16;

/// `Inline` and `Boxed` payloads are charged to their sender's account.
#[derive(Debug)]
pub(crate) enum Body {
    /// In words, which move faster than bytes that start anywhere.
    Inline([u64; INLINE / 8]),
    Boxed(Box<[u8]>),
    /// Bytes that are charged to nobody, since a receive has had them. They fall short
    /// of the message where that receive could not keep all of it.
    Uncharged(Box<[u8]>),
    /// The payload is on its way into the staging buffer of this number.
    Staged(u32),
    /// The payload is still with the sender.
    Offered {
        send: u32,
    },
    /// As `Offered`, and it can be read there. An `Option` would add eight bytes.
    Exposed {
        send: u32,
        from: RemoteAddr,
    },
}

impl Body {
    pub(crate) const BLANK: Self = Self::Offered { send: 0 };

    #[inline(always)]
    pub(crate) fn copy_of(payload: &[u8]) -> Self {
        if payload.len() > INLINE {
            return Self::Boxed(payload.into());
        }
        // Put together in registers, since loading what was just stored in parts stalls.
        let word = |bytes: &[u8]| match bytes.first_chunk() {
            Some(&word) => u64::from_ne_bytes(word),
            None => (bytes
                .iter()
                .rfold(0, |word, &byte| word << 8 | u64::from(byte)))
            .to_le(),
        };
        Self::Inline([word(payload), word(payload.get(8..).unwrap_or_default())])
    }
}

impl Message {
    pub(crate) const BLANK: Self = Self {
        status: Status::BLANK,
        arrival: 0,
        body: Body::BLANK,
    };

    /// Its envelope and length.
    pub fn status(&self) -> Status {
        self.status
    }

    /// Its bytes, if they are all here and charged to the sender.
    #[inline]
    pub(crate) fn eager_payload(&self) -> Option<&[u8]> {
        match self.body {
            Body::Inline(ref words) => Some(&bytemuck::bytes_of(words)[..self.status.len]),
            Body::Boxed(ref bytes) => Some(bytes),
            _ => None,
        }
    }

    /// The peer's number for the send that still has the payload.
    pub(crate) fn offer(&self) -> Option<u32> {
        match self.body {
            Body::Offered { send } | Body::Exposed { send, .. } => Some(send),
            _ => None,
        }
    }

    #[inline]
    pub(crate) fn envelope(&self) -> &Envelope {
        &self.status.envelope
    }
}
