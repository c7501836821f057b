//! The engine: its public face here, and one file for each part of the protocol.

mod burst;
mod close;
mod direct;
mod failure;
mod flow;
mod inbound;
mod layers;
mod link;
mod loans;
mod outbound;
mod peers;
mod recv;
mod request;
mod send;
mod staging;
mod turns;
mod withdraw;
mod zero_copy;

use std::num::Wrapping;

use slab::Slab;

use self::failure::Faults;
use self::flow::FlowControl;
use self::layers::Layers;
use self::link::{Link, Links};
use self::recv::{Recv, Step};
use self::request::Requests;
use self::send::{Phase, Send};
use self::staging::Staged;
use crate::credit::Budget;
use crate::matching::{Posted, Unexpected};
use crate::{Flow, Pack, Peer, Transport, Unpack};

pub use direct::Receiving;
pub use layers::{Layer, LayerEvent};
pub use request::{RecvId, RequestId, SendId};
pub use send::{Mode, Sending};

/// The most polls in one [`Engine::drain`], so that no flood keeps its caller for ever.
const DRAIN_POLLS: usize = 256;

/// The most turns of long payloads in one, so that they keep its caller from no short message.
const DRAIN_TURNS: u32 = 8;

const NOBODY: Peer = Peer(u32::MAX);

/// An engine's settings, which must be the same on every peer.
#[derive(Clone, Debug)]
pub struct Config {
    /// The most bytes to hold for messages whose sends have completed and whose
    /// receives are not posted, over all peers. Each counts as its length plus 160.
    /// Sends stay incomplete for want of room only once half of it or more is in use.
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
    /// Frames that went by way of a queue: offers, answers, credit, long payloads and bursts.
    pub queued_frames: u64,
}

/// Tagged messaging among peers, over the transport `T`.
///
/// Start requests with [`send`](Self::send) and [`recv`](Self::recv), call
/// [`progress`](Self::progress) in a loop, and collect results with
/// [`poll_send`](Self::poll_send) and [`poll_recv`](Self::poll_recv). The engine
/// owns a request's buffer, an `S` or a `D`, and gives it back with the result.
/// When `progress` finds nothing to do the caller may sleep on the transport.
///
/// A spent ID names nothing: it has no result, and cancelling or detaching it does nothing.
/// Methods panic on a peer beyond all that were given to [`new`](Self::new) or
/// [`add_peer`](Self::add_peer), and so does a frame from one.
///
/// ```
/// use eager_rndv::{Context, Engine, Envelope, Mode, Peer, Sending, Tag, sim};
///
/// let [mut alice, mut bob]: [Engine<_>; 2] = sim::engines();
/// let envelope = |peer| Envelope { peer, context: Context(0), tag: Tag(7), word: 0 };
///
/// // A long message stays with its sender until a receive matches it.
/// let Sending::Pending(send) = alice.send(envelope(Peer(1)), vec![1; 100_000], Mode::Standard)
/// else { panic!() };
/// let recv = bob.recv(envelope(Peer(0)).into(), Vec::new());
/// while alice.progress() | bob.progress() {}
///
/// let (sent, received) = (alice.poll_send(send).unwrap(), bob.poll_recv(recv).unwrap());
/// assert!(sent.1.is_ok() && received.1.is_ok() && sent.0 == received.0);
/// ```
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
    staging: Slab<Staged>,
    flow: FlowControl,
    faults: Faults,
    layers: Layers,
    /// How many messages have come into matching.
    arrivals: u64,
    closed: bool,
    /// What to tell the transport when the caller is likely to have something to do.
    pause: Flow,
    counters: Counters,
    zero_copy: bool,
    /// Whether a stand-in polls for the caller.
    is_absent: bool,
    /// Changes whenever the caller polls, which ends its burst of sends.
    polls: u32,
    /// How many whole turns of long payloads have gone or come.
    turns: Wrapping<u32>,
    /// Set by whatever may have brought a request closer to its end.
    advanced: bool,
    /// The sender of the latest frame, or else `NOBODY`. An `Option` would take a second store.
    last_heard: Peer,
}

impl<T: Transport, S: Pack, D: Unpack> Engine<T, S, D> {
    /// An engine that talks to peers `0..peers`, each of which is made with the same number.
    /// It copies every payload through frames until [`allow_zero_copy`](Self::allow_zero_copy).
    ///
    /// ```
    /// # use eager_rndv::*;
    /// let transport = sim::network(2, sim::Config::default()).remove(0);
    /// let engine: Engine<_> = Engine::new(transport, 2, Config { budget: 1 << 20 });
    /// assert!(engine.is_idle());
    /// ```
    pub fn new(transport: T, peers: u32, config: Config) -> Self {
        let budget = Budget::new(config.budget, peers as usize);
        let link = |peer| Link::new(&transport, Peer(peer), budget.first_window(), 0);
        let state = State {
            links: Links {
                table: (0..peers).map(link).collect(),
                backlog: Vec::new(),
            },
            sends: Requests::default(),
            recvs: Requests::default(),
            posted: Posted::default(),
            unexpected: Unexpected::default(),
            staging: Slab::new(),
            flow: FlowControl::new(budget),
            faults: Faults::default(),
            layers: Layers::default(),
            arrivals: 0,
            closed: false,
            pause: Flow::Pause,
            counters: Counters::default(),
            zero_copy: false,
            is_absent: false,
            polls: 0,
            turns: Wrapping(0),
            advanced: false,
            last_heard: NOBODY,
        };
        Self { transport, state }
    }

