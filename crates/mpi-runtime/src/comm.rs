//! What a communicator is made of.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use collectives::{GroupId, Hosts};
use ctxid::ContextId;
use eager_rndv::{Context, Peer};

use super::channel::Route;
use super::context::Traffic;
use super::leaks::Item;
use super::{Runtime, Topology};
use crate::{Error, ErrorKind, Group, Rank, Result, lock};

/// Names a group of a worker's scheduler of collectives.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Slot {
    pub(crate) worker: u8,
    pub(crate) index: GroupId,
}

/// A communicator, until it is given to [`Runtime::free`].
#[derive(Debug)]
#[must_use]
pub struct Comm {
    pub(crate) id: ContextId,
    pub(crate) slot: Slot,
    /// The place of the program's collectives: on an inter-communicator, one where they go from
    /// side to side, and otherwise `slot`.
    pub(crate) public_slot: Slot,
    rank: Rank,
    /// Whom the ranks of point-to-point calls name.
    pub(crate) peers: Group,
    /// This side of an inter-communicator, whose `peers` are the other.
    local: Option<Group>,
    pub(crate) topology: Option<Arc<Topology>>,
    /// Whether a call is in one of its collectives.
    pub(crate) in_collective: AtomicBool,
}

/// The root of a collective between the two sides of an inter-communicator.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Root {
    /// This process, as `MPI_ROOT`.
    Here,
    /// Another process of this side, as `MPI_PROC_NULL`. This one has nothing to do.
    ThisSide,
    /// This rank of the other side.
    Remote(Rank),
}

impl Comm {
    /// This process's rank.
    #[inline]
    pub fn rank(&self) -> Rank {
        self.rank
    }

    /// The number of its worker, which is below [`MAX_WORKERS`](crate::MAX_WORKERS).
    #[inline]
    pub fn worker(&self) -> usize {
        self.slot.worker.into()
    }

    /// The group that this process is in.
    #[inline]
    pub fn group(&self) -> &Group {
        self.local.as_ref().unwrap_or(&self.peers)
    }

    /// The other group, if this is an inter-communicator.
    #[inline]
    pub fn remote_group(&self) -> Option<&Group> {
        self.local.is_some().then_some(&self.peers)
    }

    /// The processes of its collectives, in their order. Those of an inter-communicator are both sides.
    pub(crate) fn members(&self) -> Group {
        (self.remote_group()).map_or_else(|| self.peers.clone(), |remote| self.group().join(remote))
    }

    /// How [`Runtime::run`] numbers `root`.
    pub fn root_between(&self, root: Root) -> Result<Rank> {
        let (ours, theirs) = (self.group(), &self.peers);
        let (our_start, their_start) = if ours.precedes(theirs) {
            (0, ours.size())
        } else {
            (theirs.size(), 0)
        };
        Ok(Rank(match root {
            Root::Here => our_start + self.rank.0,
            Root::ThisSide if ours.size() == 1 => {
                return Err(Error::argument(
                    "the root is another process of this side, but there is none",
                ));
            }
            Root::ThisSide => our_start + (self.rank.0 + 1) % ours.size(),
            Root::Remote(rank) => self.peer(rank).map(|_| their_start + rank.0)?,
        }))
    }

    /// A communicator to show in place of a duplicate that has no ID yet. It answers queries as
    /// this one does, must carry no traffic, and need not be freed.
    pub fn stand_in(&self) -> Self {
        Self {
            id: ContextId::SELF,
            peers: self.peers.clone(),
            local: self.local.clone(),
            topology: self.topology.clone(),
            in_collective: false.into(),
            ..*self
        }
    }

    /// Its topology, if it has one.
    pub fn topology(&self) -> Option<&Topology> {
        self.topology.as_deref()
    }

    #[inline]
    pub(crate) fn context(&self) -> Context {
        Traffic::Messages.on(self.id)
    }

    #[inline]
    pub(crate) fn find_peer(&self, rank: Rank) -> Option<Peer> {
        self.peers.process(rank.0).map(Peer)
    }

