//! The protocol of flow control, over the arithmetic in [`credit`](crate::credit).
//!
//! A sender without credit offers its short message as *starved*. If no receive is posted, the
//! receiver pulls the payload into its own memory as soon as the budget has room, which completes
//! the send. The offer keeps the message's place in the order all the while.

use std::collections::{BTreeSet, VecDeque};
use std::num::Wrapping;

use tracing::debug;

use super::State;
use crate::Peer;
use crate::credit::Budget;
use crate::matching::Node;
use crate::wire::Control;

/// How many widened windows to look at each time that one more is wanted.
const SWEEP: usize = 8;

pub(super) struct FlowControl {
    pub(super) budget: Budget,
    /// The starved offers that wait for room, shortest first.
    pub(super) waiting: BTreeSet<(u32, Node)>,
    /// The peers whose windows were widened, each with its count of frames at the last look.
    pub(super) widened: VecDeque<(Peer, Wrapping<u32>)>,
}

impl FlowControl {
    pub(super) fn new(budget: Budget) -> Self {
        Self {
            budget,
            waiting: BTreeSet::new(),
            widened: VecDeque::new(),
        }
    }
}

impl<S, D> State<S, D> {
    /// Gives back the credit that an eager message of `len` bytes took.
    #[inline(always)]
    pub(super) fn free(&mut self, peer: Peer, len: usize) {
        if self.links[peer].account.free(len) {
            self.settle(peer);
        }
    }

    /// As [`free`](Self::free), for a message that was held.
    #[inline]
    pub(super) fn release(&mut self, peer: Peer, len: usize) {
        self.links[peer].account.unhold(len);
        self.free(peer, len);
    }

    #[cold]
    pub(super) fn settle(&mut self, peer: Peer) {
        let wanted = !self.flow.waiting.is_empty();
        let bytes = self
            .flow
            .budget
            .settle(&mut self.links[peer].account, wanted);
        self.grant(peer, bytes);
        self.pull_waiting();
    }

    /// Helps a peer whose offer of `len` bytes was starved, and is `queued` unless it has matched.
    pub(super) fn handle_starved(&mut self, peer: Peer, len: usize, queued: Option<Node>) {
        match queued {
            Some(node) if !self.pull(node) => self.wait_for_room(peer, len, node),
            _ if self.links[peer].account.is_waiting() => {}
            _ => {
                let bytes = self.relieve(peer, len);
                self.grant(peer, bytes);
            }
        }
    }

    fn grant(&mut self, peer: Peer, bytes: usize) {
        if bytes > 0 {
            self.links.tell(peer, Control::Credit { bytes });
        }
    }

    /// The credit for a peer that lacked it for `len` bytes.
    fn relieve(&mut self, peer: Peer, len: usize) -> usize {
        // A closed end leaves idle peers alone, whose transports may be shutting down.
        if !self.closed && (self.flow.budget).is_crowded(&self.links[peer].account, len) {
            self.sweep(SWEEP, Some(peer));
        }
        let link = &mut self.links[peer];
        let bytes = self.flow.budget.relieve(&mut link.account, len);
        if link.account.is_widened() && !std::mem::replace(&mut link.listed, true) {
            self.flow.widened.push_back((peer, link.frames_in));
        }
        debug!(%peer, bytes, "credit granted to a starved sender");
        bytes
    }

    /// Recalls unspent credit from up to `count` widened windows. On behalf of a
    /// `starved` peer, it spares those that have sent something since the last look.
    fn sweep(&mut self, count: usize, starved: Option<Peer>) {
        for _ in 0..count.min(self.flow.widened.len()) {
            let (peer, seen) = self.flow.widened.pop_front().expect("it was counted");
            let link = &mut self.links[peer];
            if !link.account.is_widened() {
                link.listed = false;
                continue;
            }
            self.flow.widened.push_back((peer, link.frames_in));
            let spared = starved.is_some_and(|starved| starved == peer || seen != link.frames_in);
            if spared || link.recalled {
                continue;
            }
            let bytes = self.flow.budget.reclaim(&mut link.account);
            if bytes > 0 {
                debug!(%peer, bytes, "credit recalled");
                link.recalled = true;
                self.links.tell(peer, Control::Recall { bytes });
            }
        }
    }

    fn wait_for_room(&mut self, peer: Peer, len: usize, node: Node) {
        // A closed end has no receive to come that would make room.
        if self.closed {
            return;
        }
        if self.flow.waiting.is_empty() {
            self.sweep(usize::MAX, None);
        }
        self.flow.waiting.insert((len as u32, node));
        if self.links[peer].account.start_waiting() {
            debug!(%peer, len, "the budget is used up");
            self.links.tell(peer, Control::Exhausted);
        }
        self.settle(peer);
    }

    /// Notes that the offer at `node` no longer waits for room, if it did.
    pub(super) fn stop_waiting(&mut self, peer: Peer, len: usize, node: Node) {
        if self.flow.waiting.remove(&(len as u32, node)) && self.links[peer].account.stop_waiting()
        {
            // Even no credit at all tells the peer that it no longer waits for room.
            let bytes = self.relieve(peer, len);
            self.links.tell(peer, Control::Credit { bytes });
        }
    }

    pub(super) fn pull_waiting(&mut self) {
        while let Some(&(len, node)) = self.flow.waiting.first()
            && self.pull(node)
        {
            self.stop_waiting(self.unexpected[node].envelope().peer, len as usize, node);
        }
    }

    /// Asks for the payload of the offer at `node`, if the budget has room for it.
    fn pull(&mut self, node: Node) -> bool {
        let status = self.unexpected[node].status;
        let account = &mut self.links[status.envelope.peer].account;
        let fits = self.flow.budget.lend(account, status.len);
        if fits {
            self.stage_queued_offer(node);
        }
        fits
    }

    /// Gives a peer back up to `most` bytes of the credit that we have with it.
    pub(super) fn refund(&mut self, peer: Peer, most: usize) {
        let link = &mut self.links[peer];
        let bytes = link.credit.min(most);
        link.credit -= bytes;
        self.links.tell(peer, Control::Refund { bytes });
    }

    pub(super) fn handle_refund(&mut self, peer: Peer, bytes: usize) {
        let link = &mut self.links[peer];
        link.recalled = false;
        self.flow.budget.narrow(&mut link.account, bytes);
        self.pull_waiting();
    }
}
