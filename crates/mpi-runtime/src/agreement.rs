//! Carries ctxid's exchanges: the rounds of an agreement, and the meeting of two groups' leaders.

use std::ptr::NonNull;
use std::sync::{Arc, OnceLock};

use collectives::Blocking;
use ctxid::leaders::{Election, Vote};
use ctxid::{ContextId, Proposal, Step};
use eager_rndv::{Envelope, Pattern};

use crate::comm::Slot;
use crate::context::ad_hoc_context;
use crate::request::Kind;
use crate::{Buffers, Collective, Comm, Destination, Engine, Error, Group, Message, Mode, Origin};
use crate::{Rank, Reduction, Request, Result, Runtime, Tag, lock};

/// A duplicate in the making, for [`Runtime::finish_duplicate`].
#[derive(Debug, Default)]
#[must_use]
pub struct Duplication(Arc<OnceLock<ContextId>>);

impl Duplication {
    pub(crate) fn id(&self) -> Result<ContextId> {
        let unfinished = || Error::argument("the duplicate's request has not succeeded");
        self.0.get().copied().ok_or_else(unfinished)
    }
}

fn combine(left: &[u8], right: &mut [u8]) {
    let read = bytemuck::pod_read_unaligned::<Proposal>;
    right.copy_from_slice(bytemuck::bytes_of(&read(left).combine(read(right))));
}

impl Runtime {
    /// Runs an agreement among the members of `slot` to its end.
    pub(crate) fn agree_on_id(&self, slot: Slot, step: Step<()>) -> Result<ContextId> {
        if let Step::Agreed(id) = step {
            return Ok(id);
        }
        let (agreed, request) = self.start_agreement(slot, step)?;
        request.map(|request| self.wait(request)).transpose()?;
        agreed.id()
    }

    #[track_caller]
    pub(crate) fn start_agreement(
        &self,
        slot: Slot,
        step: Step<()>,
    ) -> Result<(Duplication, Option<Request>)> {
        let agreement = match step {
            Step::Agreed(id) => return Ok((Duplication(Arc::new(id.into())), None)),
            Step::Exchange(agreement) => agreement,
        };
        // A `Vec` may move while there are pointers into it.
        let mut proposal = vec![agreement.proposal()];
        let (len, buffers) = (
            size_of::<Proposal>(),
            Buffers::in_place(proposal.as_mut_ptr().cast()),
        );
        let (result, ids, mut current) =
            (Duplication::default(), self.ids.clone(), Some(agreement));
        let agreed = result.0.clone();
        let end_round = move |exchanged: Result<(), collectives::Error<Error>>| {
            let combined = exchanged.map(|()| proposal[0]).map_err(Error::from);
            let step = lock(&ids).end_round(current.take().expect("a round ran"), combined);
            match step.map_err(collectives::Error::Network)? {
                Step::Agreed(id) => _ = agreed.set(id),
                // SAFETY: there is one element. A slice would invalidate the collective's pointer.
                Step::Exchange(next) => unsafe {
                    proposal.as_mut_ptr().write(current.insert(next).proposal())
                },
            }
            Ok(current.is_some())
        };
        let round = Collective::Allreduce {
            len,
            reduction: Reduction::user(len, true, &combine),
        };
        let ticket = self.on(slot.worker, |core| {
            let (scheduler, carrier) = &mut core.scheduler();
            // Persistent, since the members start other collectives between its rounds, each at its own time.
            // SAFETY: the buffer is one proposal, which `end_round` keeps until the last run has ended.
            let prepared = unsafe { scheduler.prepare(slot.index, &round, buffers, carrier) };
            prepared.map(|prepared| scheduler.repeat(prepared, Box::new(end_round), carrier))
        })?;
        Ok((
            result,
            Some(self.issue(slot.worker, Kind::Collective(ticket))),
        ))
    }

    /// The name of the call and the other group, by the protocol of [`ctxid::leaders`].
    pub(crate) fn introduce(
        &self,
        local: &Comm,
        vote: Vote,
        bridge: Option<(&Comm, Rank)>,
        tag: Option<Tag>,
    ) -> Result<(u64, Group)> {
        let mut side = self.members(local)?;
        let election = Election::count(side.allgather_one(vote)?.as_ref());
        let mut greeting = Vec::new();
        if let Some(leader) = election.leader().map(Rank) {
            let met = (local.rank() == leader).then(|| self.meet(election, local, bridge, tag));
            greeting.extend(met.iter().flatten().flatten());
            side.broadcast_list(leader, &mut greeting)?;
            met.transpose()?;
        }
        let read = election.read(&greeting);
        let (name, others) = read.map_err(|refusal| Error::argument(refusal.to_string()))?;
        Ok((name, Group::new(others)?))
    }

    /// Swaps greetings with the other leader, out of reach of the program's receives on the bridge.
    /// The greeting of a leader whose own `tag` is bad matches any tag, and it accepts any.
    fn meet(
        &self,
        election: Election,
        local: &Comm,
        bridge: Option<(&Comm, Rank)>,
        tag: Option<Tag>,
    ) -> Result<Vec<u64>> {
        let (bridge, other) =
            bridge.ok_or_else(|| Error::argument("the leader needs a bridge of this job"))?;
        let (peer, worker) = (bridge.peer(other)?, 0);
        // Other leaders may use the same bridge and tag at the same time, even for the same groups.
        let context = ad_hoc_context((bridge.id, self.me.min(peer.0), self.me.max(peer.0)));
        let ours = election.greeting(ad_hoc_context((context, tag)).0, local.group().iter());
        let envelope = Envelope {
            peer,
            context,
            tag: tag.unwrap_or(Tag(0)),
            word: tag.is_none().into(),
        };
        let pattern = Pattern {
            peer: Some(peer),
            context,
            tag: None,
        };
        let is_awaited = |theirs: &Envelope| {
            theirs.peer == peer && (theirs.word == 1 || tag.is_none_or(|tag| tag == theirs.tag))
        };
        let claim = |engine: &mut Engine, _| {
            let mut waiting = engine.unexpected(context).map(|status| status.envelope);
            engine.claim(waiting.find(is_awaited)?.into())
        };
        let bytes = NonNull::from(bytemuck::cast_slice::<_, u8>(&ours));
        // SAFETY: nothing returns before the wait for this send.
        let send =
            unsafe { self.start_send_to(Destination { envelope, worker }, bytes, Mode::Standard) };
        let theirs = self
            .search(Origin { pattern, worker }, true, claim)
            .and_then(|found| {
                let message = Message(found.expect("the search blocks"), worker);
                let mut theirs = vec![0; message.status().count::<u64>()];
                let bytes = NonNull::from(bytemuck::cast_slice_mut::<_, u8>(&mut theirs));
                // SAFETY: the receive ends here, and any bytes are numbers.
                self.wait(unsafe { self.start_recv_claimed(message, bytes) })?;
                Ok(theirs)
            });
        send.map(|send| self.wait(send)).transpose().and(theirs)
    }
}
