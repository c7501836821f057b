//! Collectives over an [`eager_rndv::Engine`], with no copy. It needs the feature `eager-rndv`.

use std::ptr::NonNull;

use eager_rndv::{
    Context, Engine, Mode, Pack, Pattern, Peer, Receiving, RecvId, RequestId, SendId, Sending,
    Status, Tag, Transport, Unpack,
};

use crate::{Arrival, Envelope, Landing, Network, Rank, Stray};

const _: () = assert!(eager_rndv::GRAIN.is_multiple_of(Landing::PIECE_ALIGNMENT));

/// Where the ranks of one group are on an engine. `(Context, Vec<Peer>)` is one.
pub trait Addresses {
    /// What the engine's errors become.
    type Error;

    /// The context that the group's collectives have to themselves.
    fn context(&self) -> Context;

    /// The peer of a member.
    fn peer(&self, rank: Rank) -> Peer;

    /// The rank of a peer, if it is a member.
    fn rank(&self, peer: Peer) -> Option<Rank>;

    /// Converts an error.
    fn error(&self, error: eager_rndv::Error) -> Self::Error;

    /// The error of a request that needs a `peer` which has [closed](Engine::close).
    fn closed(&self, peer: Peer) -> Self::Error {
        let failure = std::sync::Arc::new(std::io::Error::other("it has closed"));
        self.error(eager_rndv::Error::PeerFailed { peer, failure })
    }

    /// Whether later groups use the same context. Then an unmatched message may be theirs, so a
    /// failure is neither looked for nor told.
    fn is_reused(&self) -> bool {
        false
    }
}

impl Addresses for (Context, Vec<Peer>) {
    type Error = eager_rndv::Error;

    fn context(&self) -> Context {
        self.0
    }

    fn peer(&self, rank: Rank) -> Peer {
        self.1[rank.index()]
    }

    fn rank(&self, peer: Peer) -> Option<Rank> {
        let position = self.1.iter().position(|&member| member == peer)?;
        Some(Rank(position as u32))
    }

    fn error(&self, error: eager_rndv::Error) -> Self::Error {
        error
    }
}

/// The bytes that a collective sends. They are lent until the send ends.
pub struct Outgoing(NonNull<[u8]>);

/// The place for the bytes that a collective receives. It is lent until the receive ends.
pub struct Incoming(Landing);

impl From<Outgoing> for NonNull<[u8]> {
    #[inline]
    fn from(outgoing: Outgoing) -> Self {
        outgoing.0
    }
}

impl From<Incoming> for Landing {
    #[inline]
    fn from(incoming: Incoming) -> Self {
        incoming.0
    }
}

impl Outgoing {
    #[inline]
    fn bytes(&self) -> &[u8] {
        // SAFETY: the caller of `Network::send` keeps them readable until the send ends.
        unsafe { self.0.as_ref() }
    }
}

impl Pack for Outgoing {
    #[inline]
    fn packed_len(&self) -> usize {
        self.0.len()
    }

    #[inline]
    fn pack(&mut self, offset: usize, into: &mut [u8]) {
        self.bytes().pack(offset, into);
    }

    #[inline]
    fn contiguous(&self) -> Option<&[u8]> {
        Some(self.bytes())
    }
}

impl Unpack for Incoming {
    #[inline]
    fn accept(&mut self, len: usize) -> usize {
        len.min(self.0.capacity())
    }

    #[inline(always)]
    fn unpack(&mut self, offset: usize, from: &[u8]) {
        // SAFETY: the receive has not ended, `from` is the transport's, and offsets are whole grains.
        unsafe { self.0.deliver(offset, from) }
    }

    fn contiguous(&mut self) -> Option<NonNull<[u8]>> {
        self.0.as_plain()
    }
}

/// One group's [`Network`]. The sequence number is the tag, and the signature is the word that takes
/// no part in matching.
///
/// The engine's buffers are [`Outgoing`] and [`Incoming`], or types made from them that give them to
/// nobody but the engine. An abandoned request may need its peer's answer, so after an error wait
/// for [`Execution::has_let_go`](crate::Execution::has_let_go); a
/// [`Scheduler`](crate::Scheduler) does that itself.
pub struct Channel<'a, T, S, D, A> {
    engine: &'a mut Engine<T, S, D>,
    addresses: &'a A,
    posted: Option<&'a mut bool>,
    spin: Option<&'a mut dyn FnMut() -> bool>,
}

impl<'a, T, S, D, A: Addresses> Channel<'a, T, S, D, A> {
    /// The network of the group at `addresses`.
    #[inline]
    pub fn new(engine: &'a mut Engine<T, S, D>, addresses: &'a A) -> Self {
        Self {
            engine,
            addresses,
            posted: None,
            spin: None,
        }
    }

    /// Sets `posted` whenever it gives the engine work, for a caller with a sleeping thread to wake.
    #[inline]
    #[must_use]
    pub fn noting(self, posted: &'a mut bool) -> Self {
        Self {
            posted: Some(posted),
            ..self
        }
    }

    /// Polls for a round's only message for as long as `spin` says, which saves a request.
    #[inline]
    #[must_use]
    pub fn spinning(self, spin: Option<&'a mut dyn FnMut() -> bool>) -> Self {
        Self { spin, ..self }
    }

    #[inline]
    fn post(&mut self) -> &mut Engine<T, S, D> {
        if let Some(posted) = &mut self.posted {
            **posted = true;
        }
        self.engine
    }

    #[inline]
    fn pattern(&self, from: Option<Rank>, sequence: Option<u32>) -> Pattern {
        Pattern {
            peer: from.map(|rank| self.addresses.peer(rank)),
            context: self.addresses.context(),
            tag: sequence.map(Tag),
        }
    }

