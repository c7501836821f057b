//! What the engine carries for the layers above it, each of which has its own queue of events.

use std::collections::VecDeque;

use arrayvec::ArrayVec;

use super::link::ControlOp;
use super::request::Report;
use super::{Engine, RequestId};
use crate::wire::active_header;
use crate::{Error, Failure, GRAIN, Pack, Peer, Token, Transport, Unpack};

/// A user of the engine that has its own events, such as windows or collectives.
/// Peers agree on the numbers, of which there should be few.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Layer(pub u32);

impl Layer {
    /// The token for this layer's one-sided operation `number`. The number is its lower half.
    ///
    /// # Panics
    /// If the layer's own number has the top bit set.
    #[inline]
    pub const fn token(self, number: u32) -> Token {
        assert!(self.0 >> 31 == 0, "those tokens are the engine's own");
        Token((self.0 as u64) << 32 | number as u64)
    }
}

/// News for one [`Layer`], from [`Engine::poll_layer`].
#[derive(Clone, Debug)]
pub enum LayerEvent {
    /// A peer called [`Engine::send_active`].
    ActiveMessage {
        /// Who.
        from: Peer,
        /// The word that it passed.
        word: u64,
        /// The bytes that it passed.
        bytes: ArrayVec<u8, GRAIN>,
    },
    /// An operation that the layer started on the transport's
    /// [`RemoteMemory`](crate::RemoteMemory) ended.
    Completed {
        /// What [`Layer::token`] made for it.
        token: Token,
        /// As in [`Sink::completed`](crate::Sink::completed).
        result: Result<u64, Failure>,
    },
    /// A request that was passed to [`Engine::report`] ended.
    Ended {
        /// The request, whose result is ready unless it has been collected since.
        request: RequestId,
        /// What was passed with it.
        token: Token,
    },
}

#[derive(Default)]
pub(super) struct Layers(Vec<(Layer, VecDeque<LayerEvent>)>);

impl Layers {
    #[inline]
    fn queue(&mut self, layer: Layer) -> &mut VecDeque<LayerEvent> {
        let known = self.0.iter().position(|(known, _)| *known == layer);
        let position = known.unwrap_or_else(|| self.add(layer));
        &mut self.0[position].1
    }

    #[cold]
    fn add(&mut self, layer: Layer) -> usize {
        self.0.push((layer, VecDeque::new()));
        self.0.len() - 1
    }

    pub(super) fn push(&mut self, layer: Layer, event: LayerEvent) {
        self.queue(layer).push_back(event);
    }

    /// Copies `payload`, of at most [`GRAIN`] bytes, straight to its place in the queue.
    #[inline]
    pub(super) fn push_active(&mut self, layer: Layer, from: Peer, word: u64, payload: &[u8]) {
        let (queue, bytes) = (self.queue(layer), ArrayVec::new());
        queue.push_back(LayerEvent::ActiveMessage { from, word, bytes });
        if let Some(LayerEvent::ActiveMessage { bytes, .. }) = queue.back_mut() {
            bytes.try_extend_from_slice(payload).expect("it fits");
        }
    }
}

impl<T: Transport, S: Pack, D: Unpack> Engine<T, S, D> {
    /// Sends an active message: a `word` and a few `bytes` for `layer` on a peer, past matching and
    /// flow control. Those to one peer keep their order, and no later message overtakes one.
    ///
    /// ```
    /// # use eager_rndv::*;
    /// let [mut alice, mut bob]: [Engine<_>; 2] = sim::engines();
    /// alice.send_active(Peer(1), Layer(3), 7, b"ping")?;
    /// bob.progress();
    /// assert!(bob.poll_layer(Layer(4)).is_none());
    /// assert!(matches!(bob.poll_layer(Layer(3)), Some(LayerEvent::ActiveMessage { word: 7, .. })));
    /// # Ok::<(), Error>(())
    /// ```
    ///
    /// # Panics
    /// If there are more than [`GRAIN`] bytes.
    pub fn send_active(
        &mut self,
        to: Peer,
        layer: Layer,
        word: u64,
        bytes: &[u8],
    ) -> Result<(), Error> {
        let header = active_header(layer, word);
        assert!(
            bytes.len() <= GRAIN,
            "an active message has at most GRAIN bytes"
        );
        let link = &mut self.state.links[to];
        if !link.blocked && (self.transport.try_send_bytes(to, header, bytes, 0)).is_some() {
            link.frames_out += 1;
            return Ok(());
        }
        self.state.links.check(to)?;
        let op = ControlOp::Active(header, bytes.try_into().expect("it fits"));
        self.state.links.add_op(to, op);
        self.flush_link(to);
        Ok(())
    }

    /// Has `layer` get one [`LayerEvent::Ended`] with `token` when the request ends, or now if it
    /// has. That makes the layer's events a completion queue. Requests that are not passed here
    /// leave nothing in any queue. A later call replaces this one, and detaching undoes it.
    ///
    /// ```
    /// # use eager_rndv::*;
    /// let [mut alice, mut bob]: [Engine<_>; 2] = sim::engines();
    /// let envelope = |peer, tag| Envelope { peer, context: Context(0), tag: Tag(tag), word: 0 };
    /// for tag in 0..100 {
    ///     let recv = bob.recv(envelope(Peer(0), tag).into(), Vec::new());
    ///     bob.report(recv, Layer(1), Token(tag.into()));
    /// }
    /// let _ = alice.send(envelope(Peer(1), 42), vec![1], Mode::Standard);
    /// bob.progress();
    /// let Some(LayerEvent::Ended { request: RequestId::Recv(recv), token }) = bob.poll_layer(Layer(1))
    /// else { panic!() };
    /// assert_eq!((token, bob.poll_recv(recv).unwrap().0), (Token(42), vec![1]));
    /// ```
    pub fn report(&mut self, request: impl Into<RequestId>, layer: Layer, token: Token) {
        let (state, request) = (&mut self.state, request.into());
        let report = Report {
            request,
            layer,
            token,
        };
        match request {
            RequestId::Send(id) => state.sends.report(id.0, report, &mut state.layers),
            RequestId::Recv(id) => state.recvs.report(id.0, report, &mut state.layers),
        }
    }

    /// The oldest event for `layer`. Other layers' events stay where they are.
    #[inline]
    pub fn poll_layer(&mut self, layer: Layer) -> Option<LayerEvent> {
        self.state.layers.queue(layer).pop_front()
    }
}
