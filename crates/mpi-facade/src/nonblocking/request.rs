//! The handle of one operation in flight, and sets of them.
//!
//! A request is built last and always inlined, so that it can live in registers. Were it moved
//! through memory, the loads would wait for the send's store to a contended cache line.

use std::mem::ManuallyDrop;

use super::Outcome;
use super::buffer::Lent;
use super::scope::Scope;
use crate::Result;
use crate::op::resume_panic;
use crate::raw::{self, Completions, Runtime};

/// An operation in flight, which holds its buffers `O` until it is waited for.
///
/// Dropping it never waits, and the operation goes on. A scope waits for it at its end. Only a
/// receive whose data nobody could see is withdrawn, which leaves its message for the next receive.
pub struct Request<'a, O: Outcome> {
    runtime: &'a Runtime,
    /// `None` for a send that completed at once.
    flight: Option<Flight<'a>>,
    buffers: ManuallyDrop<Lent<O>>,
}

pub(super) struct Flight<'a> {
    pub(super) request: raw::Request,
    /// The scope that knows the request, and its key there.
    pub(super) scope: Option<(&'a Scope, usize)>,
    /// A user's reduction, to be kept as long as the buffers.
    pub(super) function: Option<Box<dyn Send>>,
}

impl<'a, O: Outcome> Request<'a, O> {
    #[inline(always)]
    pub(super) fn new(runtime: &'a Runtime, flight: Option<Flight<'a>>, buffers: Lent<O>) -> Self {
        Self {
            runtime,
            flight,
            buffers: ManuallyDrop::new(buffers),
        }
    }

    /// Waits until the operation has ended, and gives back its buffers.
    #[inline(always)]
    pub fn wait(self) -> Result<O> {
        // The wait unwinds only once the job has halted, and then the buffers are best leaked.
        let mut this = ManuallyDrop::new(self);
        let mut status = None;
        if let Some(flight) = &this.flight {
            status = Some(this.runtime.wait(flight.request));
            if let Some((scope, key)) = flight.scope {
                scope.remove(key);
            }
        }
        this.flight = None;
        // SAFETY: the operation has let go of them, and `drop` will not run.
        let outcome = unsafe { ManuallyDrop::take(&mut this.buffers) }.into_inner();
        match status {
            Some(status) => outcome.complete(status.inspect_err(resume_panic)?),
            None => Ok(outcome),
        }
    }

    /// Makes progress once, and says whether [`wait`](Self::wait) would return at once.
    pub fn is_complete(&self) -> bool {
        self.runtime
            .test(|completions| self.has_ended(completions).then_some(()))
            .is_some()
    }

    /// Asks for a send or receive to end with [`ErrorKind::Cancelled`](crate::ErrorKind::Cancelled),
    /// unless it has matched already.
    pub fn cancel(&self) {
        self.flight
            .iter()
            .for_each(|flight| self.runtime.cancel(&flight.request));
    }

    #[inline]
    fn has_succeeded(&self, completions: &Completions<'_>) -> bool {
        (self.flight.as_ref())
            .is_none_or(|flight| completions.status(&flight.request).is_some_and(O::accepts))
    }

    #[inline]
    fn has_ended(&self, completions: &Completions<'_>) -> bool {
        self.flight
            .as_ref()
            .is_none_or(|flight| completions.is_complete(&flight.request))
    }
}

impl<O: Outcome> Drop for Request<'_, O> {
    #[inline(always)]
    fn drop(&mut self) {
        // SAFETY: the field is not used again.
        let buffers = unsafe { ManuallyDrop::take(&mut self.buffers) };
        let Some(flight) = self.flight.take() else {
            return;
        };
        // A scope waits for its requests, and borrowed buffers need no keeping.
        if flight.scope.is_none() || flight.function.is_some() || std::mem::needs_drop::<O>() {
            let scope = flight.scope.map(|(scope, _)| scope);
            let_go(
                self.runtime,
                scope,
                flight.request,
                flight.function,
                buffers,
            );
        }
    }
}

