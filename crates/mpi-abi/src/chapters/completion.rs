//! The wait and test families.

use std::ffi::c_int;
use std::slice;

use mpi_facade::raw::Completions;
use smallvec::SmallVec;

use super::codes;
use super::environment::runtime;
use super::request::{self, Progress};
use crate::abi::*;
use crate::arg::{Arg, Cells, Out, Statuses};
use crate::error::{Error, Result};

type Requests<'a> = Cells<'a, MPI_Request>;

/// Whether a call waits for what it looks for, or looks once.
#[derive(Clone, Copy)]
pub(crate) enum Patience {
    Wait,
    Test,
}

impl Patience {
    fn look<R>(self, ready: impl FnMut(&Completions) -> Option<R>) -> Result<Option<R>> {
        Ok(match self {
            Self::Wait => Some(runtime()?.wait_until(ready)),
            Self::Test => runtime()?.test(ready),
        })
    }
}

/// A list of requests, read once so that waiting touches no handle.
struct Survey(SmallVec<[Progress; 8]>);

impl Survey {
    fn new(requests: Requests) -> Result<Self> {
        let each = requests
            .value
            .iter()
            .map(|request| request::progress(requests.with(request.get())));
        each.collect::<Result<_>>().map(Self)
    }

    fn active(&self) -> usize {
        self.0
            .iter()
            .filter(|progress| !matches!(progress, Progress::Inactive))
            .count()
    }

    /// The indices of the active requests that are complete.
    fn complete(&self, completions: &Completions) -> impl Iterator<Item = usize> {
        (0..self.0.len()).filter(|&index| self.0[index].is_complete(completions))
    }

    fn test_all(&self) -> Result<bool> {
        let active = self.active();
        let all =
            Patience::Test.look(|now| (self.complete(now).count() == active).then_some(()))?;
        Ok(all.is_some())
    }
}

/// Finishes the requests at `indices`, with consecutive statuses. If any fails, each status gets
/// its request's error code.
#[inline(always)]
fn finish_each(
    requests: Requests,
    indices: impl Iterator<Item = usize>,
    statuses: Statuses,
) -> Result {
    let mut first_error = None;
    for (position, index) in indices.enumerate() {
        let result = request::finish(requests.with(&requests.value[index]), statuses, position);
        if result.is_err() || first_error.is_some() {
            note_result(result, &mut first_error, index, statuses, position);
        }
    }
    first_error.map_or(Ok(()), Err)
}

#[cold]
fn note_result(
    result: Result,
    first_error: &mut Option<Error>,
    index: usize,
    statuses: Statuses,
    position: usize,
) {
    let Err(mut error) = result else {
        return statuses.set_error(position, MPI_SUCCESS);
    };
    let fault = &mut *error.0;
    statuses.set_error(position, codes::code(fault.class, fault.message.clone()));
    if first_error.is_none() {
        (0..position).for_each(|earlier| statuses.set_error(earlier, MPI_SUCCESS));
        fault.class = MPI_ERR_IN_STATUS;
        fault.message = format!("request {index}: {}", fault.message);
        *first_error = Some(error);
    }
}

#[inline(always)]
pub(crate) fn wait(request: Out<MPI_Request>, status: Statuses) -> Result {
    request::finish(request, status, 0)
}

#[inline(always)]
pub(crate) fn wait_all(requests: Requests, statuses: Statuses) -> Result {
    finish_each(requests, 0..requests.value.len(), statuses)
}

pub(crate) fn test(request: Out<MPI_Request>, flag: Out<c_int>, status: Statuses) -> Result {
    let complete = Survey::new(request.with(slice::from_ref(request.value)))?.test_all()?;
    flag.put(complete)?;
    if complete {
        request::finish(request, status, 0)
    } else {
        Ok(())
    }
}

pub(crate) fn get_status(request: Arg<MPI_Request>, flag: Out<c_int>, status: Statuses) -> Result {
    let complete = Survey::new(request.with(&[request.value.into()]))?.test_all()?;
    flag.put(complete)?;
    if complete {
        request::inspect(request, status, 0)
    } else {
        Ok(())
    }
}

pub(crate) fn test_all(requests: Requests, flag: Out<c_int>, statuses: Statuses) -> Result {
    let complete = Survey::new(requests)?.test_all()?;
    flag.put(complete)?;
    if complete {
        wait_all(requests, statuses)
    } else {
        Ok(())
    }
}

/// Waits for one request, unless there is a `flag` to say that none is complete.
pub(crate) fn any(
    requests: Requests,
    index: Out<c_int>,
    flag: Option<Out<c_int>>,
    status: Statuses,
) -> Result {
    let survey = Survey::new(requests)?;
    let idle = survey.active() == 0;
    let patience = flag.map_or(Patience::Wait, |_| Patience::Test);
    let found = if idle {
        None
    } else {
        patience.look(|now| survey.complete(now).next())?
    };
    flag.map_or(Ok(()), |flag| flag.put(idle || found.is_some()))?;
    index.put(found.map_or(MPI_UNDEFINED, |found| found as c_int))?;
    if idle {
        status.set(0, MPI_Status::EMPTY);
    }
    found.map_or(Ok(()), |found| {
        request::finish(requests.with(&requests.value[found]), status, 0)
    })
}

pub(crate) fn some(
    requests: Requests,
    count: Out<c_int>,
    indices: Cells<c_int>,
    statuses: Statuses,
    patience: Patience,
) -> Result {
    let survey = Survey::new(requests)?;
    if survey.active() == 0 {
        return count.put(MPI_UNDEFINED);
    }
    let found = patience.look(|now| {
        Some(survey.complete(now).collect::<SmallVec<[_; 16]>>()).filter(|found| !found.is_empty())
    })?;
    let found = found.unwrap_or_default();
    count.put_size(found.len())?;
    indices.fill(found.iter().map(|&index| index as c_int));
    finish_each(requests, found.into_iter(), statuses)
}
