//! Making communicators. Each call is collective.

use std::hash::Hash;

use collectives::Blocking;
use ctxid::leaders::Vote;
use ctxid::{ContextId, Step};

use crate::collective::Members;
use crate::context::ad_hoc_context;
use crate::{
    Buffers, Collective, Comm, Duplication, Error, Group, Rank, Request, Result, Runtime, Tag, lock,
};

impl Runtime {
    /// Gives back `checked`, the outcome of checking this rank's arguments, unless that failed on
    /// another rank of `comm`. So all go on to the collective call, or none does.
    pub fn check_together<T, E: From<Error>>(
        &self,
        comm: &Comm,
        checked: Result<T, E>,
    ) -> Result<T, E> {
        let first = (self.members(comm)).and_then(|mut all| all.first_to_object(checked.is_err()));
        let value = checked?;
        match first? {
            None => Ok(value),
            Some(rank) => Err(blame(rank).into()),
        }
    }

    /// A communicator like `comm`, whose messages are apart from its.
    #[track_caller]
    pub fn duplicate(&self, comm: &Comm) -> Result<Comm> {
        let id = self.derive_id(comm, &self.members(comm)?)?;
        Ok(self.copy(comm, id, self.worker_of(id)))
    }

    /// As [`duplicate`](Self::duplicate), on the worker that has the windows.
    #[track_caller]
    pub(crate) fn duplicate_for_window(&self, comm: &Comm) -> Result<Comm> {
        Ok(self.copy(comm, self.derive_id(comm, &self.convene(comm)?)?, 0))
    }

    /// Starts to [`duplicate`](Self::duplicate). There is a request unless no message is needed.
    #[track_caller]
    pub fn start_duplicate(&self, comm: &Comm) -> Result<(Duplication, Option<Request>)> {
        let _turn = self.members(comm)?;
        let step = lock(&self.ids).derive_overlapping(comm.id, ())?;
        self.start_agreement(comm.slot, step)
    }

    /// As [`refuse`](Self::refuse), in place of a duplicate of either kind. Most of those need no
    /// message, so the others may succeed, and fail only in a collective on their duplicate.
    #[cold]
    pub fn refuse_duplicate(&self, comm: &Comm) {
        let Ok(_turn) = self.members(comm) else {
            return;
        };
        let step = lock(&self.ids).derive_overlapping(comm.id, ());
        match step {
            Ok(Step::Agreed(id)) => self.free(self.copy(comm, id, self.worker_of(id))),
            Ok(Step::Exchange(agreement)) => {
                lock(&self.ids).abandon(agreement);
                self.on(comm.slot.worker, |core| {
                    let (scheduler, carrier) = &mut core.scheduler();
                    scheduler.refuse_persistent(comm.slot.index, carrier);
                });
            }
            Err(_) => {}
        }
    }

    /// The duplicate of `comm`, once the request from [`start_duplicate`](Self::start_duplicate) has succeeded.
    #[track_caller]
    pub fn finish_duplicate(&self, comm: &Comm, duplication: Duplication) -> Result<Comm> {
        let id = duplication.id()?;
        Ok(self.copy(comm, id, self.worker_of(id)))
    }

