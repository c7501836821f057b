//! Starting, probing for, cancelling and collecting receives.

use std::mem::ManuallyDrop;

use super::link::Chore;
use super::outbound::Busy;
use super::{Engine, State};
use crate::wire::Control;
use crate::{
    Context, Error, Exposure, Message, Pack, Pattern, Peer, RemoteAddr, Status, Tag, Transport,
    Unpack,
};

/// A receive in flight.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct RecvId(u32);

/// Flat, with no data in enums, so that the fast path moves only the fields that it uses.
pub(super) struct Recv<D> {
    pub(super) place: D,
    /// The message, once there is one.
    pub(super) status: Status,
    /// How many of the message's bytes fit.
    pub(super) accepted: usize,
    pub(super) arrived: usize,
    pub(super) step: Step,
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
    fn new(place: D) -> Self {
        Self {
            place,
            status: Status::BLANK,
            accepted: 0,
            arrived: 0,
            step: Step::Posted,
            offer: 0,
            exposure: None,
        }
    }

    #[inline(always)]
    fn into_result(self) -> (D, Status, usize) {
        // It was dropped when the receive ended.
        std::mem::forget(self.exposure);
        (self.place, self.status, self.accepted)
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
        let id = self.state.start_recv(place);
        if self.state.unexpected.is_empty() && self.state.links.first_failed.is_none() {
            self.state.posted.push(pattern, id);
        } else {
            self.match_or_post(id, pattern.peer, pattern.context, pattern.tag);
        }
        RecvId(id)
    }

    /// Takes the pattern in parts, so that callers need not put it in memory.
    #[inline(never)]
    fn match_or_post(&mut self, id: u32, peer: Option<Peer>, context: Context, tag: Option<Tag>) {
        let pattern = Pattern { peer, context, tag };
        if let Some(message) = self.state.unexpected.take(pattern) {
            return self.deliver(message, id);
        }
        self.state.posted.push(pattern, id);
        if let Err(error) = self.check(pattern.peer) {
            self.state.fail_recv(id, error);
        }
    }

    #[inline]
    fn deliver(&mut self, message: Message, id: u32) {
        let peer = message.envelope().peer;
        self.state.deliver(message, id);
        if self.state.links[peer].blocked {
            self.flush_link(peer);
        }
    }

    /// The message that a receive with `pattern` would get now, if any.
    pub fn probe(&mut self, pattern: Pattern) -> Option<Status> {
        let found = self.state.unexpected.find(pattern.into())?;
        Some(self.state.unexpected.get(found).status)
    }

    /// As [`probe`](Self::probe), and no other receive can get the message.
    pub fn claim(&mut self, pattern: Pattern) -> Option<Message> {
        self.state.unexpected.take(pattern)
    }

    /// Receives a message that this engine's [`claim`](Self::claim) returned.
    pub fn recv_claimed(&mut self, message: Message, place: D) -> RecvId {
        let id = self.state.start_recv(place);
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
        let (recv, error) = self.state.recvs.collect(id.0)?;
        let (place, status, accepted) = recv.into_result();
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

    /// As [`poll_recv`](Self::poll_recv) for a receive that has succeeded, and cheaper.
    /// It leaves any other alone.
    #[inline(always)]
    pub fn take_received(&mut self, id: RecvId) -> Option<(D, Status)> {
        let whole = |recv: &Recv<D>| recv.accepted == recv.status.len;
        let (place, status, _) = self.state.recvs.collect_if(id.0, whole)?.into_result();
        Some((place, status))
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
            .map(|(id, recv)| (RecvId(id), self.state.awaited(id, recv)))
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
    #[inline]
    pub(super) fn deliver(&mut self, message: Message, id: u32) {
        let recv = &mut self.recvs[id];
        recv.matched(message.status);
        match message.payload() {
            Ok(payload) => {
                recv.absorb_whole(payload);
                self.finish_eager(id, &message.status);
            }
            Err((send, from)) => self.answer_offer(message.envelope().peer, id, send, from),
        }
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
    #[inline(always)]
    fn start_recv(&mut self, place: D) -> u32 {
        // Code to drop it in a panic would keep it in memory, and copying it from there stalls.
        let place = ManuallyDrop::new(place);
        if self.recvs.is_full() {
            self.add_recvs();
        }
        self.recvs.start(
            #[inline(always)]
            || Recv::new(ManuallyDrop::into_inner(place)),
        )
    }

    #[cold]
    fn add_recvs(&mut self) {
        self.posted.reserve(self.recvs.grow());
    }

    /// Posts a receive that no waiting message matches.
    #[inline(always)]
    pub(super) fn post(&mut self, pattern: Pattern, place: D) -> RecvId {
        let id = self.start_recv(place);
        self.posted.push(pattern, id);
        RecvId(id)
    }

    /// What the running receive `id` waits for.
    pub(super) fn awaited(&self, id: u32, recv: &Recv<D>) -> Pattern {
        match recv.step {
            Step::Posted => self.posted.pattern(id),
            _ => recv.status.envelope.into(),
        }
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
            self.posted.cancel(id);
        }
        self.recvs.finish(id, Err(error));
        self.advanced = true;
    }
}
