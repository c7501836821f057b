//! Generalized requests, which the program itself completes.

use std::ffi::{c_int, c_void};
use std::sync::Arc;
use std::sync::atomic::AtomicU8;
use std::sync::atomic::Ordering::{AcqRel, Acquire};

use super::environment::runtime;
use super::request::{self, Progress, REQUESTS, Special};
use crate::abi::*;
use crate::arg::{Arg, Out};
use crate::error::{Error, Result};

const COMPLETE: u8 = 1;
const FREED: u8 = 2;

pub(crate) struct Generalized {
    query: Option<MPI_Grequest_query_function>,
    free: Option<MPI_Grequest_free_function>,
    cancel: Option<MPI_Grequest_cancel_function>,
    extra_state: *mut c_void,
    /// Which of [`COMPLETE`] and [`FREED`] it is. Whoever sets the second one disposes of it.
    events: AtomicU8,
}

// SAFETY: the pointer is only handed back to the program, which may use a request on any thread.
unsafe impl Send for Generalized {}
// SAFETY: as above.
unsafe impl Sync for Generalized {}

impl Generalized {
    pub(super) fn is_complete(&self) -> bool {
        self.events.load(Acquire) & COMPLETE != 0
    }

    /// Asks the program for the status, and has it free its state if this is the `last` time.
    pub(super) fn wait(&self, last: bool) -> (MPI_Status, Result) {
        let mut status = MPI_Status::EMPTY;
        // With threads the caller has waited, and without them nobody could end a wait.
        if !self.is_complete() {
            let message = "it waits for a generalized request that no thread is left to complete";
            return (status, Err(Error::new(MPI_ERR_PENDING, message)));
        }
        // SAFETY: the program gave us this function to be called so.
        let query =
            |query: MPI_Grequest_query_function| unsafe { query(self.extra_state, &mut status) };
        let code = self.query.map_or(MPI_SUCCESS, query);
        let queried = Error::from_callback(code, "a generalized request's query callback");
        let freed = if last { self.dispose() } else { Ok(()) };
        (status, freed.and(queried))
    }

    fn dispose(&self) -> Result {
        // SAFETY: the program gave us this function to be called so.
        let code = self.free.map(|free| unsafe { free(self.extra_state) });
        let code = code.unwrap_or(MPI_SUCCESS);
        Error::from_callback(code, "a generalized request's free callback")
    }

    pub(super) fn cancel(&self) -> Result {
        let complete = c_int::from(self.is_complete());
        // SAFETY: the program gave us this function to be called so.
        let code = self
            .cancel
            .map(|cancel| unsafe { cancel(self.extra_state, complete) });
        let code = code.unwrap_or(MPI_SUCCESS);
        Error::from_callback(code, "a generalized request's cancel callback")
    }

    /// Frees the request. Its handle lives on until the program has completed it.
    pub(super) fn let_go(&self, handle: Arg<MPI_Request>) -> Result {
        self.note(FREED, "was freed already", handle)
    }

    fn note(&self, event: u8, repeated: &str, handle: Arg<MPI_Request>) -> Result {
        match self.events.fetch_or(event, AcqRel) {
            0 => Ok(()),
            earlier if earlier & event != 0 => Err(handle.error(MPI_ERR_REQUEST, repeated)),
            _ => REQUESTS.remove(handle).and_then(|_| self.dispose()),
        }
    }
}

pub(crate) fn start(
    query: Arg<Option<MPI_Grequest_query_function>>,
    free: Arg<Option<MPI_Grequest_free_function>>,
    cancel: Arg<Option<MPI_Grequest_cancel_function>>,
    extra_state: Arg<*mut c_void>,
    request: Out<MPI_Request>,
) -> Result {
    runtime()?;
    let generalized = Arc::new(Generalized {
        query: query.value,
        free: free.value,
        cancel: cancel.value,
        extra_state: extra_state.value,
        events: AtomicU8::new(0),
    });
    request.put(request::special(Special::Generalized(generalized))?)
}

pub(crate) fn complete(request: Arg<MPI_Request>) -> Result {
    let Progress::Special(Special::Generalized(found)) = request::progress(request)? else {
        return Err(request.error(MPI_ERR_REQUEST, "is not a generalized request"));
    };
    let result = found.note(COMPLETE, "was completed already", request);
    runtime()?.wake();
    result
}
