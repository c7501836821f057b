//! Those of MPICH's extensions that ask a question. An error code would be read as the answer.

use std::ffi::{c_int, c_void};
use std::ptr;

use super::comm::Communicator;
use super::operation::Operation;
use super::request;
use crate::abi::*;
use crate::arg::{Arg, Out};
use crate::error::Result;
use crate::instance::runtime;

/// Whether buffers may be in the memory of some kind of GPU.
pub(crate) fn supports_gpu() -> c_int {
    0
}

pub(crate) fn query_gpu(is_supported: Out<c_int>) -> Result {
    is_supported.put(supports_gpu())
}

pub(crate) fn is_thread_communicator(comm: Communicator, flag: Out<c_int>) -> Result {
    comm.get()?;
    flag.put(false)
}

/// No asynchronous task can be started, so none has a state.
pub(crate) fn async_state() -> *mut c_void {
    ptr::null_mut()
}

/// A handle that is not live gets a yes, which sends the program on to the wait that refuses it.
pub(crate) fn is_complete(request: Arg<MPI_Request>) -> c_int {
    match (request::operation(request), runtime()) {
        (Ok(Operation::Inactive), _) | (Err(_), _) | (_, Err(_)) => 1,
        (Ok(active), Ok(runtime)) => {
            let complete = runtime.test(|now| active.is_complete(now).then_some(()));
            complete.is_some().into()
        }
    }
}
