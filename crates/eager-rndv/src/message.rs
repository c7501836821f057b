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
const INLINE: usize = 23;

#[derive(Debug)]
pub(crate) enum Body {
    Inline([u8; INLINE]),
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
    #[inline(always)]
    pub(crate) fn copy_of(payload: &[u8]) -> Self {
        let mut inline = [0; INLINE];
        match inline.get_mut(..payload.len()) {
            Some(start) => {
                start.copy_from_slice(payload);
                Self::Inline(inline)
            }
            None => Self::Boxed(payload.into()),
        }
    }
}

impl Message {
    /// Its envelope and length.
    pub fn status(&self) -> Status {
        self.status
    }

    /// Its bytes, unless they are still with the sender.
    #[inline(always)]
    pub(crate) fn payload(&self) -> Option<&[u8]> {
        match &self.body {
            Body::Inline(bytes) => Some(&bytes[..self.status.len]),
            Body::Boxed(bytes) => Some(bytes),
            Body::Offered { .. } | Body::Exposed { .. } => None,
        }
    }

    #[inline(always)]
    pub(crate) fn envelope(&self) -> &Envelope {
        &self.status.envelope
    }

    pub(crate) fn is_offer_of(&self, wanted: u32) -> bool {
        matches!(self.body, Body::Offered { send } | Body::Exposed { send, .. } if send == wanted)
    }
}
