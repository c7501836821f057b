//! Lost peers and failed contexts.

use std::collections::{HashMap, HashSet};

use tracing::{debug, warn};

use super::recv::Step;
use super::send::Phase;
use super::{Engine, State};
use crate::{Context, Error, Failure, Pack, Pattern, Peer, Transport, Unpack};

#[derive(Default)]
pub(super) struct Faults {
    /// Whether any request could fail at once or is observed, so that the fast paths test one flag.
    pub(super) any: bool,
    /// Whether the table of peers has ever had a gap.
    gaps: bool,
    /// The peers that are lost and not removed, in the order of their loss.
    lost: Vec<Peer>,
    acknowledged: HashSet<(Context, Peer)>,
    /// The losses that concern each context, once they are confined. Until then all concern all.
    announced: Option<HashSet<(Context, Peer)>>,
    failed: HashMap<Context, Failure>,
    pub(super) observer: Option<Box<dyn Fn(Peer, usize) + Send + Sync>>,
}

impl Faults {
    pub(super) fn is_lost(&self, peer: Peer) -> bool {
        self.lost.contains(&peer)
    }

    pub(super) fn forget_peer(&mut self, peer: Peer) {
        self.lost.retain(|&lost| lost != peer);
        self.acknowledged.retain(|&(_, lost)| lost != peer);
        (self.announced.iter_mut()).for_each(|all| all.retain(|&(_, lost)| lost != peer));
        self.note_gap();
    }

    /// Whether the loss of `peer` fails the receives from any source in `context`.
    fn is_news(&self, context: Context, peer: Peer) -> bool {
        let pair = &(context, peer);
        self.announced.as_ref().is_none_or(|all| all.contains(pair))
            && !self.acknowledged.contains(pair)
    }

    pub(super) fn note_gap(&mut self) {
        (self.gaps, self.any) = (true, true);
    }

    pub(super) fn recount(&mut self) {
        self.any = self.gaps
            || !self.lost.is_empty()
            || !self.failed.is_empty()
            || self.observer.is_some();
    }

    /// Whether a send in `context` must go by the queue, which refuses or observes it.
    #[inline]
    pub(super) fn must_queue(&self, context: Context) -> bool {
        self.any && self.diverts(context)
    }

    #[cold]
    #[inline(never)]
    fn diverts(&self, context: Context) -> bool {
        self.failed.contains_key(&context) || self.observer.is_some()
    }

    #[inline]
    pub(super) fn has_failed(&self, context: Context) -> bool {
        self.any && self.check(context).is_err()
    }

    #[inline(never)]
    pub(super) fn check(&self, context: Context) -> Result<(), Error> {
        let failure = self.failed.get(&context).cloned();
        failure.map_or(Ok(()), |failure| {
            Err(Error::ContextFailed { context, failure })
        })
    }
}

impl<T: Transport, S: Pack, D: Unpack> Engine<T, S, D> {
    /// Fails if `peer` is lost or removed; for `None`, if any peer is lost and not removed.
    pub fn check(&self, peer: Option<Peer>) -> Result<(), Error> {
        peer.or(self.lost_peers().first().copied())
            .map_or(Ok(()), |peer| self.state.links.check(peer))
    }

    /// Fails as a receive with `pattern` would if no message were waiting for it: its context has
    /// failed, its source is lost, or it takes any source and a loss is not acknowledged.
    #[inline]
    pub fn check_pattern(&self, pattern: Pattern) -> Result<(), Error> {
        self.state.check(pattern)
    }

    /// The peers that are lost and not removed, in the order of their loss.
    pub fn lost_peers(&self) -> &[Peer] {
        &self.state.faults.lost
    }

    /// Gives `peer` up for lost on the caller's own evidence, such as a launcher's word that it has
    /// died, and tells the transport. With zero copy it must no longer touch our memory.
    ///
    /// ```
    #[doc = two_engines!()]
    /// let recv = bob.recv(from_alice, Vec::new());
    /// bob.fail(Peer(0), std::sync::Arc::new(std::io::Error::other("it crashed")));
    /// let error = bob.poll_recv(recv).unwrap().1.unwrap_err();
    /// assert_eq!(error.to_string(), "peer 0 is lost: it crashed");
    /// assert_eq!(bob.lost_peers(), [Peer(0)]);
    /// ```
    pub fn fail(&mut self, peer: Peer, failure: Failure) {
        self.transport.declare_dead(peer, &failure);
        self.state.fail_peer(peer, failure);
        self.flush();
    }

    /// Lets receives from any source in `context` work in spite of the loss of `peer`.
    /// It may come before the loss, for a context in which the peer has no part.
    ///
    /// ```
    /// # use eager_rndv::*;
    /// let [mut server, _, _]: [Engine<_>; 3] = sim::engines();
    /// let any = Pattern { peer: None, context: Context(0), tag: None };
    /// server.fail(Peer(2), std::sync::Arc::new(std::io::Error::other("it crashed")));
    /// assert!(server.check_pattern(any).is_err());
    /// server.acknowledge(Context(0), Peer(2));
    /// assert!(server.check_pattern(any).is_ok());
    /// ```
    pub fn acknowledge(&mut self, context: Context, peer: Peer) {
        debug!(?context, %peer, "loss acknowledged");
        self.state.faults.acknowledged.insert((context, peer));
    }

