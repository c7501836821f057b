//! Making communicators. Each call is collective.

use std::hash::Hash;
use std::iter;
use std::sync::{Arc, OnceLock};

use bytemuck::{Pod, Zeroable};
use collectives::Blocking;
use ctxid::{ContextId, Proposal, Step};
use eager_rndv::Peer;

use super::comm::{Slot, ad_hoc_context};
use super::{Buffers, Collective, Comm, Reduction, Request, Runtime};
use crate::{Error, Group, Rank, Result, Tag, lock};

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Choice {
    /// One more than the colour, or zero for none.
    colour: u64,
    key: i64,
}

/// A duplicate in the making, for [`Runtime::finish_duplicate`].
#[derive(Debug)]
#[must_use]
pub struct Duplication(Arc<OnceLock<ContextId>>);

/// The allreduce of a round of an agreement.
pub(crate) fn proposal_exchange() -> Collective<'static> {
    fn combine(left: &[u8], right: &mut [u8]) {
        let read = bytemuck::pod_read_unaligned::<Proposal>;
        let combined = read(left).combine(read(right));
        right.copy_from_slice(bytemuck::bytes_of(&combined));
    }
    let len = size_of::<Proposal>();
    Collective::Allreduce {
        len,
        reduction: Reduction::user(len, true, &combine),
    }
}

impl Runtime {
    /// Gives back `checked`, the outcome of checking this rank's arguments, unless that failed on
    /// another rank of `comm`. So all go on to the collective call, or none does.
    pub fn check_together<T, E: From<Error>>(
        &self,
        comm: &Comm,
        checked: Result<T, E>,
    ) -> Result<T, E> {
        let first = self.members(comm.slot).first_to_object(checked.is_err());
        let value = checked?;
        match first? {
            None => Ok(value),
            Some(rank) => Err(Error::argument(format!("{rank} gave a bad argument")).into()),
        }
    }

    /// A communicator like `comm`, whose messages are apart from its.
    #[track_caller]
    pub fn duplicate(&self, comm: &Comm) -> Result<Comm> {
        let id = self.derive_id(comm)?;
        Ok(self.copy(comm, id, self.worker_of(id)))
    }

    /// As [`duplicate`](Self::duplicate), on the worker that has the windows.
    #[track_caller]
    pub(crate) fn duplicate_for_window(&self, comm: &Comm) -> Result<Comm> {
        Ok(self.copy(comm, self.derive_id(comm)?, 0))
    }

    /// Starts to [`duplicate`](Self::duplicate). There is a request unless no message is needed.
    #[track_caller]
    pub fn start_duplicate(&self, comm: &Comm) -> Result<(Duplication, Option<Request>)> {
        let step = lock(&self.ids).derive_overlapping(comm.id, ())?;
        Ok(match step {
            Step::Agreed(id) => (Duplication(Arc::new(id.into())), None),
            Step::Exchange(agreement) => {
                let agreed = Arc::new(OnceLock::new());
                let request = self.start_agreement(comm.slot, agreement, agreed.clone())?;
                (Duplication(agreed), Some(request))
            }
        })
    }

    /// The duplicate of `comm`, once the request from [`start_duplicate`](Self::start_duplicate) has succeeded.
    #[track_caller]
    pub fn finish_duplicate(&self, comm: &Comm, duplication: Duplication) -> Result<Comm> {
        let unfinished = || Error::argument("the duplicate's request has not succeeded");
        let id = *duplication.0.get().ok_or_else(unfinished)?;
        Ok(self.copy(comm, id, self.worker_of(id)))
    }

    #[track_caller]
    fn copy(&self, comm: &Comm, id: ContextId, worker: u8) -> Comm {
        let (members, hosts) = self.on(comm.slot.worker, |core| {
            let state = &core.comms[comm.slot.index as usize];
            (state.members.clone(), state.sequence.hosts().clone())
        });
        let mut copy = self.assemble_on(
            worker,
            id,
            comm.group().clone(),
            comm.remote_group().cloned(),
            members,
            hosts,
        );
        copy.topology.clone_from(&comm.topology);
        copy
    }

