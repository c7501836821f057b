//! What a communicator is made of.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use collectives::Hosts;
use ctxid::ContextId;
use eager_rndv::{Context, Peer};

use super::channel::Channel;
use super::leaks::Item;
use super::{Core, Runtime, Topology};
use crate::{Error, ErrorKind, Group, Rank, Result, lock};

/// A context ID leaves its top two bits to us. Point-to-point messages have neither.
const COLLECTIVE: u64 = 1 << 62;
const AD_HOC: u64 = 2 << 62;
const BETWEEN: u64 = 3 << 62;

/// A context in which processes that share no communicator of their own can agree on one.
pub(crate) fn ad_hoc_context(name: impl Hash) -> Context {
    Context(AD_HOC | BuildHasherDefault::<DefaultHasher>::new().hash_one(name) >> 2)
}

pub(crate) fn is_ad_hoc(context: Context) -> bool {
    context.0 >> 62 == AD_HOC >> 62
}

/// Where the [`State`] of a communicator's collectives is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Slot {
    pub(crate) worker: u8,
    /// Its place in that worker's [`Core::comms`].
    pub(crate) index: u32,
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

/// What a communicator's collectives need. For an inter-communicator they span both sides.
pub(crate) struct State {
    pub(crate) sequence: collectives::Group,
    pub(crate) members: Group,
    context: Context,
    /// The communicator, and each collective in the background.
    pub(crate) users: u32,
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
            ..*self
        }
    }

    /// Its topology, if it has one.
    pub fn topology(&self) -> Option<&Topology> {
        self.topology.as_deref()
    }

    #[inline]
    pub(crate) fn context(&self) -> Context {
        Context(self.id.to_u64())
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

    /// Gives `worker` the state of collectives among `members`.
    pub(crate) fn add_state(
        &self,
        worker: u8,
        members: Group,
        hosts: Hosts,
        context: Context,
    ) -> Slot {
        self.in_use.fetch_or(1 << worker, Relaxed);
        let index = self.on(worker, |core| core.add_state(members, hosts, context));
        Slot { worker, index }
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
            let slot = self.add_state(
                worker,
                members.clone(),
                hosts.clone(),
                Context(id.to_u64() | BETWEEN),
            );
            self.on(worker, |core| {
                let sequence = &mut core.comms[slot.index as usize].sequence;
                *sequence =
                    collectives::Group::between(sequence.rank(), hosts.clone(), first.size());
            });
            slot
        });
        let slot = self.add_state(worker, members, hosts, Context(id.to_u64() | COLLECTIVE));
        if ![ContextId::WORLD, ContextId::SELF].contains(&id) {
            self.note(Item::Comm(slot));
        }
        let rank = Rank(local.rank_of(self.me).expect("this process is a member"));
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
        self.on(comm.slot.worker, |core| {
            core.release_state(comm.slot.index);
            if comm.public_slot != comm.slot {
                core.release_state(comm.public_slot.index);
            }
        });
    }
}

impl Core {
    pub(crate) fn add_state(&mut self, members: Group, hosts: Hosts, context: Context) -> u32 {
        let rank = Rank(members.rank_of(self.me).expect("this process is a member"));
        let sequence = collectives::Group::new(rank, hosts);
        self.comms.insert(State {
            sequence,
            members,
            context,
            users: 1,
        }) as u32
    }

    pub(crate) fn release_state(&mut self, slot: u32) {
        let state = &mut self.comms[slot as usize];
        state.users -= 1;
        if state.users == 0 {
            self.note_strays(slot);
            self.comms.remove(slot as usize);
        }
    }

    /// Keeps, for finalize, the proof that ranks disagreed on a collective that has finished here.
    pub(crate) fn note_strays(&mut self, slot: u32) {
        let (mut channel, sequence) = self.channel(slot);
        if let Err(error) = sequence.check(&mut channel) {
            self.unreported.get_or_insert(error.into());
        }
    }

    #[inline]
    pub(crate) fn channel(&mut self, slot: u32) -> (Channel<'_>, &collectives::Group) {
        let State {
            sequence,
            members,
            context,
            ..
        } = &self.comms[slot as usize];
        let Self {
            engine,
            posted,
            me,
            bootstrap,
            ..
        } = self;
        (
            Channel {
                engine,
                posted,
                members,
                context: *context,
                me: *me,
                bootstrap,
                spin: None,
            },
            sequence,
        )
    }
}
