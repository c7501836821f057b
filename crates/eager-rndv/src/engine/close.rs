//! Closing, and how a peer learns that a wait for a closed end can never finish.

use tracing::debug;

use super::link::Closing;
use super::recv::Step;
use super::send::Phase;
use super::{Engine, RecvId, RequestId, State};
use crate::wire::Control;
use crate::{Message, Pack, Peer, Transport, Unpack};

impl<T: Transport, S: Pack, D: Unpack> Engine<T, S, D> {
    /// Promises that this end will start no more sends or receives. Those that it has started
    /// run on as long as it makes progress. Only peers that [`watch`](Self::watch) it are told.
    ///
    /// ```
    /// # use eager_rndv::*;
    /// let [mut alice, mut bob]: [Engine<_>; 2] = sim::engines();
    /// let recv = bob.recv(Pattern { peer: Some(Peer(0)), context: Context(0), tag: None }, Vec::new());
    /// alice.close();
    /// bob.watch(Peer(0));
    /// while alice.progress() | bob.progress() {}
    /// assert!(bob.is_stranded(recv));
    /// ```
    pub fn close(&mut self) {
        if !std::mem::replace(&mut self.state.closed, true) {
            debug!("closed");
            self.state.flow.waiting.clear();
            self.state.answer_watchers(None);
            self.flush();
        }
    }

    /// Asks `peer` to say when it has closed. Only the first call sends anything.
    pub fn watch(&mut self, peer: Peer) {
        let link = &mut self.state.links[peer];
        if link.theirs == Closing::Unwatched {
            link.theirs = Closing::Watched;
            self.state.links.tell(peer, Control::Watch);
            self.flush_link(peer);
        }
    }

    /// Whether a watched `peer` has closed, and every message that it sent has come into matching.
    /// A probe that finds none of them now never will.
    pub fn has_closed(&self, peer: Peer) -> bool {
        self.state.links[peer].theirs == Closing::Told
    }

    /// Whether a receive is posted and has no message yet. One from any source is stranded
    /// if this is so and all who may send in its context have closed, which only the caller knows.
    pub fn is_unmatched(&self, RecvId(id): RecvId) -> bool {
        (self.state.recvs.pending(id)).is_some_and(|recv| recv.step == Step::Posted)
    }

    /// Whether a request can end only by being cancelled, because a watched peer has closed: a
    /// receive from it that has no message, or a send whose offer no receive of its matches.
    /// The request is left as it is. Once cancelled, it is no longer stranded.
    pub fn is_stranded(&self, request: impl Into<RequestId>) -> bool {
        match request.into() {
            RequestId::Send(id) => {
                (self.state.sends.pending(id.0)).is_some_and(|send| match send.phase {
                    Phase::Offered {
                        stranded, revoked, ..
                    } => stranded && !revoked,
                    _ => false,
                })
            }
            RequestId::Recv(id) => {
                self.is_unmatched(id)
                    && (self.state.posted.pattern(id.0.slot()).peer)
                        .is_some_and(|peer| self.has_closed(peer))
            }
        }
    }
}

impl<S, D> State<S, D> {
    pub(super) fn handle_watch(&mut self, peer: Peer) {
        if self.links[peer].ours == Closing::Unwatched {
            self.links[peer].ours = Closing::Watched;
            if self.closed {
                self.answer_watchers(Some(peer));
            }
        }
    }

    /// Tells one watcher, or all, which offers are stranded. `Closed` follows once a link's
    /// backlog has gone, so that it is behind every message.
    fn answer_watchers(&mut self, only: Option<Peer>) {
        let everyone = 0..self.links.table.len() as u32;
        for peer in only.map_or(everyone, |peer| peer.0..peer.0 + 1).map(Peer) {
            if self.links[peer].ours == Closing::Watched {
                self.links.block(peer);
            }
        }
        let offers: Vec<_> = (self.unexpected.iter())
            .filter_map(|(_, message)| self.stranded_offer(message))
            .filter(|&(peer, _)| only.is_none_or(|only| only == peer))
            .collect();
        for (peer, send) in offers {
            self.links.tell(peer, Control::Stranded { send });
        }
    }

    /// The sender and its number for an unmatched `message`, if it must hear that it is stranded.
    pub(super) fn stranded_offer(&self, message: &Message) -> Option<(Peer, u32)> {
        let peer = message.envelope().peer;
        let send = message.offer()?;
        (self.closed && self.links[peer].ours != Closing::Unwatched).then_some((peer, send))
    }
}
