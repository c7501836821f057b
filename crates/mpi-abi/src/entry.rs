//! What every entry point does around its work.

use std::ffi::c_int;
use std::panic::{AssertUnwindSafe, catch_unwind};

use crate::abi::*;
use crate::chapters::environment;
use crate::chapters::errors::{self, Handled};
use crate::error::{Error, Result};

/// Runs `work`, and gives its error to the handler of `object`.
#[inline(always)]
pub(crate) fn call(
    function: &'static str,
    object: impl Handled,
    work: impl FnOnce() -> Result,
) -> c_int {
    match catch_unwind(AssertUnwindSafe(work)) {
        Ok(Ok(())) => MPI_SUCCESS,
        Ok(Err(error)) => errors::raise(function, object, error),
        // The library may hold buffers that the caller thinks are free, so it cannot go on.
        Err(_) => panicked(function),
    }
}

#[cold]
fn panicked(function: &str) -> ! {
    environment::fail(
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
