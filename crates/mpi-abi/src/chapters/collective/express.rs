//! The usual case of the barrier and the allreduce, whose time is mostly the call's own.
//!
//! The functions follow the rules of [`express`](crate::chapters::express), those for safety too.

use std::ffi::c_void;

use mpi_facade::raw::{Buffers, Collective, Runtime};

use crate::abi::*;
use crate::arg::{FIRST_PAGE, data_address};
use crate::chapters::comm::{COMMS, Comm};
use crate::chapters::environment::solo_runtime;
use crate::chapters::{op, request};
use crate::error::Result;

#[derive(Clone, Copy)]
struct Call {
    runtime: &'static Runtime,
    comm: &'static Comm,
    collective: Collective<'static>,
    buffers: Buffers,
}

impl Call {
    #[inline(always)]
    fn barrier(comm: MPI_Comm) -> Option<Self> {
        Some(Self {
            runtime: solo_runtime()?,
            // SAFETY: calls do not overlap, and this one makes or frees no communicator.
            comm: unsafe { COMMS.unlocked() }.get(comm)?,
            collective: Collective::Barrier,
            buffers: Buffers::NONE,
        })
    }

    #[inline(always)]
    fn allreduce(
        input: *const c_void,
        output: *mut c_void,
        count: impl TryInto<u32>,
        datatype: MPI_Datatype,
        op: MPI_Op,
        comm: MPI_Comm,
    ) -> Option<Self> {
        let is_address = |buffer: *const c_void| data_address(buffer).is_some();
        let buffers = match input as isize {
            _ if !is_address(output) => return None,
            MPI_IN_PLACE => Buffers::in_place(output.cast()),
            _ if is_address(input) && input != output => Buffers::new(input.cast(), output.cast()),
            _ => return None,
        };
        let reduction = op::native(op, datatype)?;
        let len = count.try_into().ok()? as usize * reduction.element_size();
        Some(Self {
            collective: Collective::Allreduce { len, reduction },
            buffers,
            ..Self::barrier(comm)?
        })
    }

    #[inline(always)]
    fn run(self) -> Result {
        // SAFETY: the buffers are valid until the call returns.
        Ok(unsafe { self.runtime.run(self.comm, &self.collective, self.buffers) }?)
    }

    #[inline(always)]
    fn start(self, handle: Handle) -> Result {
        // SAFETY: the buffers are valid until the request completes.
        let running = unsafe {
            self.runtime
                .start(self.comm, &self.collective, self.buffers)
        }?;
        let made = request::plain(running, self.comm.clone())?;
        // SAFETY: the C caller's promise.
        unsafe { handle.0.write(made) };
        Ok(())
    }
}

/// Where a request's handle goes.
struct Handle(*mut MPI_Request);

impl Handle {
    #[inline(always)]
    fn new(pointer: *mut MPI_Request) -> Option<Self> {
        (pointer.addr() >= FIRST_PAGE).then_some(Self(pointer))
    }
}

// Each function has a closure of its own: a shared one would be compiled once, for any collective.

#[inline(always)]
pub(crate) unsafe fn barrier(comm: MPI_Comm) -> Option<impl FnOnce() -> Result> {
    let call = Call::barrier(comm)?;
    Some(
        #[inline(always)]
        move || call.run(),
    )
}

#[inline(always)]
pub(crate) unsafe fn ibarrier(
    comm: MPI_Comm,
    request: *mut MPI_Request,
) -> Option<impl FnOnce() -> Result> {
    let (call, handle) = (Call::barrier(comm)?, Handle::new(request)?);
    Some(
        #[inline(always)]
        move || call.start(handle),
    )
}

#[inline(always)]
pub(crate) unsafe fn allreduce(
    input: *const c_void,
    output: *mut c_void,
    count: impl TryInto<u32>,
    datatype: MPI_Datatype,
    op: MPI_Op,
    comm: MPI_Comm,
) -> Option<impl FnOnce() -> Result> {
    let call = Call::allreduce(input, output, count, datatype, op, comm)?;
    Some(
        #[inline(always)]
        move || call.run(),
    )
}

#[inline(always)]
pub(crate) unsafe fn iallreduce(
    input: *const c_void,
    output: *mut c_void,
    count: impl TryInto<u32>,
    datatype: MPI_Datatype,
    op: MPI_Op,
    comm: MPI_Comm,
    request: *mut MPI_Request,
) -> Option<impl FnOnce() -> Result> {
    let (call, handle) = (
        Call::allreduce(input, output, count, datatype, op, comm)?,
        Handle::new(request)?,
    );
    Some(
        #[inline(always)]
        move || call.start(handle),
    )
}
