//! Generalized requests, which the program itself completes.

use std::ffi::{c_int, c_void};
use std::sync::atomic::AtomicU8;
use std::sync::atomic::Ordering::{AcqRel, Acquire};

use super::codes;
use crate::abi::*;
use crate::arg::Arg;
use crate::error::{Error, Result};
use crate::instance::runtime;
use crate::sync::calls_overlap;

#[derive(Clone, Copy)]
pub(crate) enum Event {
    Completed = 1,
    Freed = 2,
}

pub(crate) struct Generalized {
    query: Option<MPI_Grequest_query_function>,
    free: Option<MPI_Grequest_free_function>,
    cancel: Option<MPI_Grequest_cancel_function>,
    extra_state: *mut c_void,
    /// A bit for each [`Event`] so far.
    events: AtomicU8,
}

// SAFETY: the pointer is only handed back to the program, which may use a request on any thread.
unsafe impl Send for Generalized {}
// SAFETY: the library never reads or writes through the pointer.
unsafe impl Sync for Generalized {}

pub(crate) fn new(
    query: Arg<Option<MPI_Grequest_query_function>>,
    free: Arg<Option<MPI_Grequest_free_function>>,
    cancel: Arg<Option<MPI_Grequest_cancel_function>>,
    extra_state: Arg<*mut c_void>,
) -> Generalized {
    Generalized {
        query: query.value,
        free: free.value,
        cancel: cancel.value,
        extra_state: extra_state.value,
        events: AtomicU8::new(0),
    }
}

impl Generalized {
    pub(super) fn is_complete(&self) -> bool {
        self.events.load(Acquire) & Event::Completed as u8 != 0
    }

    pub(super) fn wait(&self) -> Result {
        if !self.is_complete() && !calls_overlap() {
            let message = "it waits for a generalized request that no thread is left to complete";
            return Err(Error::new(MPI_ERR_PENDING, message));
        }
        runtime()?.wait_until(|_| self.is_complete().then_some(()));
        Ok(())
    }

    /// Asks the program for the status.
    pub(super) fn query(&self) -> (MPI_Status, Result) {
        let mut status = MPI_Status::EMPTY;
        let result = self.query.map_or(Ok(()), |query| {
            // SAFETY: the program gave us this function to be called so.
            let call = || unsafe { query(self.extra_state, &mut status) };
            codes::call_back("a generalized request's query callback", call)
        });
        (status, result)
    }

    /// Has the program free its state.
    pub(super) fn dispose(&self) -> Result {
        let Some(free) = self.free else { return Ok(()) };
        // SAFETY: the program gave us this function to be called so.
        let call = || unsafe { free(self.extra_state) };
        codes::call_back("a generalized request's free callback", call)
    }

    pub(super) fn cancel(&self) -> Result {
        let Some(cancel) = self.cancel else {
            return Ok(());
        };
        let complete = c_int::from(self.is_complete());
        // SAFETY: the program gave us this function to be called so.
        let call = || unsafe { cancel(self.extra_state, complete) };
        codes::call_back("a generalized request's cancel callback", call)
    }

    /// Records an event, and returns whether it is the second, after which the request must go.
    pub(super) fn note(&self, event: Event, handle: Arg<MPI_Request>) -> Result<bool> {
        let earlier = self.events.fetch_or(event as u8, AcqRel);
        match event {
            _ if earlier & event as u8 == 0 => Ok(earlier != 0),
            Event::Completed => Err(handle.error(MPI_ERR_REQUEST, "was completed already")),
            Event::Freed => Err(handle.error(MPI_ERR_REQUEST, "was freed already")),
        }
    }
}
