//! The three ways to run a collective: at once, as a request, and as a persistent request.

use std::mem::ManuallyDrop;
use std::sync::Arc;

use mpi_runtime::{Buffers, Collective, Prepared};

use super::comm::Loan;
use super::info::{self, Info};
use super::op::{Function, Operator};
use super::operation::{Operation, Route};
use super::request;
use super::staging::Staging;
use crate::abi::*;
use crate::arg::Out;
use crate::error::Result;
use crate::instance::runtime;

/// How a collective is run: a call's last arguments.
pub(crate) trait Form {
    /// `buffers` must come from `staging`, and hold what `collective` describes.
    fn go(
        self,
        comm: Loan,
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
        comm: Loan,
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
    #[inline]
    fn go(
        self,
        comm: Loan,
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
        let errors = Route::to(&comm);
        let operation = if staging.is_none() && function.is_none() {
            Operation::plain(running, errors)
        } else {
            Operation::joint([running], Some(errors), move |result| {
                drop(function);
                // SAFETY: the program keeps its buffers until the request completes, which is after this.
                result.map(|()| unsafe { staging.unpack() })
            })
        };
        self.put(operation.publish(running.worker()))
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
        comm: Loan,
        collective: &Collective,
        buffers: Buffers,
        staging: Staging,
        operator: Option<&Operator>,
    ) -> Result {
        let (hints, handle) = self;
        info::check_hints(hints)?;
        // SAFETY: the buffers are valid during each run, whose request keeps the staging and the function.
        let prepared = unsafe { runtime()?.prepare(&comm, collective, buffers) }?;
        let kept = Arc::new(Kept {
            prepared: ManuallyDrop::new(prepared),
            staging,
            function: operator.and_then(Operator::function),
        });
        handle.put(request::persistent(comm.clone(), move |comm| {
            // SAFETY: the program keeps its buffers from a start on, and no run is active.
            unsafe { kept.staging.pack() };
            let running = runtime()?.restart(&kept.prepared)?;
            if kept.staging.is_none() && kept.function.is_none() {
                return Ok(Operation::plain(running, Route::to(comm)));
            }
            let kept = kept.clone();
            Ok(Operation::joint(
                [running],
                Some(Route::to(comm)),
                move |result| {
                    // SAFETY: the program keeps its buffers until the request completes, which is after this.
                    result.map(|()| unsafe { kept.staging.unpack() })
                },
            ))
        }))
    }
}
