//! Requests that borrow. The scope ends them all, so forgetting one is harmless.

use std::cell::{Cell, RefCell};

use slab::Slab;

use crate::op::resume_panic;
use crate::raw::{self, Runtime};
use crate::{ErrorKind, Result};

/// The requests of a scope that have not been waited for.
pub(super) struct Scope(Box<RefCell<Table>>);

thread_local! {
    /// The table of the last scope, so that the next allocates nothing. A scope that runs in another
    /// thread-local's destructor may find this one destroyed, and then does without.
    static SPARE: Cell<Option<Box<RefCell<Table>>>> = const { Cell::new(None) };
}

#[derive(Default)]
struct Table {
    requests: Slab<raw::Request>,
    /// What the requests whose handles were dropped need kept.
    owners: Vec<Box<dyn Send>>,
}

impl Scope {
    /// Runs `body`, and then waits for what it left in flight.
    #[inline(always)]
    pub(super) fn run<R>(runtime: &Runtime, body: impl FnOnce(&Self) -> Result<R>) -> Result<R> {
        // Made before the guard, so that the owners outlive it in a panic.
        let scope = Self(
            SPARE
                .try_with(Cell::take)
                .ok()
                .flatten()
                .unwrap_or_default(),
        );
        let halt = runtime.halt_on_panic();
        let result = body(&scope);
        let ended = scope.end(runtime, result.is_err());
        std::mem::forget(halt);
        scope.0.borrow_mut().owners.clear();
        let _ = SPARE.try_with(|spare| spare.set(Some(scope.0)));
        result.and_then(|value| ended.inspect_err(resume_panic).map(|()| value))
    }

    /// Waits for every request, and returns the first error that is not a cancellation.
    fn end(&self, runtime: &Runtime, has_failed: bool) -> Result<()> {
        let requests = &mut self.0.borrow_mut().requests;
        if has_failed {
            // Their peers may never hear from us, or we from them. The caller cannot tell whether a receive has matched, so its message is left for another.
            (requests.iter()).for_each(|(_, request)| runtime.abandon(request));
        }
        let mut result = Ok(());
        for request in requests.drain() {
            if let Err(error) = runtime.wait(request)
                && !matches!(error.kind(), ErrorKind::Cancelled)
            {
                result = result.and(Err(error));
            }
        }
        result
    }

    #[inline]
    pub(super) fn add(&self, request: raw::Request) -> usize {
        self.0.borrow_mut().requests.insert(request)
    }

    #[inline]
    pub(super) fn remove(&self, key: usize) {
        _ = self.0.borrow_mut().requests.remove(key);
    }

    pub(super) fn keep(&self, owner: Box<dyn Send>) {
        self.0.borrow_mut().owners.push(owner);
    }
}
