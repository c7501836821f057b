//! Withdrawing a receive, which gives its message back to matching.

use tracing::debug;

use super::recv::Step;
use super::staging::{Feed, Owner};
use super::{Engine, RecvId, State};
use crate::message::Body;
use crate::{Error, Message, Pack, Transport, Unpack};

impl<T: Transport, S: Pack, D: Unpack> Engine<T, S, D> {
    /// Ends a receive with [`Error::Cancelled`] whatever its state, and loses no message. If it
    /// has matched, its message goes at once to the oldest posted receive that matches it, or else
    /// back to its old place among those that wait. A receive that has failed keeps its error.
    ///
    /// **The buffer is free when [`poll_recv`](Self::poll_recv) returns it.** That is at once,
    /// unless a payload is on its way into it: then the transfer runs to its end, which takes
    /// the sender's progress, and the engine copies the bytes out with [`Unpack::read_back`].
    ///
    /// A message too long for the buffer comes back whole too, unless it is longer than both the
    /// eager limit and the whole budget. Then, or if `read_back` fails, its next receive gets what
    /// was kept and [`Error::Truncated`]. The sender notices nothing: its send has matched.
    ///
    /// ```
    /// # use eager_rndv::*;
    /// let [mut alice, mut bob]: [Engine<_>; 2] = sim::engines();
    /// let envelope = |peer| Envelope { peer, context: Context(0), tag: Tag(0), word: 0 };
    /// let unwanted = bob.recv(envelope(Peer(0)).into(), Vec::new());
    /// let _ = alice.send(envelope(Peer(1)), vec![1], Mode::Standard);
    /// let _ = alice.send(envelope(Peer(1)), vec![2], Mode::Standard);
    /// bob.drain();
    ///
    /// bob.withdraw_recv(unwanted);
    /// assert!(matches!(bob.poll_recv(unwanted), Some((_, Err(Error::Cancelled)))));
    /// let next = bob.recv(envelope(Peer(0)).into(), Vec::new());
    /// assert_eq!(bob.poll_recv(next).unwrap().0, [1]);
    /// ```
    pub fn withdraw_recv(&mut self, RecvId(id): RecvId) {
        if self.state.recvs.has_ended(id) {
            self.state.withdraw_ended(id.slot());
        } else if self.state.recvs.pending(id).is_some() {
            self.state.withdraw_running(id.slot());
        }
        self.flush();
    }
}

impl<S, D: Unpack> State<S, D> {
    fn withdraw_ended(&mut self, slot: u32) {
        if let None | Some(Error::Truncated { .. }) = self.recvs.error(slot) {
            self.recvs.set_error(slot, Error::Cancelled);
            let recv = &mut self.recvs[slot];
            let whole = recv.extras.take().and_then(|extras| extras.whole);
            let body = Body::Uncharged(whole.unwrap_or_else(|| recv.read_back().into()));
            let message = recv.message(body);
            self.give_back(message);
        }
    }

    fn withdraw_running(&mut self, slot: u32) {
        // Its peer is lost, and it only waits for the transport to let go.
        if self.recvs.error(slot).is_some() {
            return;
        }
        let recv = &mut self.recvs[slot];
        match recv.step {
            Step::Posted => self.fail_recv(slot, Error::Cancelled),
            Step::Staged => {
                self.staging[recv.number as usize].owner = Owner::Claim;
                let message = recv.message(Body::Staged(recv.number));
                self.fail_recv(slot, Error::Cancelled);
                self.give_back(message);
            }
            _ if (recv.extras.as_ref()).is_some_and(|extras| extras.forward_to.is_some()) => {}
            Step::Matched | Step::Accepted | Step::Reading => {
                let status = recv.status;
                let number = self.stage(status, Feed::Withdrawn, false);
                let recv = &mut self.recvs[slot];
                recv.extras().forward_to = Some(number);
                let message = recv.message(Body::Staged(number));
                self.give_back(message);
            }
        }
    }

    /// Ends a withdrawn receive whose buffer has been filled, and passes the bytes on.
    pub(super) fn forward(&mut self, slot: u32, number: u32) {
        self.staging[number as usize].bytes = self.recvs[slot].read_back();
        self.fail_recv(slot, Error::Cancelled);
        self.complete_staged(number);
    }

    fn give_back(&mut self, message: Message) {
        debug!(status = ?message.status, "message given back");
        if !self.outlived_its_peer(&message) {
            self.advanced = true;
            self.arrive(message);
        }
    }
}
