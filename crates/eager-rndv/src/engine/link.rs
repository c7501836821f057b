//! What the engine keeps for each peer.

use std::collections::VecDeque;
use std::ops::{Index, IndexMut};

use super::burst::Burst;
use crate::credit::{Account, Budget, cost};
use crate::wire::{Control, MAX_EAGER, Short};
use crate::{Error, Failure, Layer, Mode, Peer, RemoteAddr, Rendezvous, Status, Transport};

pub(super) struct Link {
    pub(super) eager_limit: usize,
    pub(super) rendezvous: Rendezvous,
    pub(super) account: Account,
    pub(super) burst: Burst,
    /// Short jobs. They go before `sends`, so that no flood holds them up.
    pub(super) chores: VecDeque<Chore>,
    /// Sends with frames to go, in order.
    pub(super) sends: VecDeque<u32>,
    /// The eager message that has begun to arrive.
    pub(super) arriving: Option<Arriving>,
    pub(super) failure: Option<Failure>,
    /// Whether the link is in the backlog. A failed one stays marked, so that
    /// this flag alone guards the fast path of a send.
    pub(super) blocked: bool,
}

impl Link {
    #[inline]
    pub(super) fn may_be_eager(&self, len: usize, mode: Mode) -> bool {
        mode != Mode::Synchronous && len <= self.eager_limit && cost(len) <= self.account.available
    }
}

pub(super) enum Chore {
    Tell(Control),
    Notify(Layer, Short),
    /// Gets the payload of the offer `send` for the matched receive `recv`.
    Fetch {
        recv: u32,
        send: u32,
        from: Option<RemoteAddr>,
    },
    /// Releases the sender, and only then completes the receive: once its
    /// caller has the result, it may not call the engine for a long time.
    FinishRecv {
        recv: u32,
        send: u32,
    },
    /// Likewise for a send whose payload has been written.
    FinishSend {
        send: u32,
        recv: u32,
    },
}

pub(super) enum Arriving {
    Matched {
        recv: u32,
    },
    /// It joins matching when it is whole; nothing from its peer can overtake it.
    Unmatched(Box<(Status, Vec<u8>)>),
}

pub(super) struct Links {
    links: Vec<Link>,
    /// The peers that may have chores or sends waiting.
    pub(super) backlog: Vec<Peer>,
    pub(super) first_failed: Option<Peer>,
}

impl Links {
    pub(super) fn new(transport: &impl Transport, peers: u32, budget: &Budget) -> Self {
        let link = |peer| Link {
            eager_limit: transport.tuning(peer).eager_limit.min(MAX_EAGER),
            rendezvous: transport.tuning(peer).rendezvous,
            burst: Burst::new(transport.batches_below(peer)),
            account: budget.open_account(),
            chores: VecDeque::new(),
            sends: VecDeque::new(),
            arriving: None,
            failure: None,
            blocked: false,
        };
        Self {
            links: (0..peers).map(Peer).map(link).collect(),
            backlog: Vec::new(),
            first_failed: None,
        }
    }

    #[inline]
    pub(super) fn any_backlog(&self) -> bool {
        !self.backlog.is_empty()
    }

    pub(super) fn add_chore(&mut self, peer: Peer, chore: Chore) {
        if self[peer].failure.is_none() {
            self.block(peer).chores.push_back(chore);
        }
    }

    pub(super) fn add_send(&mut self, peer: Peer, send: u32) {
        self.block(peer).sends.push_back(send);
    }

    /// Counts a batched send that went alone, and has the next ones queue up if it is in a burst.
    #[inline(never)]
    pub(super) fn note_burst(&mut self, peer: Peer, polls: u32) {
        if self[peer].burst.went_alone(polls) {
            self.block(peer);
        }
    }

    fn block(&mut self, peer: Peer) -> &mut Link {
        if !std::mem::replace(&mut self[peer].blocked, true) {
            self.backlog.push(peer);
        }
        &mut self[peer]
    }

    /// Gives back the credit that an eager message of `len` bytes took.
    #[inline(always)]
    pub(super) fn free(&mut self, peer: Peer, len: usize) {
        if let Some(bytes) = self[peer].account.free(len) {
            self.grant(peer, bytes);
        }
    }

    #[cold]
    pub(super) fn grant(&mut self, peer: Peer, bytes: usize) {
        self.add_chore(peer, Chore::Tell(Control::Credit { bytes }));
    }

    /// Marks `peer` as lost, and forgets what was queued for it.
    pub(super) fn fail(&mut self, peer: Peer, failure: Failure) {
        self.first_failed.get_or_insert(peer);
        let link = &mut self[peer];
        link.failure = Some(failure);
        link.blocked = true;
        link.arriving = None;
        link.chores.clear();
        link.sends.clear();
    }

    #[inline]
    pub(super) fn check(&self, peer: Peer) -> Result<(), Error> {
        match &self[peer].failure {
            None => Ok(()),
            Some(failure) => Err(Error::PeerFailed {
                peer,
                failure: failure.clone(),
            }),
        }
    }
}

impl Index<Peer> for Links {
    type Output = Link;

    #[inline]
    fn index(&self, peer: Peer) -> &Link {
        &self.links[peer.index()]
    }
}

impl IndexMut<Peer> for Links {
    #[inline]
    fn index_mut(&mut self, peer: Peer) -> &mut Link {
        &mut self.links[peer.index()]
    }
}
