//! Requests that borrow. The scope ends them all, so forgetting one is harmless.

use std::cell::{Cell, RefCell};

use slab::Slab;

use crate::raw::{self, Runtime};
use crate::{ErrorKind, Result};

/// The requests of a scope that have not been waited for.
pub(super) struct Scope(RefCell<Slab<Entry>>);

thread_local! {
    /// The last scope's empty table, so that a loop of scopes allocates nothing.
    static SPARE: Cell<Slab<Entry>> = const { Cell::new(Slab::new()) };
}

impl Default for Scope {
    #[inline]
    fn default() -> Self {
        Self(SPARE.try_with(Cell::take).unwrap_or_default().into())
    }
}

impl Drop for Scope {
    #[inline]
    fn drop(&mut self) {
        let mut entries = self.0.take();
        entries.clear();
        // It fails only while the thread ends.
        _ = SPARE.try_with(|spare| spare.set(entries));
    }
}

struct Entry {
    request: raw::Request,
    /// What the request needs kept, once its handle is dropped.
    _owner: Option<Box<dyn Send>>,
}

impl Scope {
    /// Runs `body`, and then waits for what it left in flight.
    #[inline]
    pub(super) fn run<R>(&self, runtime: &Runtime, body: impl FnOnce() -> Result<R>) -> Result<R> {
        let halt = runtime.halt_on_panic();
        let mut result = body();
        // Borrowed, so that the owners outlive the guard if a wait unwinds.
        let entries = self.0.borrow();
        if result.is_err() {
            // Their peers may never hear from us, or we from them.
            entries
                .iter()
                .for_each(|(_, entry)| runtime.abandon(&entry.request));
        }
        for (_, entry) in entries.iter() {
            match runtime.wait(entry.request.clone()) {
                Err(error) if result.is_ok() && !matches!(error.kind(), ErrorKind::Cancelled) => {
                    result = Err(error)
                }
                _ => {}
            }
        }
        std::mem::forget(halt);
        result
    }

    #[inline]
    pub(super) fn add(&self, request: raw::Request) -> usize {
        self.0.borrow_mut().insert(Entry {
            request,
            _owner: None,
        })
    }

    #[inline]
    pub(super) fn remove(&self, key: usize) {
        self.0.borrow_mut().remove(key);
    }

    pub(super) fn keep(&self, key: usize, owner: Box<dyn Send>) {
        self.0.borrow_mut()[key]._owner = Some(owner);
    }
}