    /// The communicator of those who chose the same `colour`, ordered by `key`
    /// and then by rank. An inter-communicator needs the colour on both sides.
    #[track_caller]
    pub fn split(&self, comm: &Comm, colour: Option<u32>, key: i32) -> Result<Option<Comm>> {
        let colour = colour.map_or(0, |colour| u64::from(colour) + 1);
        let (members, choices) = self.share(
            comm,
            Choice {
                colour,
                key: key.into(),
            },
        )?;
        let choices = choices.as_ref();
        let part = |side: &Group| {
            let choice = |process| choices[members.rank_of(process).expect("a member") as usize];
            side.split(
                colour,
                side.iter()
                    .map(choice)
                    .map(|choice| (choice.colour, choice.key)),
            )
        };
        let local = if colour == 0 {
            Group::EMPTY
        } else {
            part(comm.group())?
        };
        self.derive(comm, local, comm.remote_group().map(part).transpose()?)
    }

    /// The communicator of those who share this process's host and pass a `key`.
    #[track_caller]
    pub fn split_by_host(&self, comm: &Comm, key: Option<i32>) -> Result<Option<Comm>> {
        let me = self.me as usize;
        let host = self.hosts.as_ref().map_or(0, |hosts| hosts[me]);
        self.split(comm, key.map(|_| host), key.unwrap_or(0))
    }

    /// The communicator of `group`, for its members. Everyone in `comm` calls,
    /// with groups that are equal or disjoint.
    #[track_caller]
    pub fn create(&self, comm: &Comm, group: &Group) -> Result<Option<Comm>> {
        // A rank with a bad group still takes part, or its later IDs would differ from the others'.
        let checked = check_subset(comm, group);
        let group = checked.as_ref().map_or(Group::EMPTY, |()| group.clone());
        let made = if comm.remote_group().is_none() {
            self.derive(comm, group, None)
        } else {
            let rank = group.rank_of(self.me);
            self.split(comm, rank.map(|_| 0), rank.unwrap_or(0) as i32)
        };
        checked.and(made)
    }

    /// As [`create`](Self::create), but only the members of `group` need call.
    /// `tag` tells apart calls that run at once.
    #[track_caller]
    pub fn create_group(&self, comm: &Comm, group: &Group, tag: Tag) -> Result<Option<Comm>> {
        check_subset(comm, group)?;
        if !group.contains(self.me) {
            return Ok(None);
        }
        self.found(group, None, (comm.id.to_u64(), tag)).map(Some)
    }

    /// The inter-communicator between `local`'s group and another. Its `leader`
    /// alone passes a `bridge`: a communicator and the other leader's rank in it.
    /// `tag` tells apart calls that run at once.
    ///
    /// A bad argument on one rank fails the call on its whole side, and on the other too if the
    /// leader can reach it.
    #[track_caller]
    pub fn connect(
        &self,
        local: &Comm,
        leader: Rank,
        bridge: Option<(&Comm, Rank)>,
        tag: Tag,
    ) -> Result<Comm> {
        let checked = self.check_together(local, local.peer(leader));
        let ours = checked.is_ok().then(|| local.group());
        let met = (local.rank() == leader).then(|| self.meet_leader(ours, bridge, tag));
        checked?;
        let mut card = met.iter().flatten().flatten().copied().collect();
        self.members(local.slot).broadcast_list(leader, &mut card)?;
        met.transpose()?;

        let Some((name, others)) = card.split_first() else {
            return Err(Error::argument(
                "the leader or a rank of the other group gave a bad argument",
            ));
        };
        let remote = Group::new(others.iter().map(|&process| process as u32))?;
        self.found(local.group(), Some(remote), name)
    }

    /// The communicator of `local`, which has this process in it, or the inter-communicator between
    /// it and `remote`. It has no parent: the members call, and `name` tells apart calls that run at once.
    #[track_caller]
    pub fn found(&self, local: &Group, remote: Option<Group>, name: impl Hash) -> Result<Comm> {
        if !local.contains(self.me) {
            return Err(Error::argument("this process is not in the group"));
        }
        let members = match &remote {
            None => local.clone(),
            Some(remote) if remote.size() == 0 || remote.intersection(local).size() > 0 => {
                return Err(Error::argument(
                    "the groups of an inter-communicator must not overlap or be empty",
                ));
            }
            Some(remote) => local.join(remote),
        };
        let id = self.among(members, name, |slot| {
            let step = lock(&self.ids).agree(());
            self.settle_id(slot, step)
        })?;
        Ok(self.assemble(id, local.clone(), remote))
    }

