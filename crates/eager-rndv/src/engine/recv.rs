//! Starting, probing for, cancelling and collecting receives.

use super::link::Chore;
use super::outbound::Busy;
use super::{Engine, State};
use crate::message::Body;
use crate::wire::Control;
use crate::{
    Envelope, Error, Exposure, Message, Pack, Pattern, Peer, RemoteAddr, Status, Transport, Unpack,
};

/// A receive in flight.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct RecvId(u32);

/// Flat, with no data in enums, so that the fast path moves only the fields that it uses.
pub(super) struct Recv<D> {
    pub(super) place: D,
    /// The message; until there is one, the envelope holds the pattern.
    pub(super) status: Status,
    /// How many of the message's bytes fit.
    pub(super) accepted: usize,
    pub(super) arrived: usize,
    pub(super) step: Step,
    any_peer: bool,
    any_tag: bool,
    /// The peer's number for its offer, while `Reading`.
    pub(super) offer: u32,
    /// The buffer, while the sender may write it.
    exposure: Option<Box<Exposure>>,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Step {
    Posted,
    /// The engine has the next move, or the pieces of an eager message are due.
    Matched,
    /// The sender has the next move: `Data` frames, or a write.
    Accepted,
    /// The transport has the buffer.
    Reading,
}

impl<D> Recv<D> {
    #[inline(always)]
    fn new(Pattern { peer, context, tag }: Pattern, place: D) -> Self {
        let envelope = Envelope {
            peer: peer.unwrap_or(Peer(0)),
            context,
            tag: tag.unwrap_or_default(),
            word: 0,
        };
        Self {
            place,
            status: Status { envelope, len: 0 },
            accepted: 0,
            arrived: 0,
            step: Step::Posted,
            any_peer: peer.is_none(),
            any_tag: tag.is_none(),
            offer: 0,
            exposure: None,
        }
    }

    /// The peer that the receive depends on, or `None` for any.
    pub(super) fn peer(&self) -> Option<Peer> {
        self.pattern().peer
    }

    fn pattern(&self) -> Pattern {
        let (
            Envelope {
                peer, context, tag, ..
            },
            matched,
        ) = (self.status.envelope, self.step != Step::Posted);
        Pattern {
            peer: (matched || !self.any_peer).then_some(peer),
            context,
            tag: (matched || !self.any_tag).then_some(tag),
        }
    }
}

impl<D: Unpack> Recv<D> {
    #[inline(always)]
    pub(super) fn matched(&mut self, status: Status) {
        self.accepted = self.place.accept(status.len).min(status.len);
        self.status = status;
        self.step = Step::Matched;
    }

    /// Takes a message that is all in `payload`, dropping what does not fit.
    #[inline(always)]
    pub(super) fn absorb_whole(&mut self, payload: &[u8]) {
        self.place.unpack(0, &payload[..self.accepted]);
    }

    /// Takes the next `piece` of the message, dropping what does not fit.
    /// Returns how many bytes have arrived.
    pub(super) fn absorb(&mut self, piece: &[u8]) -> usize {
        let fits = piece.len().min(self.accepted.saturating_sub(self.arrived));
        if fits > 0 {
            self.place.unpack(self.arrived, &piece[..fits]);
        }
        self.arrived += piece.len();
        self.arrived
    }
}

impl<T: Transport, S: Pack, D: Unpack> Engine<T, S, D> {
    /// Receives the oldest message that `pattern` matches into `place`. Of the
    /// receives that match a message, the oldest gets it.
    #[inline(always)]
    pub fn recv(&mut self, pattern: Pattern, place: D) -> RecvId {
        if self.state.unexpected.is_empty() && self.state.links.first_failed.is_none() {
            return self.state.post(pattern, place);
        }
        let id = self.state.recvs.start(|| Recv::new(pattern, place));
        self.match_or_post(id);
        RecvId(id)
    }

    #[inline(never)]
    fn match_or_post(&mut self, id: u32) {
        let pattern = self.state.recvs[id].pattern();
        if let Some(message) = self.claim(pattern) {
            return self.deliver(message, id);
        }
        self.state.posted.push(pattern, id);
        if let Err(error) = self.check(pattern.peer) {
            self.state.fail_recv(id, error);
        }
    }

    fn deliver(&mut self, message: Message, id: u32) {
        let peer = message.envelope().peer;
        self.state.deliver(message, id);
        if self.state.links[peer].blocked {
            self.flush_link(peer);
        }
    }

    /// The message that a receive with `pattern` would get now, if any.
    pub fn probe(&mut self, pattern: Pattern) -> Option<Status> {
        self.state.unexpected.peek(&pattern).map(Message::status)
    }

    /// As [`probe`](Self::probe), and no other receive can get the message.
    pub fn claim(&mut self, pattern: Pattern) -> Option<Message> {
        self.state.unexpected.take(&pattern)
    }

