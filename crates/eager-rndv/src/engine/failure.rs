//! Losing a peer.

use super::State;
use super::recv::Step;
use super::send::Phase;
use crate::{Error, Failure, Peer};

impl<S, D> State<S, D> {
    /// Ends every request that depends on `peer`, and every receive from any
    /// source, which may have been waiting for it. Requests whose buffers the
    /// transport holds end when it lets go. Messages that have wholly arrived
    /// can still be received.
    #[cold]
    pub(super) fn fail_peer(&mut self, peer: Peer, failure: Failure) {
        if self.links[peer].failure.is_some() {
            return;
        }
        self.links.fail(peer, failure.clone());
        self.advanced = true;
        let error = Error::PeerFailed { peer, failure };

        let sends = self.sends.all_running().filter(|(_, send)| {
            send.envelope.peer == peer && !matches!(send.phase, Phase::Writing { .. })
        });
        for id in sends.map(|(id, _)| id).collect::<Vec<_>>() {
            self.finish_send(id, Err(error.clone()));
        }

        let recvs = self.recvs.all_running().filter(|&(id, recv)| {
            self.awaited(id, recv)
                .peer
                .is_none_or(|source| source == peer)
                && recv.step != Step::Reading
        });
        for id in recvs.map(|(id, _)| id).collect::<Vec<_>>() {
            self.fail_recv(id, error.clone());
        }
    }
}