    #[track_caller]
    fn copy(&self, comm: &Comm, id: ContextId, worker: u8) -> Comm {
        let (members, hosts) = self.on(comm.slot.worker, |core| {
            let (group, route) = core.collectives.group(comm.slot.index);
            (route.members.clone(), group.hosts().clone())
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
        let mut all = match comm.remote_group() {
            None => self.members(comm)?,
            Some(_) => self.convene(comm)?,
        };
        let choices = all.allgather_one([colour.map_or(-1, i64::from), key.into()])?;
        let (members, choices) = (comm.members(), choices.as_ref());
        let part = |side: &Group, colour: u32| {
            let choice = |process| choices[members.rank_of(process).expect("a member") as usize];
            side.split(
                colour.into(),
                side.iter().map(choice).map(<(i64, i64)>::from),
            )
        };
        let part = |side| colour.map_or(Ok(Group::EMPTY), |colour| part(side, colour));
        self.derive(
            comm,
            &all,
            part(comm.group())?,
            comm.remote_group().map(part).transpose()?,
        )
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
        // A rank with a bad group still takes part, since the groups without it do not need it.
        let checked = check_subset(comm, group);
        let group = checked.as_ref().map_or(Group::EMPTY, |()| group.clone());
        if comm.remote_group().is_some() {
            let rank = group.rank_of(self.me);
            return checked.and(self.split(comm, rank.map(|_| 0), rank.unwrap_or(0) as i32));
        }
        let mut all = self.members(comm)?;
        let objections = all.allgather_one(u8::from(checked.is_err()))?;
        let mut ranks = group
            .iter()
            .filter_map(|member| comm.group().rank_of(member));
        let objector = ranks.find(|&rank| objections.as_ref()[rank as usize] != 0);
        drop(ranks);
        let made = self.derive(comm, &all, objector.map_or(group, |_| Group::EMPTY), None);
        checked.and(objector.map_or(made, |rank| Err(blame(Rank(rank)))))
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
    /// A bad argument on one rank fails the call in both groups, unless it is the leader's bridge,
    /// without which the other group cannot be reached.
    #[track_caller]
    pub fn connect(
        &self,
        local: &Comm,
        leader: Rank,
        bridge: Option<(&Comm, Rank)>,
        tag: Tag,
    ) -> Result<Comm> {
        let introduced = self.introduce(local, Vote::new(Some(leader.0), false), bridge, Some(tag));
        let (name, remote) = local.peer(leader).and(introduced)?;
        self.found(local.group(), Some(remote), name)
    }

    /// Takes the place of [`connect`](Self::connect), and fails it in both groups. `None` stands for a
    /// bad argument. It waits for the others, since this rank may be the leader.
    #[cold]
    pub fn refuse_connect(
        &self,
        local: &Comm,
        leader: Rank,
        bridge: Option<(&Comm, Rank)>,
        tag: Option<Tag>,
    ) {
        let _ = self.introduce(local, Vote::new(Some(leader.0), true), bridge, tag);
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
        let group = collectives::Group::new(self.rank_in(&members), self.hosts_of(&members));
        let slot = self.add_group(0, group, members, ad_hoc_context(name));
        let step = lock(&self.ids).agree(());
        let id = self.agree_on_id(slot, step);
        self.remove_group(slot);
        Ok(self.assemble(id?, local.clone(), remote))
    }

    /// The communicator of both sides of an inter-communicator. A side that says
    /// `high` comes after one that does not.
    #[track_caller]
    pub fn merge(&self, comm: &Comm, high: bool) -> Result<Comm> {
        if comm.remote_group().is_none() {
            self.refuse(comm);
            return Err(Error::argument("only an inter-communicator can be merged"));
        }
        let mut all = self.convene(comm)?;
        let highs = all.allgather_one(u8::from(high))?;
        let merged = comm
            .members()
            .split((), highs.as_ref().iter().map(|&high| ((), high)))?;
        Ok((self.derive(comm, &all, merged, None)?).expect("everyone is a member"))
    }

    /// The members of `comm`, once it is clear that none of them has [refused](Self::refuse). An ID
    /// may be taken with no message, and must be taken by all or by none.
    pub(crate) fn convene<'a>(&'a self, comm: &'a Comm) -> Result<Members<'a>> {
        // SAFETY: a barrier touches no memory.
        unsafe { self.run(comm, &Collective::Barrier, Buffers::NONE) }?;
        self.members(comm)
    }

    /// The communicator of `local` and `remote` within `parent`, if this process is in it.
    #[track_caller]
    pub(crate) fn derive(
        &self,
        parent: &Comm,
        all: &Members<'_>,
        local: Group,
        remote: Option<Group>,
    ) -> Result<Option<Comm>> {
        let id = self.derive_id(parent, all)?;
        if local.contains(self.me) && remote.as_ref().is_none_or(|remote| remote.size() > 0) {
            return Ok(Some(self.assemble(id, local, remote)));
        }
        lock(&self.ids).free(id)?;
        Ok(None)
    }

    fn derive_id(&self, parent: &Comm, _turn: &Members<'_>) -> Result<ContextId> {
        let step = lock(&self.ids).derive(parent.id, ())?;
        self.agree_on_id(parent.slot, step)
    }
}

fn blame(rank: Rank) -> Error {
    Error::argument(format!("{rank} gave a bad argument"))
}

fn check_subset(comm: &Comm, group: &Group) -> Result<()> {
    let outside = || Error::argument("the group has members that are not in the communicator");
    group
        .is_subset(comm.group())
        .then_some(())
        .ok_or_else(outside)
}
