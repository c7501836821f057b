//! A message that arrived before its receive.

use crate::{Envelope, RemoteAddr, Status};

/// A message that [`Engine::claim`](crate::Engine::claim) took out of matching.
/// Pass it to [`Engine::recv_claimed`](crate::Engine::recv_claimed): its sender
/// may be waiting.
#[derive(Debug)]
#[must_use]
pub struct Message {
    pub(crate) status: Status,
    pub(crate) body: Body,
}

/// Payloads up to this long need no allocation.
const INLINE: usize = 16;

#[derive(Debug)]
pub(crate) enum Body {
    /// In words, which move faster than bytes that start anywhere.
    Inline([u64; INLINE / 8]),
    Boxed(Box<[u8]>),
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
        body: Body::BLANK,
    };

    /// Its envelope and length.
    pub fn status(&self) -> Status {
        self.status
    }

    /// Its bytes, or else the send that still has them and where they can be read.
    #[inline(always)]
    pub(crate) fn payload(&self) -> Result<&[u8], (u32, Option<RemoteAddr>)> {
        match self.body {
            Body::Inline(ref words) => Ok(&bytemuck::bytes_of(words)[..self.status.len]),
            Body::Boxed(ref bytes) => Ok(bytes),
            Body::Offered { send } => Err((send, None)),
            Body::Exposed { send, from } => Err((send, Some(from))),
        }
    }

    #[inline(always)]
    pub(crate) fn envelope(&self) -> &Envelope {
        &self.status.envelope
    }

    pub(crate) fn is_offer_of(&self, wanted: u32) -> bool {
        self.payload().is_err_and(|(send, _)| send == wanted)
    }
}
