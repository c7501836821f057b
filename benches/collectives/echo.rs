//! A network in which every send is complete at once, and every message is already there.

use std::convert::Infallible;
use std::hint::black_box;
use std::ptr::NonNull;

use collectives::{Envelope, Landing, Network, Rank, Stray};

pub(crate) type Send = Infallible;
/// The length of the message.
pub(crate) type Receive = usize;

/// What every message is made of, as if it came through a ring of this size.
static PIECE: [u8; 16 << 10] = [0x40; _];

/// Answers with the signature that was last sent, so it serves ranks that send before they receive.
#[derive(Default)]
pub(crate) struct Echo {
    signature: u64,
}

impl Network for Echo {
    type Send = Send;
    type Receive = Receive;
    type Error = Infallible;

    unsafe fn send(
        &mut self,
        _: Rank,
        _: u32,
        signature: u64,
        data: NonNull<[u8]>,
    ) -> Result<Option<Send>, Infallible> {
        black_box(data);
        self.signature = signature;
        Ok(None)
    }

    unsafe fn receive(&mut self, _: Rank, _: u32, landing: Landing) -> Result<Receive, Infallible> {
        for offset in (0..landing.capacity()).step_by(PIECE.len()) {
            // SAFETY: the receive is not over, and the pieces are aligned.
            unsafe { landing.deliver(offset, &PIECE) };
        }
        Ok(landing.capacity())
    }

    fn test_send(&mut self, send: Send) -> Result<bool, Infallible> {
        match send {}
    }

    fn test_receive(&mut self, len: Receive) -> Result<Option<Envelope>, Infallible> {
        Ok(Some(Envelope {
            len,
            signature: self.signature,
        }))
    }

    fn abandon_send(&mut self, _: Send) {}

    fn abandon_receive(&mut self, _: Receive) {}

    fn peek(&mut self, _: Option<Rank>, _: Option<u32>) -> Option<Stray> {
        None
    }
}