    /// Receives a message that this engine's [`claim`](Self::claim) returned.
    pub fn recv_claimed(&mut self, message: Message, place: D) -> RecvId {
        let id = self
            .state
            .recvs
            .start(|| Recv::new(message.status.envelope.into(), place));
        self.deliver(message, id);
        RecvId(id)
    }

    /// Whether [`poll_recv`](Self::poll_recv) has a result.
    #[inline]
    pub fn is_received(&self, id: RecvId) -> bool {
        self.state.recvs.has_ended(id.0)
    }

    /// The receive's buffer and result, once it has ended. That spends the ID.
    #[inline(always)]
    pub fn poll_recv(&mut self, id: RecvId) -> Option<(D, Result<Status, Error>)> {
        let (
            Recv {
                place,
                status,
                accepted,
                exposure,
                ..
            },
            error,
        ) = self.state.recvs.collect(id.0)?;
        // It was dropped when the receive ended.
        std::mem::forget(exposure);
        let result = match error {
            None if accepted == status.len => Ok(status),
            None => Err(Error::Truncated {
                status,
                capacity: accepted,
            }),
            Some(error) => Err(*error),
        };
        Some((place, result))
    }

    /// Lets the receive run on by itself, and drops its buffer at the end. That
    /// spends the ID.
    pub fn detach_recv(&mut self, id: RecvId) {
        self.state.recvs.detach(id.0);
    }

    /// Ends the receive with [`Error::Cancelled`], unless it has matched.
    pub fn cancel_recv(&mut self, RecvId(id): RecvId) {
        if let Some(Recv {
            step: Step::Posted, ..
        }) = self.state.recvs.running(id)
        {
            self.state.fail_recv(id, Error::Cancelled);
        }
    }

    /// What the receives that have not ended are waiting for.
    pub fn pending_recvs(&self) -> impl Iterator<Item = (RecvId, Pattern)> {
        self.state
            .recvs
            .all_running()
            .map(|(id, recv)| (RecvId(id), recv.pattern()))
    }

    /// Reads an offered payload, or else asks for it.
    pub(super) fn fetch(
        &mut self,
        peer: Peer,
        recv: u32,
        send: u32,
        from: Option<RemoteAddr>,
    ) -> Result<(), Busy> {
        if let Some(from) = from
            && self.try_read(peer, recv, send, from)?
        {
            return Ok(());
        }
        let exposure = self.expose_recv(peer, recv);
        let into = exposure.as_ref().map(Exposure::addr);
        let len = self.state.recvs[recv].accepted;
        self.tell(
            peer,
            &Control::Accept {
                send,
                recv,
                len,
                into,
            },
        )?;
        let recv = &mut self.state.recvs[recv];
        (recv.step, recv.exposure) = (Step::Accepted, exposure.map(Box::new));
        Ok(())
    }
}

impl<S, D: Unpack> State<S, D> {
    /// Gives a message that has wholly arrived, or an offer, to the receive `id`.
    pub(super) fn deliver(&mut self, Message { status, body }: Message, id: u32) {
        let peer = status.envelope.peer;
        let recv = &mut self.recvs[id];
        recv.matched(status);
        let payload = match &body {
            Body::Inline(bytes) => &bytes[..status.len],
            Body::Boxed(bytes) => bytes,
            &Body::Offered { send } => return self.answer_offer(peer, id, send, None),
            &Body::Exposed { send, from } => return self.answer_offer(peer, id, send, Some(from)),
        };
        recv.absorb_whole(payload);
        self.finish_eager(id, &status);
    }

    fn answer_offer(&mut self, peer: Peer, recv: u32, send: u32, from: Option<RemoteAddr>) {
        if let Err(error) = self.links.check(peer) {
            return self.fail_recv(recv, error);
        }
        let chore = match self.recvs[recv].accepted {
            0 => Chore::FinishRecv { recv, send },
            _ => Chore::Fetch { recv, send, from },
        };
        self.links.add_chore(peer, chore);
    }
}

impl<S, D> State<S, D> {
    /// Posts a receive that no waiting message matches.
    #[inline(always)]
    pub(super) fn post(&mut self, pattern: Pattern, place: D) -> RecvId {
        let id = self.recvs.start(|| Recv::new(pattern, place));
        self.posted.push(pattern, id);
        RecvId(id)
    }
    #[inline(always)]
    pub(super) fn finish_eager(&mut self, id: u32, status: &Status) {
        self.recvs.finish(id, Ok(()));
        self.links.free(status.envelope.peer, status.len);
    }

    pub(super) fn finish_recv(&mut self, id: u32) {
        self.recvs[id].exposure = None;
        self.recvs.finish(id, Ok(()));
    }

    pub(super) fn fail_recv(&mut self, id: u32, error: Error) {
        let recv = &mut self.recvs[id];
        recv.exposure = None;
        if recv.step == Step::Posted {
            self.posted.cancel(&recv.pattern(), id);
        }
        self.recvs.finish(id, Err(error));
        self.advanced = true;
    }
}