/// Has the scope, or else the runtime, keep what a request without a handle needs.
#[inline(never)]
fn let_go<O: Outcome>(
    runtime: &Runtime,
    scope: Option<&Scope>,
    request: raw::Request,
    function: Option<Box<dyn Send>>,
    buffers: Lent<O>,
) {
    let owner: Box<dyn Send + '_> = Box::new((buffers, function));
    // SAFETY: only the lifetime changes, and dropping an outcome touches nothing that it borrows.
    let owner = unsafe { std::mem::transmute::<Box<dyn Send + '_>, Box<dyn Send>>(owner) };
    if runtime.is_halted() {
        return std::mem::forget(owner);
    }
    // Only a scope's borrowed buffers, which need no dropping, can be read after the request is gone.
    if O::IS_RECEIVE && (scope.is_none() || std::mem::needs_drop::<O>()) {
        runtime.withdraw(&request);
    }
    match scope {
        Some(scope) => scope.keep(owner),
        None => runtime.detach(request, owner),
    }
}

/// Requests of one job, to be waited for together or as they end. Each is known
/// by the index that [`push`](Self::push) gave it.
pub struct Requests<'a, O: Outcome> {
    /// In no order.
    pending: Vec<(usize, Request<'a, O>)>,
    pushed: usize,
}

impl<'a, O: Outcome> Requests<'a, O> {
    /// An empty set.
    pub fn new() -> Self {
        Self {
            pending: Vec::new(),
            pushed: 0,
        }
    }

    /// Adds a request, and returns its index: 0, 1, 2 and so on.
    ///
    /// # Panics
    /// If it belongs to another job than the others.
    pub fn push(&mut self, request: Request<'a, O>) -> usize {
        if let Some((_, other)) = self.pending.first() {
            crate::comm::check_same_job(other.runtime, request.runtime).unwrap();
        }
        self.pending.push((self.pushed, request));
        self.pushed += 1;
        self.pushed - 1
    }

    /// How many are left.
    pub fn len(&self) -> usize {
        self.pending.len()
    }

    /// Whether none is left.
    pub fn is_empty(&self) -> bool {
        self.pending.is_empty()
    }

    /// Waits for any one to end, and removes it. `None` if the set is empty.
    pub fn wait_any(&mut self) -> Option<(usize, Result<O>)> {
        let position = self
            .pending
            .first()?
            .1
            .runtime
            .wait_until(|completions| self.ended(completions));
        Some(self.remove(position))
    }

    /// As [`wait_any`](Self::wait_any), but also `None` if none has ended after one poll.
    pub fn try_any(&mut self) -> Option<(usize, Result<O>)> {
        let position = self
            .pending
            .first()?
            .1
            .runtime
            .test(|completions| self.ended(completions))?;
        Some(self.remove(position))
    }

    /// Waits for all that are left, and returns their buffers in order of index,
    /// or the first error. After an error the others are dropped, which leaves their messages to be received.
    pub fn wait_all(mut self) -> Result<Vec<O>> {
        self.pending.sort_by_key(|&(index, _)| index);
        if O::IS_RECEIVE
            && let Some(position) = self.first_failure()
        {
            return self.remove(position).1.map(|outcome| vec![outcome]);
        }
        self.pending
            .into_iter()
            .map(|(_, request)| request.wait())
            .collect()
    }

    /// Waits for each receive in turn, up to the first that fails, and leaves them all uncollected.
    fn first_failure(&self) -> Option<usize> {
        let mut position = 0;
        self.pending.first()?.1.runtime.wait_until(|completions| {
            while let Some((_, request)) = self.pending.get(position) {
                if !request.has_ended(completions) {
                    return None;
                }
                if !request.has_succeeded(completions) {
                    return Some(Some(position));
                }
                position += 1;
            }
            Some(None)
        })
    }

    fn ended(&self, completions: &Completions<'_>) -> Option<usize> {
        self.pending
            .iter()
            .position(|(_, request)| request.has_ended(completions))
    }

    fn remove(&mut self, position: usize) -> (usize, Result<O>) {
        let (index, request) = self.pending.swap_remove(position);
        (index, request.wait())
    }
}

impl<O: Outcome> Default for Requests<'_, O> {
    fn default() -> Self {
        Self::new()
    }
}

impl<'a, O: Outcome> FromIterator<Request<'a, O>> for Requests<'a, O> {
    fn from_iter<I: IntoIterator<Item = Request<'a, O>>>(requests: I) -> Self {
        let mut set = Self::new();
        requests
            .into_iter()
            .for_each(|request| _ = set.push(request));
        set
    }
}