    #[inline]
    pub(crate) fn peer(&self, rank: Rank) -> Result<Peer> {
        self.find_peer(rank).ok_or_else(|| self.no_such(rank))
    }

    #[cold]
    pub(crate) fn no_such(&self, rank: Rank) -> Error {
        let size = self.peers.size();
        ErrorKind::Rank { rank, size }.into()
    }
}

impl Runtime {
    pub(crate) fn hosts_of(&self, members: &Group) -> Hosts {
        match &self.hosts {
            None => Hosts::single(members.size()),
            Some(hosts) => Hosts::new(members.iter().map(|process| hosts[process as usize])),
        }
    }

    /// The worker of the communicator `id`, which is the same on every member. IDs are given out in
    /// order, so communicators that are made in a row get different workers.
    pub(crate) fn worker_of(&self, id: ContextId) -> u8 {
        let nth = id.index().saturating_sub(ContextId::SELF.index());
        (nth % u32::from(self.worker_count)) as u8
    }

    pub(crate) fn rank_in(&self, members: &Group) -> Rank {
        Rank(members.rank_of(self.me).expect("this process is a member"))
    }

    /// Has `worker` run the collectives of `group`, whose ranks are `members`.
    pub(crate) fn add_group(
        &self,
        worker: u8,
        group: collectives::Group,
        members: Group,
        context: Context,
    ) -> Slot {
        self.in_use.fetch_or(1 << worker, Relaxed);
        let route = Route {
            members,
            context,
            me: self.me,
        };
        let index = self.on(worker, |core| core.collectives.add_group(group, route));
        Slot { worker, index }
    }

    pub(crate) fn remove_group(&self, slot: Slot) {
        self.on(slot.worker, |core| {
            let (scheduler, carrier) = &mut core.scheduler();
            scheduler.remove_group(slot.index, carrier);
        });
    }

    /// Makes the communicator `id` of `local`, which has this process in it.
    #[track_caller]
    pub(crate) fn assemble(&self, id: ContextId, local: Group, remote: Option<Group>) -> Comm {
        let members = remote
            .as_ref()
            .map_or_else(|| local.clone(), |remote| local.join(remote));
        let hosts = self.hosts_of(&members);
        self.assemble_on(self.worker_of(id), id, local, remote, members, hosts)
    }

    #[track_caller]
    pub(crate) fn assemble_on(
        &self,
        worker: u8,
        id: ContextId,
        local: Group,
        remote: Option<Group>,
        members: Group,
        hosts: Hosts,
    ) -> Comm {
        let between = remote.as_ref().map(|remote| {
            let first = if local.precedes(remote) {
                &local
            } else {
                remote
            };
            let group =
                collectives::Group::between(self.rank_in(&members), hosts.clone(), first.size());
            self.add_group(worker, group, members.clone(), Traffic::Secondary.on(id))
        });
        let group = collectives::Group::new(self.rank_in(&members), hosts);
        let slot = self.add_group(worker, group, members, Traffic::Collectives.on(id));
        if ![ContextId::WORLD, ContextId::SELF].contains(&id) {
            self.note(Item::Comm(slot));
        }
        let rank = self.rank_in(&local);
        let (peers, local) = match remote {
            Some(remote) => (remote, Some(local)),
            None => (local, None),
        };
        Comm {
            id,
            slot,
            public_slot: between.unwrap_or(slot),
            rank,
            peers,
            local,
            topology: None,
            in_collective: false.into(),
        }
    }

    /// Frees a communicator, with no message. Its requests still complete.
    pub fn free(&self, comm: Comm) {
        // The predefined ones live until finalize, which checks them for strays.
        if self.is_halted() || [ContextId::WORLD, ContextId::SELF].contains(&comm.id) {
            return;
        }
        self.forget(Item::Comm(comm.slot));
        (lock(&self.ids).free(comm.id)).expect("a communicator's ID is live");
        self.remove_group(comm.slot);
        if comm.public_slot != comm.slot {
            self.remove_group(comm.public_slot);
        }
    }
}