    /// The communicator of both sides of an inter-communicator. A side that says
    /// `high` comes after one that does not.
    #[track_caller]
    pub fn merge(&self, comm: &Comm, high: bool) -> Result<Comm> {
        if comm.remote_group().is_none() {
            return Err(Error::argument("only an inter-communicator can be merged"));
        }
        let (members, highs) = self.share(comm, u8::from(high))?;
        let merged = members.split((), highs.as_ref().iter().map(|&high| ((), high)))?;
        Ok(self
            .derive(comm, merged, None)?
            .expect("everyone is a member"))
    }

    /// The communicator of `local` and `remote` within `parent`, if this process is in it.
    #[track_caller]
    pub(crate) fn derive(
        &self,
        parent: &Comm,
        local: Group,
        remote: Option<Group>,
    ) -> Result<Option<Comm>> {
        let id = self.derive_id(parent)?;
        if local.contains(self.me) && remote.as_ref().is_none_or(|remote| remote.size() > 0) {
            return Ok(Some(self.assemble(id, local, remote)));
        }
        lock(&self.ids).free(id)?;
        Ok(None)
    }

    fn derive_id(&self, parent: &Comm) -> Result<ContextId> {
        let step = lock(&self.ids).derive(parent.id, ())?;
        self.settle_id(parent.slot, step)
    }

    /// Lends `work` a slot for collectives among `members`, who all pass the same `name`.
    fn among<R>(&self, members: Group, name: impl Hash, work: impl FnOnce(Slot) -> R) -> R {
        let hosts = self.hosts_of(&members);
        let slot = self.add_state(0, members, hosts, ad_hoc_context(name));
        let result = work(slot);
        self.with(|core| core.release_state(slot.index));
        result
    }

    /// Runs an agreement to its end. The runtime is free between exchanges, so
    /// that agreements on other threads can interleave.
    fn settle_id(&self, slot: Slot, mut step: Step<()>) -> Result<ContextId> {
        loop {
            let agreement = match step {
                Step::Agreed(id) => return Ok(id),
                Step::Exchange(agreement) => agreement,
            };
            let mut proposal = agreement.proposal();
            // SAFETY: the buffer is `len` bytes of plain data, and outlives the call.
            if let Err(error) = unsafe {
                self.run_on(
                    slot,
                    &proposal_exchange(),
                    Buffers::in_place((&raw mut proposal).cast()),
                )
            } {
                lock(&self.ids).abandon(agreement);
                return Err(error);
            }
            step = lock(&self.ids).advance(agreement, proposal)?;
        }
    }

    /// The members on both sides of `comm`, and the `value` of each.
    fn share<T: Pod>(&self, comm: &Comm, value: T) -> Result<(Group, impl AsRef<[T]>)> {
        let members = self.on(comm.slot.worker, |core| {
            core.comms[comm.slot.index as usize].members.clone()
        });
        Ok((members, self.members(comm.slot).allgather_one(value)?))
    }

    /// Swaps cards with the other leader, out of reach of the program's receives on the bridge. A
    /// card has a name for the call and then a group. It is blank if that side has given up.
    fn meet_leader(
        &self,
        ours: Option<&Group>,
        bridge: Option<(&Comm, Rank)>,
        tag: Tag,
    ) -> Result<Vec<u64>> {
        let (bridge, other) =
            bridge.ok_or_else(|| Error::argument("the leader needs a bridge of this job"))?;
        let (me, Peer(other)) = (self.me, bridge.peer(other)?);
        // Other leaders may use the same bridge and tag at the same time, even for the same groups.
        let call = (bridge.id, tag, me.min(other), me.max(other));
        let card = |ours: &Group| {
            let name = ad_hoc_context(call).0;
            iter::once(name).chain(ours.iter().map(u64::from)).collect()
        };
        let leaders = Group::single(me).join(&Group::single(other));
        let cards: Vec<_> = (leaders.iter())
            .map(|leader| ours.filter(|_| leader == other).map_or(Vec::new(), card))
            .collect();
        self.among(leaders, call, |slot| {
            self.members(slot).alltoall_lists(&cards)
        })
    }
}

fn check_subset(comm: &Comm, group: &Group) -> Result<()> {
    let outside = || Error::argument("the group has members that are not in the communicator");
    group
        .is_subset(comm.group())
        .then_some(())
        .ok_or_else(outside)
}
