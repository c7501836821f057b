//! The part of a synchronising call that depends on others.

use std::ops::Range;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::atomic::fence;
use std::task::{Poll, ready};

use eager_rndv::Peer;

use crate::epoch::{Epoch, Hold};
use crate::link::Flights;
use crate::windows::{Shared, State};
use crate::wire::Request;
use crate::{Lock, Network, Result, Window, Windows};

/// A call that is not over until [`Windows::poll`] says so.
#[must_use]
pub struct Wait(pub(crate) Goal);

pub(crate) enum Goal {
    /// These ranks' locks, in order.
    Locks(Range<u32>),
    /// The lock that `earlier` was asked for, and then that of `rank`.
    Grant {
        earlier: u32,
        rank: u32,
        lock: Lock,
    },
    Posts(Vec<Peer>),
    Completions,
    End(End),
}

/// Completing the accesses to one rank, or to all.
pub(crate) struct End {
    rank: Option<u32>,
    ending: Ending,
    stage: Stage,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Ending {
    FlushLocal,
    Flush,
    Unlock,
    Complete,
}

/// The numbers are those of the last flights to wait for: other threads may add more.
#[derive(Clone, Copy)]
enum Stage {
    New,
    /// A message could overtake a device's work, so those that end an epoch come after it.
    Draining(u64),
    Landing(u64),
}

impl Wait {
    pub(crate) fn ending(rank: Option<u32>, ending: Ending) -> Self {
        let stage = Stage::New;
        Self(Goal::End(End {
            rank,
            ending,
            stage,
        }))
    }
}

impl Windows {
    /// Takes a call on `window` as far as it goes. If the result is an error, the epoch has ended
    /// all the same, and its buffers are free.
    #[inline(always)]
    pub fn poll(
        &mut self,
        network: &mut dyn Network,
        window: &Window,
        wait: &mut Wait,
    ) -> Poll<Result> {
        let (state, shared) = self.state(window);
        match &mut wait.0 {
            Goal::Locks(ranks) => state.poll_locks(network, shared, ranks),
            &mut Goal::Grant {
                earlier,
                rank,
                lock,
            } => {
                if !state.link(earlier).poll_lock(network, shared) {
                    return Poll::Pending;
                }
                wait.0 = state.request_lock(shared, rank, lock);
                state.poll_locks(network, shared, &mut (rank..rank + 1))
            }
            Goal::Posts(awaited) => {
                state.epochs.posts.take(awaited);
                let result = ready!(until_gone(network, awaited));
                let ranks = state.epochs.take_started();
                if result.is_ok() {
                    ranks.iter().for_each(|&rank| state.hold(rank, Hold::Given));
                    state.enter(Epoch::Started(ranks));
                }
                Poll::Ready(result)
            }
            Goal::Completions => {
                let awaited = state.epochs.exposure.get_or_insert_default();
                state.epochs.completions.take(awaited);
                let result = ready!(until_gone(network, awaited));
                state.epochs.exposure = None;
                fence(Acquire);
                Poll::Ready(result)
            }
            Goal::End(end) => end.poll(network, shared, state),
        }
    }

    /// What a pending `wait` is for, in words that follow "waits", and the peers that it needs.
    pub fn explain(&mut self, window: &Window, wait: &Wait) -> (String, Vec<Peer>) {
        let state = self.state(window).0;
        let (what, peers) = match &wait.0 {
            Goal::Locks(ranks) => {
                let peer = window.view.peer(ranks.start);
                let what = format!("for another's lock on rank {peer}'s part of a window to end");
                return (what, Vec::new());
            }
            Goal::Grant { earlier, .. } => (
                "to take another lock, for the one that it asked of",
                vec![window.view.peer(*earlier)],
            ),
            Goal::Posts(awaited) => ("to start an epoch, for a post from", awaited.clone()),
            Goal::Completions => (
                "to end an epoch that it posted, for a complete from",
                state.epochs.exposure.clone().unwrap_or_default(),
            ),
            Goal::End(end) => {
                let mut peers = Vec::new();
                state.visit_links(end.rank, |link| {
                    peers.extend(link.has(Flights::All, u64::MAX).then(|| link.peer()));
                });
                let what = match end.ending {
                    Ending::FlushLocal | Ending::Flush => "to flush a window's accesses to",
                    Ending::Unlock => "to end a lock epoch, for the lock and accesses at",
                    Ending::Complete => "to complete an epoch of access to",
                };
                (what, peers)
            }
        };
        let text = match peers[..] {
            [] => format!("{what} no rank"),
            [peer] => format!("{what} rank {peer}"),
            [peer, ref more @ ..] => format!("{what} rank {peer} and {} more", more.len()),
        };
        (text, peers)
    }
}

fn until_gone(network: &dyn Network, awaited: &[Peer]) -> Poll<Result> {
    (awaited.iter()).try_for_each(|&peer| network.check(Some(peer)))?;
    match awaited {
        [] => Poll::Ready(Ok(())),
        _ => Poll::Pending,
    }
}

impl State {
    fn poll_locks(
        &mut self,
        network: &mut dyn Network,
        shared: &mut Shared,
        ranks: &mut Range<u32>,
    ) -> Poll<Result> {
        while let Some(rank) = ranks.clone().next() {
            let control = self.view.targets[rank as usize].control;
            match (self.epochs.holds[rank as usize], control) {
                (Hold::None, None) => self.hold(rank, Hold::Deferred),
                (Hold::None, Some(control)) => {
                    self.hold(rank, Hold::Queued(control.enqueue(Lock::Shared)));
                }
                (Hold::Queued(ticket), Some(control)) if control.poll(ticket, self.view.rank) => {
                    self.hold(rank, Hold::Held(ticket));
                }
                (Hold::Queued(_), _) => {
                    // Whoever is lost may have been ahead of us, so the lock is of no more use.
                    if let Err(error) = self.view.check(network) {
                        let alone = (self.epochs.access != Epoch::AllLocked).then_some(rank);
                        self.release(network, shared, alone);
                        return Poll::Ready(Err(error));
                    }
                    return Poll::Pending;
                }
                _ => ranks.start += 1,
            }
        }
        Poll::Ready(Ok(()))
    }