    fn stray(&self, status: Status) -> Option<Stray> {
        Some(Stray {
            from: self.addresses.rank(status.envelope.peer)?,
            sequence: status.envelope.tag.0,
            envelope: envelope(status),
        })
    }
}

impl<T: Transport, S: Pack, D: Unpack, A: Addresses> Channel<'_, T, S, D, A> {
    fn watch(&mut self, request: RequestId, rank: Rank) -> Result<(), A::Error> {
        let peer = self.addresses.peer(rank);
        self.post().watch(peer);
        match self.engine.is_stranded(request) {
            true => Err(self.addresses.closed(peer)),
            false => Ok(()),
        }
    }
}

#[inline]
fn envelope(status: Status) -> Envelope {
    Envelope {
        len: status.len,
        signature: status.envelope.word,
    }
}

impl<T, S, D, A> Network for Channel<'_, T, S, D, A>
where
    T: Transport,
    S: Pack + From<Outgoing>,
    D: Unpack + From<Incoming>,
    A: Addresses,
{
    type Send = SendId;
    type Receive = RecvId;
    type Error = A::Error;

    #[inline(always)]
    unsafe fn send(
        &mut self,
        to: Rank,
        sequence: u32,
        word: u64,
        data: NonNull<[u8]>,
    ) -> Result<Option<SendId>, A::Error> {
        let (peer, context) = (self.addresses.peer(to), self.addresses.context());
        let envelope = eager_rndv::Envelope {
            peer,
            context,
            tag: Tag(sequence),
            word,
        };
        Ok(
            match self
                .post()
                .send(envelope, Outgoing(data).into(), Mode::Standard)
            {
                Sending::Done(_) => None,
                Sending::Pending(id) => Some(id),
            },
        )
    }

    // Out of line, or every collective would first compute the addresses of the matching tables.
    #[inline(never)]
    unsafe fn receive(
        &mut self,
        from: Rank,
        sequence: u32,
        landing: Landing,
    ) -> Result<RecvId, A::Error> {
        let pattern = self.pattern(Some(from), Some(sequence));
        Ok(self.post().recv(pattern, Incoming(landing).into()))
    }

    #[inline(always)]
    unsafe fn receive_alone(
        &mut self,
        from: Rank,
        sequence: u32,
        landing: Landing,
    ) -> Result<Arrival<RecvId>, A::Error> {
        let (pattern, place) = (self.pattern(Some(from), Some(sequence)), Incoming(landing));
        self.post();
        let Some(spin) = &mut self.spin else {
            // SAFETY: both functions ask the same of `landing`.
            return unsafe { self.receive(from, sequence, landing) }.map(Arrival::Posted);
        };
        Ok(match self.engine.recv_polling(pattern, place, spin) {
            Receiving::Done(_, status) => Arrival::Landed(envelope(status)),
            Receiving::Pending(id) => Arrival::Posted(id),
        })
    }

    #[inline]
    fn test_send(&mut self, send: SendId) -> Result<bool, A::Error> {
        match self.engine.poll_send(send) {
            Some((_, Err(error))) => Err(self.addresses.error(error)),
            ended => Ok(ended.is_some()),
        }
    }

    #[inline]
    fn test_receive(&mut self, receive: RecvId) -> Result<Option<Envelope>, A::Error> {
        match self.engine.poll_recv(receive) {
            None => Ok(None),
            Some((_, Ok(status) | Err(eager_rndv::Error::Truncated { status, .. }))) => {
                Ok(Some(envelope(status)))
            }
            Some((_, Err(error))) => Err(self.addresses.error(error)),
        }
    }

    fn abandon_send(&mut self, send: SendId) {
        self.post().cancel_send(send);
    }

    fn abandon_receive(&mut self, receive: RecvId) {
        self.post().cancel_recv(receive);
    }

    fn has_released_send(&mut self, send: SendId) -> bool {
        self.engine.poll_send(send).is_some()
    }

    fn has_released_receive(&mut self, receive: RecvId) -> bool {
        self.engine.poll_recv(receive).is_some()
    }

    fn signal(&mut self, to: Rank, sequence: u32, signature: u64) {
        if !self.addresses.is_reused()
            // SAFETY: no bytes are lent.
            && let Ok(Some(send)) = unsafe { self.send(to, sequence, signature, NonNull::from(&[][..])) }
        {
            self.engine.detach_send(send);
        }
    }

    fn discard(&mut self, from: Rank, sequence: u32) {
        if let Some(message) = self.engine.claim(self.pattern(Some(from), Some(sequence))) {
            self.post().discard(message);
        }
    }

    fn watch_send(&mut self, send: SendId, to: Rank) -> Result<(), A::Error> {
        self.watch(send.into(), to)
    }

    fn watch_receive(&mut self, receive: RecvId, from: Rank) -> Result<(), A::Error> {
        self.watch(receive.into(), from)
    }

    fn peek(&mut self, from: Option<Rank>, sequence: Option<u32>) -> Option<Stray> {
        let status = self.engine.probe(self.pattern(from, sequence))?;
        self.stray(status).filter(|_| !self.addresses.is_reused())
    }

    fn unmatched(&mut self, _ranks: u32, sequence: Option<u32>) -> Vec<Stray> {
        if self.peek(None, sequence).is_none() {
            return Vec::new();
        }
        let all = self.engine.unexpected(self.addresses.context());
        let wanted = all.filter(|status| sequence.is_none_or(|own| own == status.envelope.tag.0));
        wanted.filter_map(|status| self.stray(status)).collect()
    }
}
