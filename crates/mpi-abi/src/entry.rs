//! What every entry point does around its work.

use std::ffi::c_int;
use std::panic::{AssertUnwindSafe, catch_unwind};

use crate::abi::*;
use crate::api::errors;
use crate::api::handler::Handled;
use crate::error::{Error, Result};
use crate::instance;

/// Runs `work`, and gives its error to the handler of `object`. Only the exception of a callback
/// unwinds from here.
#[inline(always)]
pub(crate) fn call(
    function: &'static str,
    object: impl Handled,
    work: impl FnOnce() -> Result,
) -> c_int {
    match catch_unwind(AssertUnwindSafe(work)) {
        Ok(Ok(())) => MPI_SUCCESS,
        Ok(Err(error)) => failed(function, object, error),
        Err(_) => panicked(function),
    }
}

/// Times `work` as a call of `function`.
pub(crate) fn profiled(function: &'static str, work: &dyn Fn() -> c_int) -> c_int {
    // An error handler may finalize, and so drop the runtime's own.
    let recorder = instance::running().and_then(|runtime| runtime.recorder().cloned());
    let _call = recorder.as_ref().and_then(|it| it.enter(function));
    work()
}

/// `work`, followed by `refuse` if it fails.
#[inline]
pub(crate) fn or_else(
    work: impl FnOnce() -> Result,
    refuse: impl FnOnce(Error) -> Error,
) -> impl FnOnce() -> Result {
    move || work().map_err(refuse)
}

#[cold]
#[inline(never)]
fn failed(function: &str, object: impl Handled, error: Error) -> c_int {
    match catch_unwind(AssertUnwindSafe(|| errors::raise(function, object, error))) {
        Ok(Ok(code)) => code,
        Ok(Err(exception)) => {
            exception.throw();
            let message = format!("{function}: a callback threw an exception that nothing catches");
            instance::fail(MPI_ERR_OTHER, &message)
        }
        Err(_) => panicked(function),
    }
}

/// The library may hold buffers that the caller thinks are free, so it cannot go on.
#[cold]
fn panicked(function: &str) -> ! {
    instance::fail(
        MPI_ERR_INTERN,
        &format!("{function}: Tenon has a bug; see above"),
    )
}

/// The same for the tool interface, which returns its errors and has its own classes for them.
pub(crate) fn tool(work: impl FnOnce() -> Result) -> c_int {
    match work().map_err(|error| error.0.class) {
        Ok(()) => MPI_SUCCESS,
        Err(MPI_ERR_ARG) => MPI_T_ERR_INVALID,
        Err(class) => class,
    }
}

pub(crate) fn missing() -> Result {
    let message = "Tenon does not have this function; its docs/mpi-functions.md lists those it has";
    Err(Error::new(MPI_ERR_UNSUPPORTED_OPERATION, message))
}
