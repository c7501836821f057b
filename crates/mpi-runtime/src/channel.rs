//! The joint between `collectives` and `eager-rndv`.

use std::ptr::NonNull;

use collectives::{Arrival, Landing, Network, Stray};
use eager_rndv::{
    Context, Envelope, Mode, Pattern, Peer, Receiving, RecvId, SendId, Sending, Status, Tag,
};

use super::Engine;
use super::buffer::{Brief, Place, Source};
use super::comm::is_ad_hoc;
use super::request::engine_error;
use crate::{Error, Group, Rank, Result};

/// One communicator's collective traffic. The tag is the sequence number, and
/// the signature rides in the word that takes no part in matching.
pub(crate) struct Channel<'a> {
    pub(crate) engine: &'a mut Engine,
    pub(crate) posted: &'a mut bool,
    pub(crate) members: &'a Group,
    pub(crate) context: Context,
    pub(crate) me: u32,
    pub(crate) bootstrap: &'a std::sync::Mutex<Box<dyn crate::Bootstrap>>,
    /// Says whether to go on spinning for a message, which serves no other collective.
    pub(crate) spin: Option<&'a mut dyn FnMut() -> bool>,
}

fn envelope(status: Status) -> collectives::Envelope {
    collectives::Envelope {
        len: status.len,
        signature: status.envelope.word,
    }
}

impl Channel<'_> {
    #[inline(always)]
    fn peer(&self, rank: Rank) -> Peer {
        Peer(
            self.members
                .process(rank.0)
                .expect("schedules name only members"),
        )
    }

    #[inline(always)]
    fn expect(&mut self, from: Rank, sequence: u32) -> Pattern {
        *self.posted = true;
        Pattern {
            peer: Some(self.peer(from)),
            context: self.context,
            tag: Some(Tag(sequence)),
        }
    }

    /// Waits for a cancelled request to let go of its buffer, which may need the
    /// peer to enter any MPI call. Only failed collectives come here.
    fn settle(&mut self, mut ended: impl FnMut(&mut Engine) -> bool) {
        *self.posted = true;
        while !ended(self.engine) {
            if crate::lock(self.bootstrap).poll_barrier().is_err() {
                crate::worker::unwind();
            } else if !self.engine.progress() {
                std::thread::sleep(std::time::Duration::from_micros(100));
            }
        }
    }
}

impl Network for Channel<'_> {
    type Send = SendId;
    type Receive = RecvId;
    type Error = Error;

    #[inline(always)]
    unsafe fn send(
        &mut self,
        to: Rank,
        sequence: u32,
        word: u64,
        data: NonNull<[u8]>,
    ) -> Result<Option<SendId>> {
        let envelope = Envelope {
            peer: self.peer(to),
            context: self.context,
            tag: Tag(sequence),
            word,
        };
        *self.posted = true;
        // SAFETY: the caller's promise is the one that `Source` needs.
        Ok(
            match self
                .engine
                .send(envelope, unsafe { Source::new(data) }, Mode::Standard)
            {
                Sending::Done(_) => None,
                Sending::Pending(id) => Some(id),
            },
        )
    }

    #[inline(always)]
    unsafe fn receive(&mut self, from: Rank, sequence: u32, landing: Landing) -> Result<RecvId> {
        let pattern = self.expect(from, sequence);
        // SAFETY: the caller's promise is the one that `Place` needs.
        Ok(self.engine.recv(pattern, unsafe { Place::new(landing) }))
    }

    #[inline(always)]
    unsafe fn receive_alone(
        &mut self,
        from: Rank,
        sequence: u32,
        landing: Landing,
    ) -> Result<Arrival<RecvId>> {
        if self.spin.is_none() {
            // SAFETY: the caller's promise.
            return unsafe { self.receive(from, sequence, landing) }.map(Arrival::Posted);
        }
        let pattern = self.expect(from, sequence);
        let spin = self.spin.as_mut().expect("it was there");
        // SAFETY: the caller's promise.
        let place = unsafe { Brief::new(landing) };
        Ok(match self.engine.recv_polling(pattern, place, spin) {
            Receiving::Done(_, status) => Arrival::Landed(envelope(status)),
            Receiving::Pending(id) => Arrival::Posted(id),
        })
    }

    #[inline]
    fn test_send(&mut self, send: SendId) -> Result<bool> {
        let result = self
            .engine
            .poll_send(send)
            .map(|(_, result)| result)
            .transpose();
        result
            .map(|ended| ended.is_some())
            .map_err(|error| engine_error(self.me, error))
    }

    #[inline(always)]
    fn test_receive(&mut self, receive: RecvId) -> Result<Option<collectives::Envelope>> {
        match self.engine.poll_recv(receive) {
            None => Ok(None),
            Some((_, Ok(status) | Err(eager_rndv::Error::Truncated { status, .. }))) => {
                Ok(Some(envelope(status)))
            }
            Some((_, Err(error))) => Err(engine_error(self.me, error)),
        }
    }

    fn abandon_send(&mut self, send: SendId) {
        self.engine.cancel_send(send);
        self.settle(|engine| engine.poll_send(send).is_some());
    }

    fn abandon_receive(&mut self, receive: RecvId) {
        self.engine.cancel_recv(receive);
        self.settle(|engine| engine.poll_recv(receive).is_some());
    }

    fn peek(&mut self, from: Option<Rank>, sequence: Option<u32>) -> Option<Stray> {
        // Successive groups reuse an ad hoc context, so an early message there is no stray.
        if is_ad_hoc(self.context) {
            return None;
        }
        let peer = from.map(|rank| self.peer(rank));
        let status = self.engine.probe(Pattern {
            peer,
            context: self.context,
            tag: sequence.map(Tag),
        })?;
        let from = Rank(self.members.rank_of(status.envelope.peer.0)?);
        Some(Stray {
            from,
            sequence: status.envelope.tag.0,
            envelope: envelope(status),
        })
    }
}
