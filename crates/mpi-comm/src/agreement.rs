//! The rounds of an agreement on a context ID, as one collective in the background.

use std::sync::{Arc, OnceLock};

use collectives::{Buffers, Collective, GroupId, Reduction, Route, Scheduler, Ticket};
use ctxid::{Agreement, ContextId, Proposal, Step};

use crate::Error;

/// The ID that an agreement ends with.
#[derive(Debug)]
#[must_use]
pub struct PendingId(Arc<OnceLock<ContextId>>);

impl PendingId {
    /// The ID, once the agreement has succeeded.
    pub fn get(&self) -> Result<ContextId, Error> {
        (self.0.get().copied()).ok_or(Error::Argument("the duplicate's request has not succeeded"))
    }
}

fn combine(left: &[u8], right: &mut [u8]) {
    let read = bytemuck::pod_read_unaligned::<Proposal>;
    right.copy_from_slice(bytemuck::bytes_of(&read(left).combine(read(right))));
}

/// Starts the exchanges that `step` needs among the members of `group`, if it needs any. `end_round`
/// passes its arguments to [`ctxid::Allocator::end_round`].
///
/// A member that cannot take part abandons its agreement, and calls [`Scheduler::refuse_persistent`].
///
/// # Safety
/// The scheduler is not dropped while the network can still touch the buffers of its collectives.
pub unsafe fn start_agreement<R: Route<Error: From<collectives::Error<R::Error>>>>(
    scheduler: &mut Scheduler<R>,
    carrier: &mut R::Carrier<'_>,
    group: GroupId,
    step: Step<()>,
    mut end_round: impl FnMut(Agreement<()>, Result<Proposal, R::Error>) -> Result<Step<()>, R::Error>
    + Send
    + 'static,
) -> Result<(PendingId, Option<Ticket>), R::Error> {
    let agreement = match step {
        Step::Agreed(id) => return Ok((PendingId(Arc::new(id.into())), None)),
        Step::Exchange(agreement) => agreement,
    };
    // A `Vec` may move while there are pointers into it.
    let mut proposal = vec![agreement.proposal()];
    let (len, buffers) = (
        size_of::<Proposal>(),
        Buffers::in_place(proposal.as_mut_ptr().cast()),
    );
    let round = Collective::Allreduce {
        len,
        reduction: Reduction::user(len, true, &combine),
    };
    // It is persistent, since the members start other collectives between its rounds, each at its own time.
    // SAFETY: the buffer is one proposal, which `repeat` keeps until the last run has ended.
    let prepared = match unsafe { scheduler.prepare(group, &round, buffers, carrier) } {
        Ok(prepared) => prepared,
        Err(invalid) => {
            let error = || collectives::Error::Invalid(invalid.clone()).into();
            return Err(end_round(agreement, Err(error()))
                .err()
                .unwrap_or_else(error));
        }
    };
    let (agreed, mut current) = (Arc::new(OnceLock::new()), Some(agreement));
    let pending = PendingId(agreed.clone());
    let repeat = move |exchanged: Result<(), collectives::Error<R::Error>>| {
        let combined = exchanged.map(|()| proposal[0]).map_err(Into::into);
        let step = end_round(current.take().expect("a round ran"), combined);
        match step.map_err(collectives::Error::Network)? {
            Step::Agreed(id) => _ = agreed.set(id),
            Step::Exchange(next) => {
                let next = current.insert(next).proposal();
                // SAFETY: there is one element. A slice would invalidate the collective's pointer.
                unsafe { proposal.as_mut_ptr().write(next) };
            }
        }
        Ok(current.is_some())
    };
    Ok((
        pending,
        Some(scheduler.repeat(prepared, Box::new(repeat), carrier)),
    ))
}
