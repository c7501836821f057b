//! Starting, probing for, cancelling and collecting receives.

use super::link::Chore;
use super::outbound::Busy;
use super::{Engine, State};
use crate::message::Body;
use crate::wire::Control;
use crate::{Error, Exposure, Message, Pack, Pattern, Peer, RemoteAddr, Status, Transport, Unpack};

/// A receive in flight.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct RecvId(u32);

pub(super) struct Recv<D> {
    pub(super) place: D,
    pub(super) stage: Stage,
}

pub(super) enum Stage {
    Posted(Pattern),
    Matched(Transfer),
}

pub(super) struct Transfer {
    pub(super) status: Status,
    /// How many of the message's bytes fit.
    pub(super) accepted: usize,
    pub(super) arrived: usize,
    pub(super) step: Step,
}

pub(super) enum Step {
    /// The engine has the next move, or the pieces of an eager message are due.
    Local,
    /// The sender has the next move: `Data` frames, or a write if there is an exposure.
    Accepted { _exposure: Option<Box<Exposure>> },
    /// The transport has the buffer.
    Reading { send: u32 },
}

impl<D> Recv<D> {
    /// The peer that the receive depends on, or `None` for any.
    pub(super) fn peer(&self) -> Option<Peer> {
        self.pattern().peer
    }

    fn pattern(&self) -> Pattern {
        match &self.stage {
            Stage::Posted(pattern) => *pattern,
            Stage::Matched(transfer) => transfer.status.envelope.into(),
        }
    }

    #[inline]
    pub(super) fn parts(&mut self) -> (&mut D, &mut Transfer) {
        match &mut self.stage {
            Stage::Matched(transfer) => (&mut self.place, transfer),
            Stage::Posted(_) => unreachable!("the receive is matched"),
        }
    }
}

impl<D: Unpack> Recv<D> {
    #[inline(always)]
    pub(super) fn matched(&mut self, status: Status) {
        let accepted = self.place.accept(status.len).min(status.len);
        self.stage = Stage::Matched(Transfer {
            status,
            accepted,
            arrived: 0,
            step: Step::Local,
        });
    }

    /// Takes the next `piece` of the message, dropping what does not fit.
    /// Returns how many bytes have arrived.
    #[inline(always)]
    pub(super) fn absorb(&mut self, piece: &[u8]) -> usize {
        let (place, transfer) = self.parts();
        let fits = piece
            .len()
            .min(transfer.accepted.saturating_sub(transfer.arrived));
        if fits > 0 {
            place.unpack(transfer.arrived, &piece[..fits]);
        }
        transfer.arrived += piece.len();
        transfer.arrived
    }
}

impl<T: Transport, S: Pack, D: Unpack> Engine<T, S, D> {
    /// Receives the oldest message that `pattern` matches into `place`. Of the
    /// receives that match a message, the oldest gets it.
    #[inline(always)]
    pub fn recv(&mut self, pattern: Pattern, place: D) -> RecvId {
        if !self.state.unexpected.is_empty()
            && let Some(message) = self.claim(pattern)
        {
            return self.recv_claimed(message, place);
        }
        let alive = pattern
            .peer
            .map_or(Ok(()), |peer| self.state.links.check(peer));
        let id = self.state.recvs.start(Recv {
            place,
            stage: Stage::Posted(pattern),
        });
        match alive {
            Ok(()) => self.state.posted.push(pattern, id),
            Err(error) => self.state.recvs.finish(id, Err(error)),
        }
        RecvId(id)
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
    #[inline(never)]
    pub fn recv_claimed(&mut self, message: Message, place: D) -> RecvId {
        let envelope = message.status.envelope;
        let id = self.state.recvs.start(Recv {
            place,
            stage: Stage::Posted(envelope.into()),
        });
        self.state.deliver(message, id);
        if self.state.links[envelope.peer].blocked {
            self.flush(envelope.peer);
        }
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
        let (mut recv, result) = self.state.recvs.collect(id.0)?;
        let result = result.and_then(|()| match *recv.parts().1 {
            Transfer {
                status, accepted, ..
            } if accepted == status.len => Ok(status),
            Transfer {
                status, accepted, ..
            } => Err(Error::Truncated {
                status,
                capacity: accepted,
            }),
        });
        Some((recv.place, result))
    }

    /// Lets the receive run on by itself, and drops its buffer at the end. That
    /// spends the ID.
    pub fn detach_recv(&mut self, id: RecvId) {
        self.state.recvs.detach(id.0);
    }

    /// Ends the receive with [`Error::Cancelled`], unless it has matched.
    pub fn cancel_recv(&mut self, RecvId(id): RecvId) {
        if let Some(Recv {
            stage: Stage::Posted(_),
            ..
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
        let len = self.state.recvs[recv].parts().1.accepted;
        self.tell(
            peer,
            &Control::Accept {
                send,
                recv,
                len,
                into,
            },
        )?;
        self.state.recvs[recv].parts().1.step = Step::Accepted {
            _exposure: exposure.map(Box::new),
        };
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
        recv.absorb(payload);
        self.finish_eager(id, &status);
    }

    fn answer_offer(&mut self, peer: Peer, recv: u32, send: u32, from: Option<RemoteAddr>) {
        if let Err(error) = self.links.check(peer) {
            return self.fail_recv(recv, error);
        }
        let chore = match self.recvs[recv].parts().1.accepted {
            0 => Chore::FinishRecv { recv, send },
            _ => Chore::Fetch { recv, send, from },
        };
        self.links.add_chore(peer, chore);
    }
}

impl<S, D> State<S, D> {
    #[inline(always)]
    pub(super) fn finish_eager(&mut self, id: u32, status: &Status) {
        self.recvs.finish(id, Ok(()));
        self.links.free(status.envelope.peer, status.len);
    }

    pub(super) fn finish_recv(&mut self, id: u32) {
        self.recvs[id].parts().1.step = Step::Local;
        self.recvs.finish(id, Ok(()));
    }

    pub(super) fn fail_recv(&mut self, id: u32, error: Error) {
        match &mut self.recvs[id].stage {
            Stage::Posted(pattern) => self.posted.cancel(pattern, id),
            Stage::Matched(transfer) => transfer.step = Step::Local,
        }
        self.recvs.finish(id, Err(error));
        self.advanced = true;
    }
}