    fn one_or_all(&self, rank: Option<u32>) -> Range<u32> {
        rank.map_or(0..self.view.group.size(), |rank| rank..rank + 1)
    }

    /// Ends the epoch of a lock on `rank`, or on all ranks, and gives up those that are mapped here.
    fn release(&mut self, network: &mut dyn Network, shared: &mut Shared, rank: Option<u32>) {
        // An unchecked lock has no word whose release would order the program's own stores.
        fence(Release);
        for rank in self.one_or_all(rank) {
            let control = self.view.targets[rank as usize].control;
            match (self.epochs.holds[rank as usize], control) {
                (Hold::Held(ticket), Some(control)) => {
                    shared.release(network, &self.view, control, ticket);
                }
                (Hold::Asked, _) => self.epochs.last_asked.retain(|&(_, of)| of != rank),
                _ => {}
            }
            self.hold(rank, Hold::None);
        }
        self.enter(match self.epochs.access {
            Epoch::Locked(count @ 2..) => Epoch::Locked(count - 1),
            _ => Epoch::Closed,
        });
    }
}

impl End {
    fn poll(
        &mut self,
        network: &mut dyn Network,
        shared: &mut Shared,
        state: &mut State,
    ) -> Poll<Result> {
        let (rank, ending) = (self.rank, self.ending);
        if let Stage::New = self.stage {
            state.visit_links(rank, |link| {
                if ending == Ending::Flush || ending == Ending::Unlock {
                    link.flush_device(network, shared);
                }
                if ending == Ending::Flush || ending == Ending::FlushLocal {
                    link.send_if_any(network, shared);
                }
            });
            self.stage = match ending {
                Ending::FlushLocal => Stage::Landing(shared.sequence),
                _ => Stage::Draining(shared.sequence),
            };
            if ending != Ending::FlushLocal {
                state.view.complete();
            }
        }
        if let Stage::Draining(number) = self.stage {
            ready!(landed(
                network,
                shared,
                state,
                rank,
                Flights::Offloaded,
                number
            ));
            self.send_ends(network, shared, state, number);
            self.stage = Stage::Landing(shared.sequence);
        }
        if let Stage::Landing(number) = self.stage {
            let which = match ending {
                Ending::FlushLocal => Flights::Borrowing,
                _ => Flights::All,
            };
            ready!(landed(network, shared, state, rank, which, number));
        }
        if ending == Ending::Unlock {
            state.release(network, shared, rank);
        }
        let mut first_error = None;
        state.visit_links(rank, |link| {
            first_error = first_error.take().or(link.take_error());
        });
        Poll::Ready(first_error.map_or(Ok(()), |error| Err(*error)))
    }

    fn send_ends(
        &self,
        network: &mut dyn Network,
        shared: &mut Shared,
        state: &mut State,
        number: u64,
    ) {
        if self.ending == Ending::Complete {
            // Only a reply could say that an access missed what is attached.
            let needs_reply = state.view.is_dynamic;
            for rank in state.epochs.take_started() {
                state.hold(rank, Hold::None);
                let link = state.link(rank);
                link.push(shared, Request::Complete, &[]);
                match needs_reply {
                    true => link.send(network, shared),
                    false => link.send_last(network, shared),
                }
            }
            return;
        }
        if self.ending == Ending::Unlock {
            for rank in state.one_or_all(self.rank) {
                if let Hold::Asked = state.epochs.holds[rank as usize] {
                    state.link(rank).push(shared, Request::Unlock, &[]);
                }
            }
        }
        state.visit_links(self.rank, |link| {
            link.flush_by_message(network, shared, number);
            link.send_if_any(network, shared);
        });
    }
}

/// Ready once the links to `rank` have none of `which` up to `number` in flight.
#[inline(always)]
fn landed(
    network: &mut dyn Network,
    shared: &mut Shared,
    state: &mut State,
    rank: Option<u32>,
    which: Flights,
    number: u64,
) -> Poll<()> {
    let mut pending = false;
    state.visit_links(rank, |link| {
        // A request to a lost peer ends at once, with no progress to announce it.
        if !pending && link.has(which, number) {
            link.land(network, shared);
            pending = link.has(which, number);
        }
    });
    if pending {
        Poll::Pending
    } else {
        Poll::Ready(())
    }
}