    /// Lets peers read and write contiguous buffers directly, where the
    /// transport asks for that.
    ///
    /// ```
    /// # use eager_rndv::*;
    /// let tuning = Tuning { eager_limit: 1024, rendezvous: Rendezvous::Read };
    /// let mut ends = sim::network(2, sim::Config { tuning, ..Default::default() }).into_iter();
    /// let [mut alice, mut bob] = [(); 2].map(|()| {
    ///     let mut engine: Engine<_> = Engine::new(ends.next().unwrap(), 2, Config::default());
    ///     // SAFETY: the simulator and both engines keep their contracts, and the buffers are owned.
    ///     unsafe { engine.allow_zero_copy() };
    ///     engine
    /// });
    /// let envelope = |peer| Envelope { peer, context: Context(0), tag: Tag(7), word: 0 };
    /// let _ = alice.send(envelope(Peer(1)), vec![1; 9000], Mode::Standard);
    /// let recv = bob.recv(envelope(Peer(0)).into(), Vec::new());
    /// while !bob.is_received(recv) {
    ///     alice.progress();
    ///     bob.progress();
    /// }
    /// assert_eq!(bob.counters().zero_copy_bytes, 9000);
    /// ```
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
    /// anything happened. It stops early, leaving the rest with the transport, after an active
    /// message or the last posted receive: the caller is likely to answer, or to post the next.
    ///
    /// ```
    #[doc = two_engines!()]
    /// let _ = alice.send(to_bob, b"hi".to_vec(), Mode::Standard);
    /// assert!(bob.progress());
    /// assert!(!bob.progress());
    /// ```
    #[inline]
    pub fn progress(&mut self) -> bool {
        self.transport.poll(&mut self.state);
        self.state.polls = self.state.polls.wrapping_add(1);
        self.flush();
        std::mem::take(&mut self.state.advanced)
    }

    /// As [`progress`](Self::progress), but it does not stop early, and goes on until nothing
    /// more happens. For a caller that seldom polls. It still returns under an endless flood,
    /// and after a few megabytes of long messages.
    ///
    /// ```
    #[doc = two_engines!()]
    /// for _ in 0..10 {
    ///     let _ = alice.send(to_bob, vec![1], Mode::Standard);
    /// }
    /// bob.drain();
    /// assert_eq!(bob.unexpected(Context(0)).count(), 10);
    /// ```
    pub fn drain(&mut self) -> bool {
        self.state.pause = Flow::Continue;
        let start = self.state.turns;
        let polls = (0..DRAIN_POLLS)
            .take_while(|_| (self.state.turns - start).0 < DRAIN_TURNS && self.progress())
            .count();
        self.state.pause = Flow::Pause;
        polls > 0
    }

    /// Sends what was waiting, as far as the transport has room, and a part of the long payloads.
    ///
    /// ```
    #[doc = two_engines!()]
    /// for _ in 0..10 {
    ///     let _ = alice.send(to_bob, vec![1], Mode::Batched);
    /// }
    /// alice.flush();
    /// assert!(alice.is_flushed());
    /// ```
    #[inline(always)]
    pub fn flush(&mut self) {
        if self.state.links.any_backlog() {
            self.flush_all();
        }
    }

    /// Whether nothing waits to be handed to the transport, or in it for a poll to send it.
    #[inline]
    pub fn is_flushed(&self) -> bool {
        !self.state.links.any_backlog() && self.transport.is_flushed()
    }

    /// Whether no send or receive is running, and all is flushed. It visits every request.
    pub fn is_idle(&self) -> bool {
        self.is_flushed()
            && self.state.sends.all_running().next().is_none()
            && self.state.recvs.all_running().next().is_none()
    }

    /// How many frames have gone to `peer` and come from it, wrapping. Where each of two engines
    /// has received what the other has sent, nothing is in flight between them. `None` while this
    /// end has work for `peer` that needs no further frame from it. One-sided operations that the
    /// caller started on the transport do not count.
    pub fn traffic(&self, peer: Peer) -> Option<(u32, u32)> {
        let State { sends, recvs, .. } = &self.state;
        let link = &self.state.links[peer];
        let busy = link.blocked && link.failure.is_none()
            || (sends.all_running()).any(|(_, send)| {
                send.envelope.peer == peer && matches!(send.phase, Phase::Writing { .. })
            })
            || (recvs.all_running())
                .any(|(_, recv)| recv.step == Step::Reading && recv.status.envelope.peer == peer);
        (!busy).then_some((link.frames_out.0, link.frames_in.0))
    }

    /// The peer that [`progress`](Self::progress) last heard from, if it has heard from any since this
    /// was last asked. That is the peer which a wait was for.
    ///
    /// ```
    #[doc = two_engines!()]
    /// let _ = alice.send(to_bob, b"hi".to_vec(), Mode::Standard);
    /// bob.progress();
    /// assert_eq!([bob.take_last_heard(), bob.take_last_heard()], [Some(Peer(0)), None]);
    /// ```
    pub fn take_last_heard(&mut self) -> Option<Peer> {
        Some(std::mem::replace(&mut self.state.last_heard, NOBODY)).filter(|&peer| peer != NOBODY)
    }

    /// What the engine has done so far.
    ///
    /// ```
    #[doc = two_engines!()]
    /// let _ = alice.send(to_bob, b"hi".to_vec(), Mode::Standard);
    /// bob.progress();
    /// assert_eq!((alice.counters().eager_sends, bob.counters().unexpected), (1, 1));
    /// ```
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