    /// From now on, a loss fails receives from any source only in the contexts where it is
    /// [announced](Self::announce). That suits a caller who knows each context's members.
    ///
    /// ```
    /// # use eager_rndv::*;
    /// let [mut server, _, _]: [Engine<_>; 3] = sim::engines();
    /// let any = |context| Pattern { peer: None, context: Context(context), tag: None };
    /// server.confine_losses();
    /// server.fail(Peer(2), std::sync::Arc::new(std::io::Error::other("it crashed")));
    /// server.announce(Context(1), Peer(2));
    /// assert!(server.check_pattern(any(0)).is_ok() && server.check_pattern(any(1)).is_err());
    /// ```
    pub fn confine_losses(&mut self) {
        self.state.faults.announced.get_or_insert_default();
    }

    /// Says that `peer`, which is lost, had a part in `context`. Returns whether that is news.
    pub fn announce(&mut self, context: Context, peer: Peer) -> bool {
        let announced = self.state.faults.announced.as_mut();
        let is_new = announced.is_some_and(|all| all.insert((context, peer)));
        if is_new && let Err(error) = self.state.links.check(peer) {
            self.state.fail_wildcards(peer, &error);
        }
        is_new
    }

    /// Ends the requests in `context` that have not matched, and all new ones, with
    /// [`Error::ContextFailed`]. A send that its peer has heard of ends when the peer has answered,
    /// and transfers that have matched run on. Peers are not told. Messages that wait in the
    /// context stay, for [`claim`](Self::claim) and [`discard`](Self::discard) to clear away.
    ///
    /// ```
    #[doc = two_engines!()]
    /// let recv = bob.recv(from_alice, Vec::new());
    /// bob.fail_context(Context(0), std::sync::Arc::new(std::io::Error::other("it was revoked")));
    /// assert!(matches!(bob.poll_recv(recv), Some((_, Err(Error::ContextFailed { .. })))));
    /// bob.reset_context(Context(0));
    /// assert!(bob.check_pattern(from_alice).is_ok());
    /// ```
    pub fn fail_context(&mut self, context: Context, failure: Failure) {
        debug!(?context, %failure, "context failed");
        let state = &mut self.state;
        state.faults.failed.entry(context).or_insert(failure);
        state.faults.recount();
        let error = state.faults.check(context).expect_err("it has failed");
        state.fail_posted(|pattern| pattern.context == context, &error);
        for slot in (state.sends).select(|_, send| send.envelope.context == context) {
            state.revoke(slot);
        }
        self.flush();
    }

    /// Forgets that `context` has failed, and what was acknowledged in it, so that it can be reused.
    pub fn reset_context(&mut self, context: Context) {
        let faults = &mut self.state.faults;
        faults.failed.remove(&context);
        faults.acknowledged.retain(|&(of, _)| of != context);
        (faults.announced.iter_mut()).for_each(|all| all.retain(|&(of, _)| of != context));
        faults.recount();
    }
}

impl<S, D> State<S, D> {
    #[inline(never)]
    pub(super) fn check(&self, pattern: Pattern) -> Result<(), Error> {
        let faults = &self.faults;
        faults.check(pattern.context)?;
        let is_news = |&peer: &Peer| faults.is_news(pattern.context, peer);
        (pattern.peer)
            .or_else(|| faults.lost.iter().copied().find(is_news))
            .map_or(Ok(()), |peer| self.links.check(peer))
    }

    /// Cuts `peer` off, and ends the receives from any source, which may have been waiting for it.
    /// Messages that have wholly arrived can still be received.
    #[cold]
    pub(super) fn fail_peer(&mut self, peer: Peer, failure: Failure) {
        if self.links[peer].failure.is_some() {
            return;
        }
        warn!(%peer, %failure, "peer lost");
        self.faults.lost.push(peer);
        self.faults.recount();
        self.cut_off(peer, failure.clone());
        self.fail_wildcards(peer, &Error::PeerFailed { peer, failure });
        self.pull_waiting();
    }

    fn fail_wildcards(&mut self, peer: Peer, error: &Error) {
        let faults = std::mem::take(&mut self.faults);
        self.fail_posted(
            |pattern| pattern.peer.is_none() && faults.is_news(pattern.context, peer),
            error,
        );
        self.faults = faults;
    }

    /// Ends every request that names `peer`, and takes back its credit.
    /// Requests whose buffers the transport holds end when it lets go.
    pub(super) fn cut_off(&mut self, peer: Peer, failure: Failure) {
        self.links.fail(peer, failure.clone());
        self.advanced = true;
        (self.flow.waiting).retain(|&(_, node)| self.unexpected[node].envelope().peer != peer);
        self.flow.budget.close(&mut self.links[peer].account);
        let error = Error::PeerFailed { peer, failure };

        for slot in self.sends.select(|_, send| send.envelope.peer == peer) {
            match self.sends[slot].phase {
                Phase::Writing { .. } => self.sends.set_error(slot, error.clone()),
                _ => self.fail_send(slot, error.clone()),
            }
        }
        for slot in (self.recvs).select(|slot, recv| self.awaited(slot, recv).peer == Some(peer)) {
            let recv = &self.recvs[slot];
            match recv.step {
                Step::Reading => self.recvs.set_error(slot, error.clone()),
                Step::Staged => {
                    self.abandon_staged(recv.number);
                    self.fail_recv(slot, error.clone());
                }
                _ => self.fail_recv(slot, error.clone()),
            }
        }
    }

    fn fail_posted(&mut self, doomed: impl Fn(Pattern) -> bool, error: &Error) {
        let slots = (self.recvs)
            .select(|slot, recv| recv.step == Step::Posted && doomed(self.posted.pattern(slot)));
        for slot in slots {
            self.fail_recv(slot, error.clone());
        }
    }
}
