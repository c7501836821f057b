//! The handle of one operation in flight, and sets of them.

use std::mem::{ManuallyDrop, MaybeUninit};

use super::Outcome;
use super::scope::Scope;
use crate::Result;
use crate::raw::{self, Completions, Runtime};

/// An operation in flight, which holds its buffers `O` until it is waited for.
///
/// Dropping it never waits, and the operation goes on. A scope waits for it at
/// its end. Outside a scope a receive is cancelled, as nobody could see its data.
pub struct Request<'a, O: Outcome> {
    runtime: &'a Runtime,
    /// `None` for a send that completed at once.
    flight: Option<Flight<'a>>,
    /// Always initialised. The wrapper keeps moves from asserting that nothing else points into it.
    outcome: MaybeUninit<O>,
}

pub(super) struct Flight<'a> {
    pub(super) request: raw::Request,
    /// The scope that knows the request, and its key there.
    pub(super) scope: Option<(&'a Scope, usize)>,
    /// A user's reduction, to be kept as long as the buffers.
    pub(super) function: Option<Box<dyn Send>>,
}

impl<'a, O: Outcome> Request<'a, O> {
    /// A request whose operation has yet to start.
    #[inline(always)]
    pub(super) fn holding(runtime: &'a Runtime, outcome: O) -> Self {
        Self {
            runtime,
            flight: None,
            outcome: MaybeUninit::new(outcome),
        }
    }

    /// The buffers, before the operation starts.
    #[inline(always)]
    pub(super) fn buffers(&mut self) -> &mut O {
        // SAFETY: it is always initialised.
        unsafe { self.outcome.assume_init_mut() }
    }

    #[inline(always)]
    pub(super) fn flying(mut self, flight: Option<Flight<'a>>) -> Self {
        self.flight = flight;
        self
    }

    /// Waits until the operation has ended, and gives back its buffers.
    #[inline]
    pub fn wait(mut self) -> Result<O> {
        let status = self
            .flight
            .as_ref()
            .map(|flight| self.runtime.wait(flight.request.clone()));
        if let Some(Flight {
            scope: Some((scope, key)),
            ..
        }) = self.flight.take()
        {
            scope.remove(key);
        }
        // SAFETY: it is initialised, the operation has let go of it, and `drop` will not run.
        let outcome = unsafe { ManuallyDrop::new(self).outcome.assume_init_read() };
        match status {
            Some(status) => outcome.complete(status?),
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
    fn has_ended(&self, completions: &Completions<'_>) -> bool {
        self.flight
            .as_ref()
            .is_none_or(|flight| completions.is_complete(&flight.request))
    }
}

/// The buffers of a request that was dropped, kept only to be dropped in turn.
struct Abandoned<O: Outcome>(MaybeUninit<O>);

// SAFETY: an outcome may be dropped on any thread.
unsafe impl<O: Outcome> Send for Abandoned<O> {}

impl<O: Outcome> Drop for Abandoned<O> {
    fn drop(&mut self) {
        // SAFETY: it is initialised, and the operation has let go of what it owns.
        unsafe { self.0.assume_init_drop() }
    }
}

impl<O: Outcome> Drop for Request<'_, O> {
    #[inline(always)]
    fn drop(&mut self) {
        let buffers = Abandoned(std::mem::replace(&mut self.outcome, MaybeUninit::uninit()));
        match self.flight.take() {
            None => {}
            // The scope waits for it, and borrowed buffers need no keeping.
            Some(Flight {
                scope: Some(_),
                function: None,
                ..
            }) if !std::mem::needs_drop::<O>() => {}
            Some(flight) => flight.let_go(self.runtime, buffers),
        }
    }
}

impl Flight<'_> {
    #[inline(never)]
    fn let_go<O: Outcome>(self, runtime: &Runtime, buffers: Abandoned<O>) {
        let Self {
            request,
            scope,
            function,
        } = self;
        let owner: Box<dyn Send + '_> = Box::new((buffers, function));
        // SAFETY: only the lifetime changes, and dropping an outcome touches nothing that it borrows.
        let owner = unsafe { std::mem::transmute::<Box<dyn Send + '_>, Box<dyn Send>>(owner) };
        match scope {
            Some((scope, _)) => scope.keep(owner),
            None if runtime.is_halted() => std::mem::forget(owner),
            None => {
                if O::CANCEL_ON_DROP {
                    runtime.cancel(&request);
                }
                runtime.detach(request, owner);
            }
        }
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
    /// or the first error.
    pub fn wait_all(mut self) -> Result<Vec<O>> {
        self.pending.sort_by_key(|&(index, _)| index);
        self.pending
            .into_iter()
            .map(|(_, request)| request.wait())
            .collect()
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
