//! The connection protocol: a state machine with no I/O and no clock.
//!
//! Give it inputs with `handle_*`. Then, if it [`needs_time`](Connections::needs_time), call
//! [`advance`](Connections::advance), and carry out each [`poll_action`](Connections::poll_action).
//!
//! ```text
//!          ┌─► Requesting ─► Confirming ─┐
//! (free) ──┤       ▼ crossing            ├─► Open ─► Draining ─► Drained ─► Retiring ─► (free)
//!          └─► Accepted ─────────────────┘           any phase, on failure ─┘
//! ```
//!
//! A peer has at most one slot. So its next connection starts only after the last has been
//! drained, and the count of received messages in a request or acceptance is exact.

mod handshake;
mod schedule;
mod timers;

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use rustc_hash::FxHashMap;

use self::timers::Timers;
use crate::wire::{Offer, Step};
use crate::{Cause, Config, PeerId};

/// Connections in a row that may break with nothing acknowledged, as when only datagrams pass.
const MAX_FRUITLESS_BREAKS: u8 = 16;

/// The index of one of the places for a queue pair.
pub(crate) type Slot = usize;

/// What the machine needs done.
#[derive(Debug)]
pub(crate) enum Action {
    /// Send a handshake; one that makes an offer offers this slot.
    Send(PeerId, u64, Step<Slot>),
    /// Ready a queue pair and credits for the peer.
    Attach(Slot, PeerId),
    /// Connect the queue pair.
    Connect(Slot, Offer),
    /// Prove the connection with a first send, then call `handle_confirmed`.
    Confirm(Slot),
    /// Start posting.
    Open(Slot),
    /// Post the closing notice, then call `handle_drained`.
    Drain(Slot),
    /// Stop the queue pair and empty it, then call `handle_retired`.
    Retire(Slot),
    /// Report the peer, which has no slot any more.
    Fail(PeerId, Cause),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Phase {
    Requesting,
    /// Connected, and waiting for the requester's first send.
    Accepted,
    /// Connected, and waiting for the first send to be acknowledged: the acceptance may be an
    /// hour old, and its queue pair long gone.
    Confirming,
    Open,
    /// Waiting for this side's requests to be acknowledged.
    Draining {
        peer_drained: bool,
    },
    /// Waiting for the peer to say the same.
    Drained,
    Retiring,
}

/// A slot in use.
#[derive(Debug)]
struct Connection {
    peer: PeerId,
    phase: Phase,
    /// A new connection is safe from eviction until it has been used or `patience` has passed.
    /// Otherwise peers could take a slot from each other for ever, with no message sent.
    evictable: bool,
    last_used: u64,
    /// Whether the peer has been silent for one handshake interval, and for `patience`.
    late: bool,
    stalled: bool,
    /// The device had no queue pair for this slot, so it is not used again.
    refused: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum State {
    #[default]
    Idle,
    /// Waiting for a slot, under this ticket.
    Queued(Queue, u64),
    /// Pinging a silent peer, which gets no slot until it answers.
    Knocking,
    Attached(Slot),
    Failed,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Queue {
    Incoming,
    Outgoing,
}

#[derive(Debug, Default)]
struct Peer {
    state: State,
    /// The highest connection number seen or used.
    connection: u64,
    /// Its request for `connection`, while that waits for a slot.
    request: Option<Box<Offer>>,
    /// The caller was refused for want of a connection.
    wanted: bool,
    /// Work from an earlier connection is unacknowledged.
    backlog: bool,
    /// The time spent waiting for it since it was last heard. Only the intervals between
    /// handshakes that were sent count, so a caller that stops polling blames nobody.
    silence: Duration,
    /// Whether that has reached `patience`.
    stalled: bool,
    /// How its device stopped acknowledging, until it is heard from again.
    suspicion: Option<Box<Cause>>,
    /// Why it has failed. That is reported once its slot is free.
    verdict: Option<Box<Cause>>,
    fruitless_breaks: u8,
}

impl Peer {
    fn is_needed(&self) -> bool {
        self.wanted || self.backlog
    }
}

/// Which peer has which slot, and who waits for one.
#[derive(Debug)]
pub(crate) struct Connections {
    me: PeerId,
    config: Config,
    peers: FxHashMap<PeerId, Peer>,
    slots: Vec<Option<Connection>>,
    free: Vec<Slot>,
    /// The slots that the device has not refused a queue pair for.
    usable: usize,
    /// Indexed by [`Queue`].
    queues: [BTreeMap<u64, PeerId>; 2],
    /// Orders tickets and uses.
    counter: u64,
    timers: Timers,
    actions: VecDeque<Action>,
    /// Whether an input has come since the last `advance`.
    changed: bool,
    shutting_down: bool,
    pub(crate) evictions: u64,
    pub(crate) unanswered_evictions: u64,
}

impl Connections {
    pub(crate) fn new(me: PeerId, slots: usize, config: &Config) -> Self {
        Self {
            me,
            config: config.clone(),
            peers: FxHashMap::default(),
            slots: (0..slots).map(|_| None).collect(),
            free: (0..slots).rev().collect(),
            usable: slots,
            queues: Default::default(),
            counter: 0,
            timers: Timers::default(),
            actions: VecDeque::new(),
            changed: false,
            shutting_down: false,
            evictions: 0,
            unanswered_evictions: 0,
        }
    }

    #[inline]
    pub(crate) fn slot_of(&self, peer: PeerId) -> Option<Slot> {
        match self.peers.get(&peer)?.state {
            State::Attached(slot) => Some(slot),
            _ => None,
        }
    }

    #[inline]
    pub(crate) fn is_open(&self, slot: Slot) -> bool {
        matches!(&self.slots[slot], Some(connection) if connection.phase == Phase::Open)
    }

    pub(crate) fn has_failed(&self, peer: PeerId) -> bool {
        (self.peers.get(&peer)).is_some_and(|peer| peer.state == State::Failed)
    }

    pub(crate) fn is_shut_down(&self) -> bool {
        self.shutting_down && self.slots.iter().all(Option::is_none) && !self.needs_time()
    }

    #[inline]
    pub(crate) fn needs_time(&self) -> bool {
        self.changed || !self.timers.is_empty()
    }

    pub(crate) fn has_changed(&self) -> bool {
        self.changed
    }

    pub(crate) fn deadline(&self) -> Option<Duration> {
        self.timers.deadline()
    }

    /// Runs the timers that are due, and hands out slots.
    pub(crate) fn advance(&mut self, now: Duration) {
        while let Some((peer, waited)) = self.timers.pop_due(now) {
            self.changed = true;
            self.handle_timeout(peer, waited);
        }
        if self.changed {
            self.schedule();
        }
        self.timers.start_new(now);
        self.changed = false;
    }

    pub(crate) fn has_actions(&self) -> bool {
        !self.actions.is_empty()
    }

    pub(crate) fn poll_action(&mut self) -> Option<Action> {
        self.actions.pop_front()
    }

    /// The caller has something for a peer whose connection is not open.
    pub(crate) fn handle_want(&mut self, id: PeerId) {
        let peer = self.peers.entry(id).or_default();
        if !peer.is_needed() && peer.suspicion.is_none() {
            peer.silence = Duration::ZERO;
        }
        if !std::mem::replace(&mut peer.wanted, true) {
            self.reconsider(id);
        }
    }

    /// Traffic has passed. `unseen` if the peer's software cannot have noticed.
    #[inline]
    pub(crate) fn handle_use(&mut self, slot: Slot, unseen: bool) {
        self.counter += 1;
        let now = self.counter;
        let connection = self.connection(slot);
        connection.last_used = now;
        if !connection.evictable {
            let id = connection.peer;
            self.end_tenure(slot);
            if unseen {
                self.send(id, Step::Used);
            }
        }
    }

    /// The connection has carried a send, in either direction.
    #[inline]
    pub(crate) fn handle_confirmed(&mut self, slot: Slot) {
        if matches!(
            self.connection(slot).phase,
            Phase::Accepted | Phase::Confirming
        ) {
            self.open(slot);
        }
    }

    /// The peer's closing notice is in the mailbox.
    pub(crate) fn handle_notice(&mut self, slot: Slot) {
        if self.is_open(slot) {
            self.drain(slot, false);
        }
    }

    /// This side's closing notice, and so all before it, has been acknowledged.
    pub(crate) fn handle_drained(&mut self, slot: Slot) {
        let &mut Connection { peer, phase, .. } = self.connection(slot);
        match phase {
            Phase::Draining { peer_drained: true } => self.hang_up(slot),
            Phase::Draining { .. } => {
                self.peer(peer).silence = Duration::ZERO;
                self.enter(slot, Phase::Drained);
                self.ask(peer, Step::Close);
            }
            _ => {}
        }
    }

    /// The connection has failed in a way that a new one may mend. It is `expected` if the peer
    /// had given notice. Returns whether this is news.
    pub(crate) fn handle_broken(&mut self, slot: Slot, cause: Cause, expected: bool) -> bool {
        let &mut Connection {
            peer: id, phase, ..
        } = self.connection(slot);
        if phase == Phase::Retiring {
            return false;
        }
        let peer = self.peer(id);
        peer.silence = Duration::ZERO;
        peer.fruitless_breaks += 1;
        if peer.fruitless_breaks >= MAX_FRUITLESS_BREAKS {
            self.handle_failure(id, cause);
        } else if !expected && matches!(phase, Phase::Open | Phase::Draining { .. }) {
            peer.suspicion = Some(Box::new(cause));
        }
        self.hang_up(slot);
        true
    }

    /// The device has no queue pair for this slot. The pool goes on with one slot fewer.
    pub(crate) fn handle_refused(&mut self, slot: Slot, cause: Cause) {
        let id = self.connection(slot).peer;
        if self.usable <= 2 {
            return self.handle_failure(id, cause);
        }
        self.hang_up(slot);
        self.usable -= 1;
        self.connection(slot).refused = true;
    }

    /// The slot's queue pair is empty. `fruitful` if the connection got work acknowledged, or
    /// opened and had none.
    pub(crate) fn handle_retired(&mut self, slot: Slot, backlog: bool, fruitful: bool) {
        let id = self.connection(slot).peer;
        let peer = self.peer(id);
        peer.backlog = backlog;
        if fruitful {
            peer.fruitless_breaks = 0;
        }
        if self.slots[slot].take().is_some_and(|old| !old.refused) {
            self.free.push(slot);
        }
        self.peer(id).state = State::Idle;
        self.reconsider(id);
    }

    /// The peer has confirmed all the work that earlier connections left.
    pub(crate) fn handle_backlog_cleared(&mut self, id: PeerId) {
        self.peer(id).backlog = false;
        self.reconsider(id);
    }

    /// The peer is lost. Only its first failure counts.
    pub(crate) fn handle_failure(&mut self, id: PeerId, cause: Cause) {
        let peer = self.peers.entry(id).or_default();
        if peer.verdict.is_some() {
            return;
        }
        let state = peer.state;
        let told = matches!(cause, Cause::Aborted | Cause::AbortedBy(..));
        peer.verdict = Some(Box::new(cause));
        if !told {
            self.send_abort(id);
        }
        match state {
            State::Attached(slot) => self.retire(slot),
            _ => self.reconsider(id),
        }
    }

    /// From now on, connections are closed as soon as they have been used.
    pub(crate) fn handle_shutdown(&mut self) {
        if std::mem::replace(&mut self.shutting_down, true) {
            return;
        }
        self.changed = true;
        let mut ids: Vec<_> = self.peers.keys().copied().collect();
        ids.sort_unstable();
        for id in ids {
            self.peer(id).wanted = false;
            match self.slot_of(id) {
                Some(slot) => self.end_tenure(slot),
                None => self.reconsider(id),
            }
        }
    }

    fn peer(&mut self, id: PeerId) -> &mut Peer {
        self.peers.get_mut(&id).expect("peers are never removed")
    }

    #[inline]
    fn connection(&mut self, slot: Slot) -> &mut Connection {
        self.slots[slot].as_mut().expect("the slot is in use")
    }

    fn act(&mut self, action: Action) {
        self.changed = true;
        self.actions.push_back(action);
    }

    fn send(&mut self, id: PeerId, step: Step<Slot>) {
        let connection = self.peer(id).connection;
        self.act(Action::Send(id, connection, step));
    }

    fn send_abort(&mut self, id: PeerId) {
        let request = self.peer(id).verdict.as_deref().and_then(Cause::request);
        let reason = request.map(|(operation, failure)| (operation, failure.status));
        self.send(id, Step::Abort(reason));
    }

    /// Sends a handshake that is repeated until it is answered.
    fn ask(&mut self, id: PeerId, step: Step<Slot>) {
        self.send(id, step);
        self.timers.set(id, self.config.handshake_interval);
    }

    fn enter(&mut self, slot: Slot, phase: Phase) -> PeerId {
        let connection = self.connection(slot);
        (connection.phase, connection.late, connection.stalled) = (phase, false, false);
        let id = connection.peer;
        self.timers.cancel(id);
        self.changed = true;
        id
    }

    fn accept(&mut self, slot: Slot, offer: Offer) {
        let id = self.enter(slot, Phase::Accepted);
        self.act(Action::Connect(slot, offer));
        self.ask(id, Step::Accept(slot));
    }

    #[cold]
    fn open(&mut self, slot: Slot) {
        let id = self.enter(slot, Phase::Open);
        let peer = self.peer(id);
        let awaited = std::mem::take(&mut peer.wanted);
        (peer.silence, peer.stalled, peer.suspicion) = (Duration::ZERO, false, None);
        let connection = self.connection(slot);
        connection.evictable &= !awaited;
        if !connection.evictable {
            self.timers.set(id, self.config.patience);
        }
        self.act(Action::Open(slot));
    }

    #[cold]
    fn end_tenure(&mut self, slot: Slot) {
        let connection = self.connection(slot);
        connection.evictable = true;
        if let &mut Connection {
            peer,
            phase: Phase::Open,
            ..
        } = connection
        {
            self.timers.cancel(peer);
            self.changed = true;
        }
    }

    fn drain(&mut self, slot: Slot, peer_drained: bool) {
        self.enter(slot, Phase::Draining { peer_drained });
        self.act(Action::Drain(slot));
    }

    fn retire(&mut self, slot: Slot) {
        if self.connection(slot).phase != Phase::Retiring {
            self.enter(slot, Phase::Retiring);
            self.act(Action::Retire(slot));
        }
    }

    /// Retires a connection, and tells the peer.
    fn hang_up(&mut self, slot: Slot) {
        let connection = self.connection(slot);
        if connection.phase != Phase::Retiring {
            let id = connection.peer;
            self.retire(slot);
            self.send(id, Step::Gone);
        }
    }
}
