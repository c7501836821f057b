//! Requests that borrow. The scope ends them all, so forgetting one is harmless.

use std::cell::RefCell;

use smallvec::SmallVec;

use crate::raw::{self, Runtime};
use crate::{ErrorKind, Result};

/// The requests of a scope that have not been waited for.
#[derive(Default)]
pub(super) struct Scope(RefCell<Table>);

/// Not a `Slab`, so that the usual scope allocates nothing.
#[derive(Default)]
struct Table {
    requests: SmallVec<[Option<raw::Request>; 64]>,
    vacant: SmallVec<[usize; 16]>,
    /// What the requests whose handles were dropped need kept.
    owners: Vec<Box<dyn Send>>,
}

impl Scope {
    /// Runs `body`, and then waits for what it left in flight.
    #[inline]
    pub(super) fn run<R>(&self, runtime: &Runtime, body: impl FnOnce() -> Result<R>) -> Result<R> {
        let halt = runtime.halt_on_panic();
        let mut result = body();
        // Borrowed, so that the owners outlive the guard if a wait unwinds.
        let table = self.0.borrow();
        let requests = table.requests.iter().flatten();
        if result.is_err() {
            // Their peers may never hear from us, or we from them.
            requests
                .clone()
                .for_each(|request| runtime.abandon(request));
        }
        for request in requests {
            match runtime.wait(request.clone()) {
                Err(error) if result.is_ok() && !matches!(error.kind(), ErrorKind::Cancelled) => {
                    result = Err(error)
                }
                _ => {}
            }
        }
        std::mem::forget(halt);
        result
    }

    #[inline(always)]
    pub(super) fn add(&self, request: raw::Request) -> usize {
        let table = &mut *self.0.borrow_mut();
        match table.vacant.pop() {
            Some(key) => {
                table.requests[key] = Some(request);
                key
            }
            None => {
                table.requests.push(Some(request));
                table.requests.len() - 1
            }
        }
    }

    #[inline]
    pub(super) fn remove(&self, key: usize) {
        let table = &mut *self.0.borrow_mut();
        table.requests[key] = None;
        table.vacant.push(key);
    }

    pub(super) fn keep(&self, owner: Box<dyn Send>) {
        self.0.borrow_mut().owners.push(owner);
    }
}
