//! Making communicators. Each call is collective.

use std::hash::Hash;
use std::iter;
use std::sync::{Arc, OnceLock};

use bytemuck::{Pod, Zeroable};
use ctxid::{ContextId, Proposal, Step};
use eager_rndv::Peer;
use smallvec::{SmallVec, smallvec};

use super::comm::{ad_hoc_context, both_sides};
use super::{Buffers, Collective, Comm, Reduction, Request, Runtime};
use crate::{Error, Group, Rank, Result, Tag};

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
pub(super) fn proposal_exchange() -> Collective<'static> {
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
    /// A communicator like `comm`, whose messages are apart from its.
    #[track_caller]
    pub fn duplicate(&self, comm: &Comm) -> Result<Comm> {
        Ok(self.copy(comm, self.derive_id(comm)?))
    }

    /// Starts to [`duplicate`](Self::duplicate). There is a request unless no message is needed.
    #[track_caller]
    pub fn start_duplicate(&self, comm: &Comm) -> Result<(Duplication, Option<Request>)> {
        Ok(
            match self.with(|core| core.ids.derive_overlapping(comm.id, ()))? {
                Step::Agreed(id) => (Duplication(Arc::new(id.into())), None),
                Step::Exchange(agreement) => {
                    let agreed = Arc::new(OnceLock::new());
                    let request = self.start_agreement(comm.slot, agreement, agreed.clone())?;
                    (Duplication(agreed), Some(request))
                }
            },
        )
    }

    /// The duplicate of `comm`, once the request from [`start_duplicate`](Self::start_duplicate) has succeeded.
    #[track_caller]
    pub fn finish_duplicate(&self, comm: &Comm, duplication: Duplication) -> Result<Comm> {
        let unfinished = || Error::argument("the duplicate's request has not succeeded");
        Ok(self.copy(comm, *duplication.0.get().ok_or_else(unfinished)?))
    }

    #[track_caller]
    fn copy(&self, comm: &Comm, id: ContextId) -> Comm {
        let (members, hosts) = self.with(|core| {
            let state = &core.comms[comm.slot as usize];
            (state.members.clone(), state.sequence.hosts().clone())
        });
        let mut copy = self.assemble_on(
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
        let me = self.with(|core| core.me) as usize;
        let host = self.hosts.as_ref().map_or(0, |hosts| hosts[me]);
        self.split(comm, key.map(|_| host), key.unwrap_or(0))
    }

    /// The communicator of `group`, for its members. Everyone in `comm` calls,
    /// with groups that are equal or disjoint.
    #[track_caller]
    pub fn create(&self, comm: &Comm, group: &Group) -> Result<Option<Comm>> {
        check_subset(comm, group)?;
        if comm.remote_group().is_none() {
            return self.derive(comm, group.clone(), None);
        }
        let rank = group.rank_of(self.with(|core| core.me));
        self.split(comm, rank.map(|_| 0), rank.unwrap_or(0) as i32)
    }

    /// As [`create`](Self::create), but only the members of `group` need call.
    /// `tag` tells apart calls that run at once.
    #[track_caller]
    pub fn create_group(&self, comm: &Comm, group: &Group, tag: Tag) -> Result<Option<Comm>> {
        check_subset(comm, group)?;
        if !group.contains(self.with(|core| core.me)) {
            return Ok(None);
        }
        self.found(group, None, (comm.id.to_u64(), tag)).map(Some)
    }

    /// The inter-communicator between `local`'s group and another. Its `leader`
    /// alone passes a `bridge`: a communicator and the other leader's rank in it.
    /// `tag` tells apart calls that run at once.
    #[track_caller]
    pub fn connect(
        &self,
        local: &Comm,
        leader: Rank,
        bridge: Option<(&Comm, Rank)>,
        tag: Tag,
    ) -> Result<Comm> {
        local.peer(leader)?;
        // The bridge's ID, and then the other group. If the leader fails, it is left empty.
        let met = (local.rank() == leader).then(|| self.meet_leader(local.group(), bridge, tag));
        let mut news = met
            .as_ref()
            .and_then(|met| met.as_ref().ok().cloned())
            .unwrap_or_default();
        let mut len = [news.len()];
        self.broadcast_values(local, leader, &mut len)?;
        news.resize(len[0], 0);
        self.broadcast_values(local, leader, &mut news)?;
        met.transpose()?;

        let (&bridge, others) = news
            .split_first()
            .ok_or_else(|| Error::argument("the leader could not reach the other group"))?;
        let remote = Group::new(others.iter().map(|&process| process as u32))?;
        // Inverted, to differ from a `create_group` on the bridge with the same tag.
        self.found(local.group(), Some(remote), (!bridge, tag))
    }

    /// The communicator of `local`, which has this process in it, or the inter-communicator between
    /// it and `remote`. It has no parent: the members call, and `name` tells apart calls that run at once.
    #[track_caller]
    pub fn found(&self, local: &Group, remote: Option<Group>, name: impl Hash) -> Result<Comm> {
        if !local.contains(self.with(|core| core.me)) {
            return Err(Error::argument("this process is not in the group"));
        }
        let members = match &remote {
            None => local.clone(),
            Some(remote) if remote.size() == 0 || remote.intersection(local).size() > 0 => {
                return Err(Error::argument(
                    "the groups of an inter-communicator must not overlap or be empty",
                ));
            }
            Some(remote) => both_sides(local, remote),
        };
        let id = self.among(members, name, |slot| {
            self.settle_id(slot, self.with(|core| core.ids.agree(())))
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
        let merged = members.split((), highs.iter().map(|&high| ((), high)))?;
        Ok(self
            .derive(comm, merged, None)?
            .expect("everyone is a member"))
    }

    /// The communicator of `local` and `remote` within `parent`, if this process is in it.
    #[track_caller]
    pub(super) fn derive(
        &self,
        parent: &Comm,
        local: Group,
        remote: Option<Group>,
    ) -> Result<Option<Comm>> {
        let id = self.derive_id(parent)?;
        if local.contains(self.with(|core| core.me))
            && remote.as_ref().is_none_or(|remote| remote.size() > 0)
        {
            return Ok(Some(self.assemble(id, local, remote)));
        }
        self.with(|core| core.ids.free(id))?;
        Ok(None)
    }

    fn derive_id(&self, parent: &Comm) -> Result<ContextId> {
        let step = self.with(|core| core.ids.derive(parent.id, ()))?;
        self.settle_id(parent.slot, step)
    }

    /// Lends `work` a slot for collectives among `members`, who all pass the same `name`.
    fn among<R>(&self, members: Group, name: impl Hash, work: impl FnOnce(u32) -> R) -> R {
        let hosts = self.hosts_of(&members);
        let slot = self.with(|core| core.add_state(members, hosts, ad_hoc_context(name)));
        let result = work(slot);
        self.with(|core| core.release_state(slot));
        result
    }

    /// Runs an agreement to its end. The runtime is free between exchanges, so
    /// that agreements on other threads can interleave.
    fn settle_id(&self, slot: u32, mut step: Step<()>) -> Result<ContextId> {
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
                self.with(|core| core.ids.abandon(agreement));
                return Err(error);
            }
            step = self.with(|core| core.ids.advance(agreement, proposal))?;
        }
    }

    /// The members on both sides of `comm`, and the `value` of each.
    fn share<T: Pod>(&self, comm: &Comm, value: T) -> Result<(Group, SmallVec<[T; 16]>)> {
        let members = self.with(|core| core.comms[comm.slot as usize].members.clone());
        let mut values: SmallVec<[T; 16]> = smallvec![value; members.size() as usize];
        // SAFETY: there is a value for each member.
        unsafe { self.allgather_values(comm.slot, &mut values, 1) }?;
        Ok((members, values))
    }

    /// Fills in the other members' blocks of `values`.
    ///
    /// # Safety
    /// There are `block` values for each member of `slot`.
    unsafe fn allgather_values<T: Pod>(
        &self,
        slot: u32,
        values: &mut [T],
        block: usize,
    ) -> Result<()> {
        let block = block * size_of::<T>();
        let buffers = Buffers::in_place(values.as_mut_ptr().cast());
        // SAFETY: the caller's promise, and the buffer is plain data that outlives the call.
        unsafe { self.run_on(slot, &Collective::Allgather { block }, buffers) }
    }

    fn broadcast_values<T: Pod>(&self, comm: &Comm, root: Rank, values: &mut [T]) -> Result<()> {
        let broadcast = Collective::Broadcast {
            root,
            len: size_of_val(values),
        };
        // SAFETY: the buffer is that long, is plain data, and outlives the call.
        unsafe {
            self.run(
                comm,
                &broadcast,
                Buffers::in_place(values.as_mut_ptr().cast()),
            )
        }
    }

    /// Swaps groups with the other leader, out of reach of the program's receives on the bridge.
    fn meet_leader(
        &self,
        ours: &Group,
        bridge: Option<(&Comm, Rank)>,
        tag: Tag,
    ) -> Result<Vec<u64>> {
        let (bridge, other) = bridge.ok_or_else(|| Error::argument("the leader needs a bridge"))?;
        let (id, Peer(other)) = (bridge.id.to_u64(), bridge.peer(other)?);
        let me = self.with(|core| core.me);
        let leaders = both_sides(&Group::single(me), &Group::single(other));
        let theirs = usize::from(me < other);
        self.among(leaders, ("leaders", id, tag), |slot| {
            let mut sizes = [ours.size() as usize; 2];
            // SAFETY: there are at most two leaders.
            unsafe { self.allgather_values(slot, &mut sizes, 1) }?;
            let block = sizes[0].max(sizes[1]);
            let padded: Vec<_> = ours.iter().chain(iter::repeat(0)).take(block).collect();
            let mut both = padded.repeat(2);
            // SAFETY: as above.
            unsafe { self.allgather_values(slot, &mut both, block) }?;
            let others = both[theirs * block..][..sizes[theirs]].iter();
            Ok(iter::once(id)
                .chain(others.map(|&process| process.into()))
                .collect())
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
