//! Receiving without a request, for a caller that waits for nothing else.

use super::{Engine, State};
use crate::wire::whole_message;
use crate::{
    Failure, Flow, Header, Message, Pack, Pattern, Peer, RecvId, Sink, Status, Token, Transport,
    Unpack,
};

/// How a receive began.
#[derive(Debug)]
#[must_use]
pub enum Receiving<D> {
    /// The whole message is in the buffer.
    Done(D, Status),
    /// Its result will come from [`Engine::poll_recv`].
    Pending(RecvId),
}

/// A receive that is as good as posted, since no other is and no waiting message matches it.
struct Direct<'a, S, D> {
    state: &'a mut State<S, D>,
    pattern: Pattern,
    /// Until it is posted after all.
    place: Option<D>,
    received: Option<Status>,
    posted: Option<RecvId>,
}

impl<T: Transport, S: Pack, D: Unpack> Engine<T, S, D> {
    /// As [`recv`](Self::recv), but if the engine has nothing else to do, it polls
    /// until something arrives or `keep_polling` says no. A short message that
    /// has come, or comes in that time, needs no request.
    #[inline(always)]
    pub fn recv_polling(
        &mut self,
        pattern: Pattern,
        place: D,
        mut keep_polling: impl FnMut() -> bool,
    ) -> Receiving<D> {
        let state = &mut self.state;
        state.polls = state.polls.wrapping_add(1);
        if !state.unexpected.is_empty()
            && let Some(message) = state.unexpected.take(pattern)
        {
            return self.recv_waiting(message, place);
        }
        let idle = state.posted.is_empty()
            && !state.links.any_backlog()
            && state.links.first_failed.is_none();
        let mut direct = Direct {
            state,
            pattern,
            place: Some(place),
            received: None,
            posted: None,
        };
        if idle {
            loop {
                self.transport.poll(&mut direct);
                if direct.received.is_some() || direct.posted.is_some() || !keep_polling() {
                    break;
                }
            }
        }
        match direct {
            Direct {
                place: Some(place),
                received: Some(status),
                ..
            } => {
                self.flush();
                Receiving::Done(place, status)
            }
            Direct {
                place: Some(place), ..
            } => Receiving::Pending(self.recv(pattern, place)),
            Direct { posted, .. } => Receiving::Pending(posted.expect("it took the place")),
        }
    }

    #[inline(always)]
    fn recv_waiting(&mut self, message: Message, mut place: D) -> Receiving<D> {
        let status = message.status;
        match message.payload() {
            Some(payload) if place.accept(status.len) >= status.len => {
                place.unpack(0, payload);
                self.state.links.free(status.envelope.peer, status.len);
                self.flush();
                Receiving::Done(place, status)
            }
            _ => Receiving::Pending(self.recv_claimed(message, place)),
        }
    }
}

impl<S: Pack, D: Unpack> Direct<'_, S, D> {
    /// Leaves all that follows to the general path, with the receive posted if it is still open.
    #[inline(always)]
    fn general(&mut self) -> &mut State<S, D> {
        if self.received.is_none()
            && let Some(place) = self.place.take()
        {
            self.posted = Some(self.state.post(self.pattern, place));
        }
        self.state
    }
}

impl<S: Pack, D: Unpack> Sink for Direct<'_, S, D> {
    #[inline(always)]
    fn frame(&mut self, from: Peer, header: Header, payload: &[u8]) -> Flow {
        if let (None, Some(place)) = (self.received, &mut self.place)
            && let Some(Status { envelope, len }) = whole_message(from, header, payload)
            && self.pattern.matches(&envelope)
            && place.accept(len) >= len
        {
            place.unpack(0, payload);
            self.received = Some(Status { envelope, len });
            self.state.links.free(from, len);
            return Flow::Pause;
        }
        self.general()
            .frame_out_of_line(from, header.apart(), payload)
    }

    fn completed(&mut self, token: Token, result: Result<u64, Failure>) {
        self.general().completed(token, result);
    }

    fn failed(&mut self, peer: Peer, failure: Failure) {
        self.general().failed(peer, failure);
    }
}

impl<S: Pack, D: Unpack> State<S, D> {
    #[inline(never)]
    fn frame_out_of_line(&mut self, from: Peer, header: Header, payload: &[u8]) -> Flow {
        self.frame(from, header, payload)
    }
}
