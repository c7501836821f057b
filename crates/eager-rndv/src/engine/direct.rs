//! Receiving without a request, for a caller that waits for nothing else.

use super::{Engine, RecvId, State};
use crate::matching::Key;
use crate::wire::whole_message;
use crate::{Failure, Flow, Header, Pack, Pattern, Peer, Sink, Status, Token, Transport, Unpack};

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
struct Direct<'a, S, D, P> {
    state: &'a mut State<S, D>,
    key: Key,
    /// Until it is posted after all.
    place: Option<P>,
    received: Option<Status>,
    posted: Option<RecvId>,
}

impl<T: Transport, S: Pack, D: Unpack> Engine<T, S, D> {
    /// As [`recv`](Self::recv), but if the engine has nothing else to do, it polls
    /// until something arrives or `keep_polling` says no. A short message that
    /// has come, or comes in that time, needs no request.
    ///
    /// `place` may be of a lighter type than the engine's, which it becomes only for a request.
    ///
    /// ```
    /// # use eager_rndv::*;
    /// let [mut alice, mut bob]: [Engine<_>; 2] = sim::engines();
    /// let envelope = |peer| Envelope { peer, context: Context(0), tag: Tag(0), word: 0 };
    /// let _ = alice.send(envelope(Peer(1)), vec![1], Mode::Standard);
    /// let mut spins = 0..100;
    /// let receiving = bob.recv_polling(envelope(Peer(0)).into(), Vec::new(), || spins.next().is_some());
    /// assert!(matches!(receiving, Receiving::Done(bytes, _) if bytes == [1]));
    /// ```
    #[inline(always)]
    pub fn recv_polling<P: Unpack + Into<D>>(
        &mut self,
        pattern: Pattern,
        mut place: P,
        mut keep_polling: impl FnMut() -> bool,
    ) -> Receiving<P> {
        // Each use makes its own key, so that only the rare ones put it in memory.
        let (state, key) = (&mut self.state, || Key::from(pattern));
        if state.faults.any && state.check(pattern).is_err() {
            return Receiving::Pending(self.recv_out_of_line(key(), place));
        }
        if !state.unexpected.is_empty()
            && let Some(found) = state.unexpected.find(key())
        {
            let message = &state.unexpected[found.node];
            let status = message.status;
            if let Some(payload) = message.eager_payload()
                && place.accept(status.len) >= status.len
            {
                place.unpack(0, payload);
                drop(state.unexpected.remove(found));
                state.release(status.envelope.peer, status.len);
                self.flush();
                return Receiving::Done(place, status);
            }
            return Receiving::Pending(self.recv_out_of_line(key(), place));
        }
        // News that `progress` has yet to report may be for a layer above, which must not starve.
        if state.advanced || !state.posted.is_empty() || state.links.any_backlog() {
            return Receiving::Pending(self.recv_out_of_line(key(), place));
        }
        state.polls = state.polls.wrapping_add(1);
        let mut direct = Direct {
            state,
            key: key(),
            place: Some(place),
            received: None,
            posted: None,
        };
        loop {
            self.transport.poll(&mut direct);
            if let Some(status) = direct.received {
                let place = direct
                    .place
                    .expect("only a posted receive gives up its place");
                self.flush();
                return Receiving::Done(place, status);
            } else if direct.posted.is_some() || direct.state.advanced || !keep_polling() {
                break;
            }
        }
        Receiving::Pending(match direct.place {
            Some(place) => self.recv_out_of_line(key(), place),
            None => direct.posted.expect("it took the place"),
        })
    }

    #[inline(never)]
    fn recv_out_of_line(&mut self, key: Key, place: impl Into<D>) -> RecvId {
        self.recv(key.into(), place.into())
    }
}

impl<S: Pack, D: Unpack, P: Into<D>> Direct<'_, S, D, P> {
    /// Leaves all that follows to the general path, with the receive posted if it is still open.
    #[inline(always)]
    fn general(&mut self) -> &mut State<S, D> {
        if self.received.is_none()
            && let Some(place) = self.place.take()
        {
            let id = self.state.start_recv(place.into());
            self.state.posted.push(self.key.into(), id.slot());
            self.posted = Some(RecvId(id));
        }
        self.state
    }

    #[inline(never)]
    fn general_frame(&mut self, from: Peer, header: Header, payload: &[u8]) -> Flow {
        self.general().frame(from, header, payload)
    }
}

impl<S: Pack, D: Unpack, P: Unpack + Into<D>> Sink for Direct<'_, S, D, P> {
    #[inline(always)]
    fn frame(&mut self, from: Peer, header: Header, payload: &[u8]) -> Flow {
        if let (None, Some(place)) = (self.received, &mut self.place)
            && let Some(status) = whole_message(from, header, payload)
            && let link = &mut self.state.links[from]
            && link.failure.is_none()
        {
            if !self.key.accepts(Key::of(&status.envelope)) {
                link.frames_in += 1;
                self.state.keep(from, header.copied(), payload);
                return Flow::Continue;
            }
            if place.accept(status.len) >= status.len {
                link.frames_in += 1;
                let owes_credit = link.account.free(status.len);
                place.unpack(0, payload);
                self.received = Some(status);
                if owes_credit {
                    self.state.settle(from);
                }
                return Flow::Pause;
            }
        }
        self.general_frame(from, header.copied(), payload)
    }

    fn completed(&mut self, token: Token, result: Result<u64, Failure>) {
        self.general().completed(token, result);
    }

    fn failed(&mut self, peer: Peer, failure: Failure) {
        self.general().failed(peer, failure);
    }
}
