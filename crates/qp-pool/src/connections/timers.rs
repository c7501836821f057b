//! One timer for each peer that is being waited for, and what happens when it runs out.

use std::collections::BTreeSet;
use std::time::Duration;

use rustc_hash::FxHashMap;

use super::{Connections, Phase};
use crate::wire::Step;
use crate::{Cause, Peer};

/// The longest wait between handshakes, in first waits.
const MAX_BACKOFF: u32 = 64;

/// Timers are set without the time, and start at the next `start_new`.
#[derive(Debug, Default)]
pub(super) struct Timers {
    /// Each timer's length and, once it has started, its end.
    by_peer: FxHashMap<Peer, (Duration, Option<Duration>)>,
    by_end: BTreeSet<(Duration, Peer)>,
    new: Vec<Peer>,
}

impl Timers {
    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.by_peer.is_empty()
    }

    pub(super) fn deadline(&self) -> Option<Duration> {
        self.by_end.first().map(|&(end, _)| end)
    }

    pub(super) fn set(&mut self, peer: Peer, length: Duration) {
        self.cancel(peer);
        self.by_peer.insert(peer, (length, None));
        self.new.push(peer);
    }

    pub(super) fn cancel(&mut self, peer: Peer) {
        if let Some((_, Some(end))) = self.by_peer.remove(&peer) {
            self.by_end.remove(&(end, peer));
        }
    }

    pub(super) fn start_new(&mut self, now: Duration) {
        for peer in self.new.drain(..) {
            if let Some((length, end)) = self.by_peer.get_mut(&peer) {
                self.by_end
                    .insert((*end.get_or_insert(now + *length), peer));
            }
        }
    }

    /// Removes a timer that has run out, and returns its peer and length.
    pub(super) fn pop_due(&mut self, now: Duration) -> Option<(Peer, Duration)> {
        let &(_, peer) = self.by_end.first().filter(|&&(end, _)| end <= now)?;
        let (length, _) = self.by_peer[&peer];
        self.cancel(peer);
        Some((peer, length))
    }
}

impl Connections {
    pub(super) fn handle_timeout(&mut self, id: Peer, waited: Duration) {
        let slot = self.slot_of(id);
        if let Some(slot) = slot.filter(|&slot| self.is_open(slot)) {
            return self.end_tenure(slot);
        }
        let patience = self.config.patience;
        let peer = self.peer(id);
        peer.silence += waited;
        peer.stalled |= peer.silence >= patience;
        let (stalled, needed) = (peer.stalled, peer.is_needed());
        let step = match slot {
            None => Step::Close,
            Some(slot) => {
                let connection = self.connection(slot);
                (connection.late, connection.stalled) = (true, stalled);
                match connection.phase {
                    Phase::Requesting => Step::Request(slot),
                    Phase::Accepted => Step::Accept(slot),
                    // The peer's device has taken everything, the close word included.
                    _ if stalled => {
                        self.unanswered_evictions += 1;
                        return self.hang_up(slot);
                    }
                    _ => Step::Close,
                }
            }
        };
        let is_closing = slot.is_some() && step == Step::Close;
        if let Some(cause) = self.overdue(id).filter(|_| !is_closing) {
            return match slot {
                // Only the peer wanted this connection, so nothing here is lost with it.
                Some(slot) if !needed => self.hang_up(slot),
                _ => self.handle_failure(id, cause),
            };
        }
        self.send(id, step);
        let longest = self.config.handshake_interval * MAX_BACKOFF;
        self.timers.set(id, (waited * 2).min(longest));
    }

    /// Why to give up on a peer, if it has been silent for too long.
    fn overdue(&self, id: Peer) -> Option<Cause> {
        let peer = &self.peers[&id];
        match &peer.suspicion {
            Some(cause) => (peer.silence >= self.config.recovery_timeout).then(|| *cause.clone()),
            None => (self.config.connect_timeout)
                .filter(|&limit| peer.silence >= limit)
                .map(Cause::NoAnswer),
        }
    }
}
