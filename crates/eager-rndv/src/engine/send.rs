//! Starting, cancelling and collecting sends.

use tracing::trace;

use super::outbound::start_eager;
use super::{Engine, SendId, State};
use crate::credit::cost;
use crate::wire::Control;
use crate::{Envelope, Error, Exposure, Pack, Peer, RemoteAddr, Transport, Unpack};

/// When a send may complete.
///
/// ```
#[doc = two_engines!()]
/// let Sending::Pending(send) = alice.send(to_bob, vec![1], Mode::Synchronous) else { panic!() };
/// while alice.progress() | bob.progress() {}
/// assert!(!alice.is_sent(send));
/// let _recv = bob.recv(from_alice, Vec::new());
/// while alice.progress() | bob.progress() {}
/// assert!(alice.is_sent(send));
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    /// As soon as its buffer is free.
    Standard,
    /// As a standard send. In a burst of short ones to one peer, all but the first
    /// two may wait for the next [`Engine::progress`] or [`Engine::flush`], and then
    /// go as a batch. A send that waits is not complete.
    Batched,
    /// Not before its receive is posted.
    Synchronous,
}

/// How a send began.
#[derive(Debug)]
#[must_use]
pub enum Sending<S> {
    /// It completed at once, and here is its buffer.
    Done(S),
    /// Its result will come from [`Engine::poll_send`].
    Pending(SendId),
}

pub(super) struct Send<S> {
    /// Dropped before the buffer that it opens.
    pub(super) exposure: Option<Exposure>,
    pub(super) data: S,
    pub(super) envelope: Envelope,
    pub(super) phase: Phase,
}

#[derive(Clone, Copy)]
pub(super) enum Phase {
    /// In its link's queue, and the peer knows nothing of it.
    Queued(Mode),
    /// In one of its link's queues, with `sent` of `len` bytes gone in frames.
    Streaming {
        carrier: Stream,
        sent: usize,
        len: usize,
    },
    /// Waiting for the receiver's answer.
    Offered {
        /// Only a lack of credit kept it from going eagerly.
        starved: bool,
        /// The receiver has closed with no receive for it.
        stranded: bool,
        /// We have asked for it back, so the answer comes whatever else holds it up.
        revoked: bool,
    },
    /// Among its link's payloads, to write `len` bytes to the receiver.
    Accepted {
        recv: u32,
        len: usize,
        into: RemoteAddr,
    },
    /// The transport has the buffer.
    Writing { recv: u32 },
    /// Waiting to tell the receiver.
    Written,
}

/// Which frames the rest of a payload goes in.
#[derive(Clone, Copy)]
pub(super) enum Stream {
    Eager,
    Accepted { recv: u32 },
}

impl<T: Transport, S: Pack, D: Unpack> Engine<T, S, D> {
    /// Sends `data` to `envelope.peer`. Messages to one peer match in the order
    /// in which they were sent.
    ///
    /// ```
    #[doc = two_engines!()]
    /// assert!(matches!(alice.send(to_bob, vec![1; 8], Mode::Standard), Sending::Done(_)));
    /// assert!(matches!(alice.send(to_bob, vec![1; 9000], Mode::Standard), Sending::Pending(_)));
    /// ```
    #[inline(always)]
    pub fn send(&mut self, envelope: Envelope, mut data: S, mode: Mode) -> Sending<S> {
        let State {
            links,
            counters,
            faults,
            polls,
            ..
        } = &mut self.state;
        let link = &mut links[envelope.peer];
        let phase = if !link.blocked
            && link.may_be_eager(data.packed_len(), mode)
            && !faults.must_queue(envelope.context)
        {
            start_eager(&mut self.transport, link, counters, &envelope, &mut data)
        } else {
            Some(Phase::Queued(mode))
        };
        match phase {
            None => {
                if mode == Mode::Batched && link.burst.batches_below > 0 {
                    links.note_burst(envelope.peer, *polls);
                }
                Sending::Done(data)
            }
            Some(phase) => Sending::Pending(self.queue(Send {
                data,
                envelope,
                phase,
                exposure: None,
            })),
        }
    }

    #[cold]
    #[inline(never)]
    fn queue(&mut self, send: Send<S>) -> SendId {
        let (peer, len) = (send.envelope.peer, send.data.packed_len());
        let link = &self.state.links[peer];
        let batched = matches!(send.phase, Phase::Queued(Mode::Batched));
        let goes_now = !link.blocked || link.burst.lets_go(batched, len, link.sends.len());
        if len <= link.eager_limit && link.credit < cost(len) {
            // A caller that only sends has not seen the credit that came back.
            self.transport.poll(&mut self.state);
        }
        if self.state.sends.is_full() {
            self.state.sends.grow();
        }
        let context = send.envelope.context;
        let id = self.state.sends.start(|| send);
        match (self.state.links.check(peer)).and_then(|()| self.state.faults.check(context)) {
            Ok(()) => self.state.links.add_send(peer, id.slot()),
            Err(error) => self.state.fail_send(id.slot(), error),
        }
        if goes_now {
            self.flush_link(peer);
        }
        if let Some(observe) = &self.state.faults.observer {
            observe(peer, len);
            // The fast path would have counted it towards a burst.
            let link = &self.state.links[peer];
            if batched && !link.blocked && link.burst.batches_below > 0 {
                self.state.links.note_burst(peer, self.state.polls);
            }
        }
        SendId(id)
    }

    /// Whether [`poll_send`](Self::poll_send) has a result.
    #[inline]
    pub fn is_sent(&self, id: SendId) -> bool {
        self.state.sends.has_ended(id.0)
    }

