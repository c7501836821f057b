//! The engine: its public face here, and one file for each part of the protocol.

mod burst;
mod direct;
mod failure;
mod inbound;
mod link;
mod outbound;
mod recv;
mod request;
mod send;
mod zero_copy;

use std::collections::VecDeque;

use arrayvec::ArrayVec;

use self::link::{Chore, Links};
use self::recv::Recv;
use self::request::Requests;
use self::send::Send;
use crate::credit::Budget;
use crate::matching::{Posted, Unexpected};
use crate::{Error, Failure, GRAIN, Pack, Peer, Token, Transport, Unpack};

pub use direct::Receiving;
pub use recv::RecvId;
pub use send::{Mode, SendId, Sending};

/// An engine's settings, which must be the same on every peer.
#[derive(Clone, Debug)]
pub struct Config {
    /// The most bytes to hold for messages whose sends have completed and whose
    /// receives are not posted, over all peers. Past it, sends stay incomplete.
    pub budget: usize,
}

impl Default for Config {
    fn default() -> Self {
        Self { budget: 64 << 20 }
    }
}

/// What an engine has done so far.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Counters {
    /// Messages sent eagerly.
    pub eager_sends: u64,
    /// Messages offered for rendezvous.
    pub rendezvous_sends: u64,
    /// Those of them that only lacked credit to go eagerly.
    pub starved_sends: u64,
    /// Messages that arrived before their receive.
    pub unexpected: u64,
    /// Bytes that this end read from or wrote to a peer's buffer directly.
    pub zero_copy_bytes: u64,
}

/// A user of control messages, above the engine.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Layer(pub u32);

/// News for the layers above the engine.
#[derive(Clone, Debug)]
pub enum Event {
    /// A peer called [`Engine::notify`].
    Notice {
        /// Who.
        from: Peer,
        /// For whom.
        layer: Layer,
        /// What it said.
        bytes: ArrayVec<u8, GRAIN>,
    },
    /// An operation that the caller started on the transport's
    /// [`RemoteMemory`](crate::RemoteMemory) ended.
    Completed {
        /// The caller's name for it.
        token: Token,
        /// As in [`Sink::completed`](crate::Sink::completed).
        result: Result<u64, Failure>,
    },
}

/// Tagged messaging among a fixed set of peers, over the transport `T`.
///
/// Start requests with [`send`](Self::send) and [`recv`](Self::recv), call
/// [`progress`](Self::progress) in a loop, and collect results with
/// [`poll_send`](Self::poll_send) and [`poll_recv`](Self::poll_recv). The engine
/// owns a request's buffer, an `S` or a `D`, and gives it back with the result.
/// When `progress` finds nothing to do the caller may sleep on the transport.
///
/// Methods panic on a peer beyond those given to [`new`](Self::new), and on the
/// ID of a request whose result was collected.
pub struct Engine<T, S = Vec<u8>, D = Vec<u8>> {
    // Dropped first, so that the network has let go of the buffers.
    transport: T,
    state: State<S, D>,
}

/// All but the transport, so that it can be the sink of the transport's poll.
struct State<S, D> {
    links: Links,
    sends: Requests<Send<S>>,
    recvs: Requests<Recv<D>>,
    posted: Posted,
    unexpected: Unexpected,
    budget: Budget,
    events: VecDeque<Event>,
    counters: Counters,
    zero_copy: bool,
    /// Changes whenever the caller polls, which ends its burst of sends.
    polls: u32,
    /// Set by whatever may have brought a request closer to its end.
    advanced: bool,
}

impl<T: Transport, S: Pack, D: Unpack> Engine<T, S, D> {
    /// An engine that talks to peers `0..peers`. It copies every payload through
    /// frames until [`allow_zero_copy`](Self::allow_zero_copy).
    pub fn new(transport: T, peers: u32, config: Config) -> Self {
        let budget = Budget::new(config.budget, peers as usize);
        let state = State {
            links: Links::new(&transport, peers, &budget),
            sends: Requests::default(),
            recvs: Requests::default(),
            posted: Posted::default(),
            unexpected: Unexpected::default(),
            budget,
            events: VecDeque::new(),
            counters: Counters::default(),
            zero_copy: false,
            polls: 0,
            advanced: false,
        };
        Self { transport, state }
    }

    /// Lets peers read and write contiguous buffers directly, where the
    /// transport asks for that.
    ///
    /// # Safety
    /// The transport and the peers must keep to their contracts and the protocol,
    /// and what buffers return from `contiguous` must be valid while they live.
    /// An engine that holds borrowed buffers must be dropped, not leaked. The caller must
    /// not replace the transport, or give it a [`Token`](crate::Token) with the top bit set.
    pub unsafe fn allow_zero_copy(&mut self) {
        self.state.zero_copy = true;
    }

    /// Takes in what has arrived and sends what was waiting. Returns whether
    /// anything happened.
    #[inline]
    pub fn progress(&mut self) -> bool {
        self.transport.poll(&mut self.state);
        self.state.polls = self.state.polls.wrapping_add(1);
        self.flush();
        std::mem::take(&mut self.state.advanced)
    }

    /// Sends what was waiting, as far as the transport has room.
    #[inline(always)]
    pub fn flush(&mut self) {
        if self.state.links.any_backlog() {
            self.flush_all();
        }
    }

    /// Sends a few `bytes` to `layer` on a peer, past matching and flow control.
    /// Notices to one peer keep their order, and no later message overtakes one.
    ///
    /// # Panics
    /// If there are more than [`GRAIN`] bytes.
    pub fn notify(&mut self, to: Peer, layer: Layer, bytes: &[u8]) -> Result<(), Error> {
        assert!(bytes.len() <= GRAIN, "a notice has at most GRAIN bytes");
        let header = crate::wire::notice_header(layer);
        if !self.state.links[to].blocked
            && self
                .transport
                .try_send_bytes(to, header, bytes, 0)
                .is_some()
        {
            return Ok(());
        }
        let bytes = bytes.try_into().expect("it fits");
        self.state.links.check(to)?;
        self.state.links.add_chore(to, Chore::Notify(layer, bytes));
        self.flush_link(to);
        Ok(())
    }

    /// The oldest event that [`progress`](Self::progress) has found.
    pub fn poll_event(&mut self) -> Option<Event> {
        self.state.events.pop_front()
    }

    /// Whether nothing waits to be handed to the transport.
    pub fn is_flushed(&self) -> bool {
        !self.state.links.any_backlog()
    }

    /// Fails if `peer` is lost; for `None`, if any peer is.
    pub fn check(&self, peer: Option<Peer>) -> Result<(), Error> {
        let links = &self.state.links;
        peer.or(links.first_failed)
            .map_or(Ok(()), |peer| links.check(peer))
    }

    /// Gives `peer` up for lost on the caller's own evidence, such as a launcher's
    /// word that it has died. With zero copy it must no longer touch our memory.
    pub fn fail(&mut self, peer: Peer, failure: Failure) {
        self.state.fail_peer(peer, failure);
    }

    /// What the engine has done so far.
    pub fn counters(&self) -> Counters {
        self.state.counters
    }

    /// The transport.
    pub fn transport(&self) -> &T {
        &self.transport
    }

    /// The transport, to sleep on, close, or use one-sidedly. Sending and
    /// polling are the engine's business.
    pub fn transport_mut(&mut self) -> &mut T {
        &mut self.transport
    }
}
