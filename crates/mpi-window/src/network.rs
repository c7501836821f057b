//! What windows need of an engine, whatever its transport and buffers.

use std::ptr::NonNull;

use eager_rndv::{
    Engine, Envelope, Error, Layer, LayerEvent, Message, Mode, Pack, Pattern, Peer, RecvId,
    RemoteMemory, SendId, Sending, Status, Transport, Unpack,
};

/// The engine's layer that windows use. Its events are theirs alone, and they touch no other's.
pub const LAYER: Layer = Layer(1);

pub(crate) const NOTHING: NonNull<[u8]> = NonNull::slice_from_raw_parts(NonNull::dangling(), 0);

/// An engine's buffer that can stand for plain memory.
pub trait Lend {
    /// A buffer of `bytes`.
    ///
    /// # Safety
    /// They must stay valid for the engine's use until the buffer is dropped.
    unsafe fn lend(bytes: NonNull<[u8]>) -> Self;
}

impl Lend for &[u8] {
    unsafe fn lend(bytes: NonNull<[u8]>) -> Self {
        // SAFETY: the caller keeps the bytes valid for as long as the reference.
        unsafe { bytes.as_ref() }
    }
}

impl Lend for &mut [u8] {
    unsafe fn lend(mut bytes: NonNull<[u8]>) -> Self {
        // SAFETY: the caller keeps the bytes valid for as long as the reference.
        unsafe { bytes.as_mut() }
    }
}

/// Any [`Engine`] whose buffers implement [`Lend`].
pub trait Network: Messages {}

impl<T: Transport, S: Pack + Lend, D: Unpack + Lend> Network for Engine<T, S, D> {}

/// The engine's methods of the same names. Those that are `unsafe` use their bytes until the
/// request has ended.
pub trait Messages {
    unsafe fn send(&mut self, envelope: Envelope, bytes: NonNull<[u8]>) -> Option<SendId>;
    unsafe fn recv(&mut self, pattern: Pattern, into: NonNull<[u8]>) -> RecvId;
    unsafe fn recv_claimed(&mut self, message: Message, into: NonNull<[u8]>) -> RecvId;
    fn claim(&mut self, pattern: Pattern) -> Option<Message>;
    /// How many messages have arrived before their receives so far.
    fn unexpected(&self) -> u64;
    /// Receives a message into nothing.
    fn discard(&mut self, message: Message);
    fn poll_send(&mut self, id: SendId) -> Option<Result<(), Error>>;
    fn poll_recv(&mut self, id: RecvId) -> Option<Result<Status, Error>>;
    fn poll_layer(&mut self) -> Option<LayerEvent>;
    fn check(&self, peer: Option<Peer>) -> Result<(), Error>;
    fn remote_memory(&mut self, peer: Peer) -> Option<&mut dyn RemoteMemory>;
    /// Whoever waits for a peer that is lost learns that from `check`.
    fn send_active(&mut self, peer: Peer, word: u64, bytes: &[u8]);
}

impl<T: Transport, S: Pack + Lend, D: Unpack + Lend> Messages for Engine<T, S, D> {
    unsafe fn send(&mut self, envelope: Envelope, bytes: NonNull<[u8]>) -> Option<SendId> {
        // SAFETY: the caller keeps the bytes until the request has ended.
        match self.send(envelope, unsafe { S::lend(bytes) }, Mode::Standard) {
            Sending::Done(_) => None,
            Sending::Pending(id) => Some(id),
        }
    }

    unsafe fn recv(&mut self, pattern: Pattern, into: NonNull<[u8]>) -> RecvId {
        // SAFETY: the caller keeps the bytes until the request has ended.
        self.recv(pattern, unsafe { D::lend(into) })
    }

    unsafe fn recv_claimed(&mut self, message: Message, into: NonNull<[u8]>) -> RecvId {
        // SAFETY: the caller keeps the bytes until the request has ended.
        self.recv_claimed(message, unsafe { D::lend(into) })
    }

    fn claim(&mut self, pattern: Pattern) -> Option<Message> {
        self.claim(pattern)
    }

    fn unexpected(&self) -> u64 {
        self.counters().unexpected
    }

    fn discard(&mut self, message: Message) {
        self.discard(message);
    }

    fn poll_send(&mut self, id: SendId) -> Option<Result<(), Error>> {
        Some(self.poll_send(id)?.1)
    }

    fn poll_recv(&mut self, id: RecvId) -> Option<Result<Status, Error>> {
        Some(self.poll_recv(id)?.1)
    }

    fn poll_layer(&mut self) -> Option<LayerEvent> {
        self.poll_layer(LAYER)
    }

    fn check(&self, peer: Option<Peer>) -> Result<(), Error> {
        self.check(peer)
    }

    fn remote_memory(&mut self, peer: Peer) -> Option<&mut dyn RemoteMemory> {
        self.transport_mut().remote_memory(peer)
    }

    fn send_active(&mut self, peer: Peer, word: u64, bytes: &[u8]) {
        let _ = self.send_active(peer, LAYER, word, bytes);
    }
}

/// A send or receive of a long payload, straight from or into its memory.
#[derive(Clone, Copy)]
pub(crate) enum Transfer {
    Send(SendId),
    Recv(RecvId),
}

impl Transfer {
    pub(crate) fn poll(self, network: &mut dyn Network) -> Option<Result<(), Error>> {
        match self {
            Self::Send(id) => network.poll_send(id),
            Self::Recv(id) => Some(network.poll_recv(id)?.map(drop)),
        }
    }
}