    /// The send's buffer and result, once it has ended. That spends the ID.
    ///
    /// ```
    #[doc = two_engines!()]
    /// let Sending::Pending(send) = alice.send(to_bob, vec![1; 9000], Mode::Standard) else { panic!() };
    /// assert!(alice.poll_send(send).is_none());
    /// let _recv = bob.recv(from_alice, Vec::new());
    /// while alice.progress() | bob.progress() {}
    /// let (buffer, result) = alice.poll_send(send).unwrap();
    /// assert!(buffer.len() == 9000 && result.is_ok());
    /// ```
    #[inline]
    pub fn poll_send(&mut self, id: SendId) -> Option<(S, Result<(), Error>)> {
        self.state
            .sends
            .collect(id.0)
            .map(|(send, error)| (send.data, error.map_or(Ok(()), |error| Err(*error))))
    }

    /// Lets the send run on by itself, and drops its buffer at the end. That
    /// spends the ID.
    ///
    /// ```
    #[doc = two_engines!()]
    /// let Sending::Pending(send) = alice.send(to_bob, vec![1; 9000], Mode::Standard) else { panic!() };
    /// alice.detach_send(send);
    /// let recv = bob.recv(from_alice, Vec::new());
    /// while alice.progress() | bob.progress() {}
    /// assert!(bob.is_received(recv) && alice.is_idle());
    /// ```
    pub fn detach_send(&mut self, id: SendId) {
        self.state.sends.detach(id.0);
        self.flush();
    }

    /// Withdraws the send unless it is too late. Either way it ends as soon as
    /// the peer makes progress: with [`Error::Cancelled`], or delivered.
    ///
    /// ```
    #[doc = two_engines!()]
    /// let Sending::Pending(send) = alice.send(to_bob, vec![1; 9000], Mode::Standard) else { panic!() };
    /// alice.cancel_send(send);
    /// while alice.progress() | bob.progress() {}
    /// assert!(matches!(alice.poll_send(send), Some((_, Err(Error::Cancelled)))));
    /// ```
    pub fn cancel_send(&mut self, SendId(id): SendId) {
        if let Some(send) = self.state.sends.pending(id) {
            let peer = send.envelope.peer;
            self.state.revoke(id.slot());
            self.flush_link(peer);
        }
    }

    /// Whether a send waits only because its receiver has said that its [`budget`](super::Config::budget)
    /// is used up. It ends when the receiver takes this message, or enough others.
    pub fn lacks_budget(&self, SendId(id): SendId) -> bool {
        self.state.sends.pending(id).is_some_and(|send| {
            matches!(send.phase, Phase::Offered { starved, revoked, .. } if starved && !revoked)
                && self.state.links[send.envelope.peer].exhausted
        })
    }

    /// Calls `observer` with the peer and length of each message from now on, as its send begins. So that
    /// other engines pay nothing for it, sends then take the slow path, and none is [`Sending::Done`] at once.
    ///
    /// ```
    #[doc = two_engines!()]
    /// let (seen, sends) = std::sync::mpsc::channel();
    /// alice.observe_sends(move |peer, len| seen.send((peer, len)).unwrap());
    /// let _ = alice.send(to_bob, vec![1; 8], Mode::Standard);
    /// let _ = alice.send(to_bob, vec![1; 9000], Mode::Standard);
    /// assert!(sends.try_iter().eq([(Peer(1), 8), (Peer(1), 9000)]));
    /// ```
    pub fn observe_sends(
        &mut self,
        observer: impl Fn(Peer, usize) + std::marker::Send + Sync + 'static,
    ) {
        self.state.faults.observer = Some(Box::new(observer));
        self.state.faults.recount();
    }

    /// The envelope of a send that has not ended.
    pub fn pending_send(&self, SendId(id): SendId) -> Option<Envelope> {
        self.state.sends.pending(id).map(|send| send.envelope)
    }

    /// The envelopes of the sends that have not ended.
    ///
    /// ```
    #[doc = two_engines!()]
    /// let Sending::Pending(send) = alice.send(to_bob, vec![1; 9000], Mode::Standard) else { panic!() };
    /// assert!(alice.pending_sends().eq([(send, to_bob)]));
    /// ```
    pub fn pending_sends(&self) -> impl Iterator<Item = (SendId, Envelope)> {
        self.state
            .sends
            .all_running()
            .map(|(id, send)| (SendId(id), send.envelope))
    }
}

impl<S, D> State<S, D> {
    /// Takes a running send back, if it is not too late.
    pub(super) fn revoke(&mut self, slot: u32) {
        let envelope = self.sends[slot].envelope;
        match &mut self.sends[slot].phase {
            Phase::Queued(_) => {
                let queue = &mut self.links[envelope.peer].sends;
                let position = queue.iter().position(|&queued| queued == slot);
                queue.remove(position.expect("the send is queued"));
                self.finish_revoked(slot);
            }
            Phase::Offered { revoked, .. } => {
                *revoked = true;
                let send = slot;
                (self.links).tell(envelope.peer, Control::Revoke { envelope, send });
            }
            _ => {}
        }
    }

    pub(super) fn finish_revoked(&mut self, slot: u32) {
        let failed = self.faults.check(self.sends[slot].envelope.context).err();
        self.fail_send(slot, failed.unwrap_or(Error::Cancelled));
    }

    pub(super) fn fail_send(&mut self, slot: u32, error: Error) {
        self.sends.set_error(slot, error);
        self.finish_send(slot);
    }

    pub(super) fn finish_send(&mut self, slot: u32) {
        trace!(send = slot, error = ?self.sends.error(slot), "send ended");
        self.sends[slot].exposure = None;
        self.sends.finish(slot, &mut self.layers);
        self.advanced = true;
    }
}
