//! Staging buffers: the engine's own memory for a payload that is on its way while no receive
//! can take it. Its message is in matching already, so it keeps its place in the order.

use tracing::trace;

use super::State;
use super::inbound::check_piece;
use super::recv::Step;
use super::request::SLOTS;
use crate::error::Violation;
use crate::matching::Node;
use crate::message::Body;
use crate::wire::Control;
use crate::{Message, Peer, Status, Unpack};

/// Marks the number in an `Accept` or a `Data` frame as that of a staging buffer.
pub(super) const STAGED: u32 = SLOTS;

pub(super) struct Staged {
    pub(super) status: Status,
    pub(super) bytes: Vec<u8>,
    pub(super) feed: Feed,
    pub(super) owner: Owner,
    /// Whether the message is charged to its sender's account.
    charged: bool,
}

/// Where the payload comes from.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Feed {
    /// The pieces of an eager message.
    Eager,
    /// `Data` frames, for an offer that was accepted.
    Data,
    /// The buffer of a withdrawn receive, once that is filled.
    Withdrawn,
    /// Nothing more is to come.
    Complete,
}

/// Who has the message.
#[derive(Clone, Copy)]
pub(super) enum Owner {
    Queue(Node),
    Recv(u32),
    /// It is out of the queue, and not yet with a receive.
    Claim,
    /// It was discarded.
    Nobody,
}

impl<S, D> State<S, D> {
    /// Opens a staging buffer, and returns its number.
    pub(super) fn stage(&mut self, status: Status, feed: Feed, charged: bool) -> u32 {
        let room = if feed == Feed::Withdrawn {
            0
        } else {
            status.len
        };
        self.staging.insert(Staged {
            status,
            bytes: Vec::with_capacity(room),
            feed,
            owner: Owner::Claim,
            charged,
        }) as u32
    }

    /// Accepts the whole of the offer `send` into a new staging buffer.
    pub(super) fn stage_offer(&mut self, status: Status, send: u32, charged: bool) -> u32 {
        let Status { envelope, len } = status;
        trace!(peer = %envelope.peer, send, len, "offer pulled into a staging buffer");
        let number = self.stage(status, Feed::Data, charged);
        let accept = Control::Accept {
            send,
            recv: STAGED | number,
            len,
            into: None,
        };
        self.links.tell(envelope.peer, accept);
        number
    }

    /// As [`stage_offer`](Self::stage_offer), for an offer in the queue that has been charged for.
    pub(super) fn stage_queued_offer(&mut self, node: Node) {
        let message = &self.unexpected[node];
        let send = message.offer().expect("only offers wait for room");
        let number = self.stage_offer(message.status, send, true);
        self.unexpected[node].body = Body::Staged(number);
        self.staging[number as usize].owner = Owner::Queue(node);
    }

    /// Frees a staging buffer as soon as nothing more will come for it.
    pub(super) fn discard_staged(&mut self, number: u32) {
        let staged = &mut self.staging[number as usize];
        staged.owner = Owner::Nobody;
        let is_lost = self.links[staged.status.envelope.peer].failure.is_some();
        if staged.feed == Feed::Complete || is_lost {
            self.abandon_staged(number);
        }
    }

    /// Frees a staging buffer whose payload is of no use.
    pub(super) fn abandon_staged(&mut self, number: u32) {
        let Staged {
            status, charged, ..
        } = self.staging.remove(number as usize);
        if charged {
            self.release(status.envelope.peer, status.len);
        }
    }

    fn take_staged(&mut self, number: u32) -> Body {
        let Staged { bytes, charged, .. } = self.staging.remove(number as usize);
        match charged {
            true => Body::Boxed(bytes.into()),
            false => Body::Uncharged(bytes.into()),
        }
    }
}

impl<S, D: Unpack> State<S, D> {
    /// Takes the next `piece` of a staged payload. Returns whether it was the last.
    pub(super) fn stage_piece(
        &mut self,
        from: Peer,
        number: u32,
        feed: Feed,
        piece: &[u8],
    ) -> Result<bool, Violation> {
        let staged = (self.staging.get_mut(number as usize))
            .filter(|staged| staged.feed == feed && staged.status.envelope.peer == from)
            .ok_or(Violation("a payload that was not asked for"))?;
        check_piece(piece, staged.bytes.len(), staged.status.len)?;
        staged.bytes.extend_from_slice(piece);
        let last = staged.bytes.len() == staged.status.len;
        if last {
            self.complete_staged(number);
        }
        Ok(last)
    }

    /// Hands a payload that has come to whoever has its message.
    pub(super) fn complete_staged(&mut self, number: u32) {
        let staged = &mut self.staging[number as usize];
        staged.feed = Feed::Complete;
        match staged.owner {
            Owner::Queue(node) => self.unexpected[node].body = self.take_staged(number),
            Owner::Recv(recv) => self.deliver_staged(number, recv),
            Owner::Claim => {}
            Owner::Nobody => self.abandon_staged(number),
        }
    }

    /// Gives a staged payload to the receive that matched its message, now or when it has come.
    pub(super) fn deliver_staged(&mut self, number: u32, slot: u32) {
        let (staged, recv) = (&mut self.staging[number as usize], &mut self.recvs[slot]);
        if staged.feed == Feed::Complete {
            let message = Message {
                status: recv.status,
                arrival: recv.arrival,
                body: self.take_staged(number),
            };
            return self.deliver(message, slot);
        }
        if let Err(error) = self.links.check(staged.status.envelope.peer) {
            self.abandon_staged(number);
            return self.fail_recv(slot, error);
        }
        staged.owner = Owner::Recv(slot);
        (recv.step, recv.number) = (Step::Staged, number);
    }
}
