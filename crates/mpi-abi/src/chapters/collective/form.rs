//! The three ways to run a collective: at once, as a request, and as a persistent request.

use std::mem::ManuallyDrop;

use mpi_facade::raw::{Buffers, Collective, Prepared};

use super::Staging;
use crate::abi::*;
use crate::arg::Out;
use crate::chapters::comm::Comm;
use crate::chapters::environment::runtime;
use crate::chapters::info::{self, Info};
use crate::chapters::op::{Function, Operator};
use crate::chapters::{persistent, request};
use crate::error::Result;
use crate::sync::Shared;

/// How a collective is run: a call's last arguments.
pub(crate) trait Form {
    /// `buffers` must come from `staging`, and hold what `collective` describes.
    fn go(
        self,
        comm: Comm,
        collective: &Collective,
        buffers: Buffers,
        staging: Staging,
        operator: Option<&Operator>,
    ) -> Result;
}

pub(crate) struct Blocking;

impl Form for Blocking {
    #[inline(always)]
    fn go(
        self,
        comm: Comm,
        collective: &Collective,
        buffers: Buffers,
        staging: Staging,
        _: Option<&Operator>,
    ) -> Result {
        // SAFETY: the buffers are valid until the call returns.
        unsafe {
            staging.pack();
            runtime()?.run(&comm, collective, buffers)?;
            staging.unpack();
        }
        Ok(())
    }
}

impl Form for Out<'_, MPI_Request> {
    #[inline(always)]
    fn go(
        self,
        comm: Comm,
        collective: &Collective,
        buffers: Buffers,
        staging: Staging,
        operator: Option<&Operator>,
    ) -> Result {
        // SAFETY: the buffers are valid until the request completes, and it keeps the staging and the function.
        let running = unsafe {
            staging.pack();
            runtime()?.start(&comm, collective, buffers)?
        };
        let function = operator.and_then(Operator::function);
        self.put(if staging.is_none() && function.is_none() {
            request::plain(running, comm)?
        } else {
            request::then([running], Some(comm), move |result| {
                drop(function);
                // SAFETY: as above.
                result.map(|()| unsafe { staging.unpack() })
            })?
        })
    }
}

/// What the runs of a persistent collective share.
struct Kept {
    prepared: ManuallyDrop<Prepared>,
    staging: Staging,
    function: Option<Function>,
}

impl Drop for Kept {
    fn drop(&mut self) {
        // SAFETY: nothing uses the field after this.
        let prepared = unsafe { ManuallyDrop::take(&mut self.prepared) };
        if let Ok(runtime) = runtime() {
            runtime.release(prepared);
        }
    }
}

impl Form for (Info, Out<'_, MPI_Request>) {
    fn go(
        self,
        comm: Comm,
        collective: &Collective,
        buffers: Buffers,
        staging: Staging,
        operator: Option<&Operator>,
    ) -> Result {
        let (hints, handle) = self;
        info::check_hints(hints)?;
        // SAFETY: the buffers are valid during each run, whose request keeps the staging and the function.
        let prepared = unsafe { runtime()?.prepare(&comm, collective, buffers) }?;
        let kept = Shared::new(Kept {
            prepared: ManuallyDrop::new(prepared),
            staging,
            function: operator.and_then(Operator::function),
        });
        handle.put(persistent::store(comm, move |comm| {
            // SAFETY: as above, and no run is active.
            unsafe { kept.staging.pack() };
            let running = runtime()?.restart(&kept.prepared)?;
            if kept.staging.is_none() && kept.function.is_none() {
                return request::plain(running, comm.clone());
            }
            let kept = kept.clone();
            request::then([running], Some(comm.clone()), move |result| {
                // SAFETY: as above.
                result.map(|()| unsafe { kept.staging.unpack() })
            })
        })?)
    }
}
