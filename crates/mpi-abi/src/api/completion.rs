//! The wait and test families.

use std::ffi::c_int;
use std::{mem, slice};

use mpi_runtime::Completions;
use smallvec::SmallVec;

use super::codes;
use super::operation::Operation;
use super::request;
use crate::abi::*;
use crate::arg::{Arg, Cells, Out, Slice, Statuses};
use crate::error::{Error, Result};
use crate::instance::{runtime, serve_windows};

/// A call's requests. It frees the complete ones if it may change them, and otherwise only looks.
pub(crate) trait Requests: Copy {
    fn len(self) -> usize;
    fn get(self, index: usize) -> Arg<MPI_Request>;
    /// Waits for request `index`, and sets status `position`.
    fn finish(self, index: usize, statuses: Statuses, position: usize) -> Result;
}

impl Requests for Cells<'_, MPI_Request> {
    #[inline]
    fn len(self) -> usize {
        self.value.len()
    }

    #[inline]
    fn get(self, index: usize) -> Arg<MPI_Request> {
        self.with(self.value[index].get())
    }

    #[inline(always)]
    fn finish(self, index: usize, statuses: Statuses, position: usize) -> Result {
        request::finish(self.with(&self.value[index]), statuses, position)
    }
}

impl Requests for Slice<'_, MPI_Request> {
    fn len(self) -> usize {
        self.value.len()
    }

    fn get(self, index: usize) -> Arg<MPI_Request> {
        self.with(self.value[index])
    }

    fn finish(self, index: usize, statuses: Statuses, position: usize) -> Result {
        request::inspect(self.get(index), statuses, position)
    }
}

/// Whether a call waits for what it looks for, or looks once.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Style {
    Wait,
    Test,
}

/// A list of requests, read once so that waiting touches no handle.
struct Survey(SmallVec<[Operation; 8]>);

impl Survey {
    fn new(requests: impl Requests) -> Result<Self> {
        let each = (0..requests.len()).map(|index| request::operation(requests.get(index)));
        each.collect::<Result<_>>().map(Self)
    }

    fn active(&self) -> usize {
        self.0
            .iter()
            .filter(|operation| !matches!(operation, Operation::Inactive))
            .count()
    }

    /// The indices of the active requests that are complete.
    fn complete(&self, completions: &Completions) -> impl Iterator<Item = usize> {
        (0..self.0.len()).filter(|&index| self.0[index].is_complete(completions))
    }

    fn test_all(&self) -> Result<bool> {
        let active = self.active();
        let all = runtime()?.test(|now| (self.complete(now).count() == active).then_some(()));
        Ok(all.is_some())
    }
}

/// Finishes requests, given the position of each one's status and its index. If any fails, each
/// status gets its request's error code.
fn finish_each(
    requests: impl Requests,
    indices: impl Iterator<Item = (usize, usize)>,
    statuses: Statuses,
    mut first_error: Option<Error>,
) -> Result {
    for (position, index) in indices {
        let result = requests.finish(index, statuses, position);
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
    if let Some(first) = first_error {
        first.0.thrown = first.0.thrown.take().or(fault.thrown.take());
    } else {
        (0..position).for_each(|earlier| statuses.set_error(earlier, MPI_SUCCESS));
        fault.class = MPI_ERR_IN_STATUS;
        fault.message = format!("request {index}: {}", fault.message);
        *first_error = Some(error);
    }
}

#[inline]
pub(crate) fn wait_all(requests: impl Requests, statuses: Statuses) -> Result {
    for index in 0..requests.len() {
        if let failed @ Err(_) = requests.finish(index, statuses, index) {
            let mut first_error = None;
            note_result(failed, &mut first_error, index, statuses, index);
            let rest = (0..requests.len()).enumerate().skip(index + 1);
            return finish_each(requests, rest, statuses, first_error);
        }
    }
    Ok(())
}

fn test_one(only: impl Requests, flag: Out<c_int>, status: Statuses) -> Result {
    let complete = match request::operation(only.get(0))? {
        Operation::Inactive | Operation::Sent | Operation::FromNobody => {
            serve_windows();
            true
        }
        active => runtime()?
            .test(|now| active.is_complete(now).then_some(()))
            .is_some(),
    };
    flag.put(complete)?;
    if complete {
        only.finish(0, status, 0)
    } else {
        Ok(())
    }
}

pub(crate) fn test(request: Out<MPI_Request>, flag: Out<c_int>, status: Statuses) -> Result {
    test_one(request.with(slice::from_ref(request.value)), flag, status)
}

pub(crate) fn get_status(request: Arg<MPI_Request>, flag: Out<c_int>, status: Statuses) -> Result {
    test_one(request.with(slice::from_ref(&request.value)), flag, status)
}

pub(crate) fn test_all(requests: impl Requests, flag: Out<c_int>, statuses: Statuses) -> Result {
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
    requests: impl Requests,
    index: Out<c_int>,
    flag: Option<Out<c_int>>,
    status: Statuses,
) -> Result {
    let survey = Survey::new(requests)?;
    let idle = survey.active() == 0;
    let first = |now: &Completions| survey.complete(now).next();
    let found = match flag {
        _ if idle => None,
        Some(_) => runtime()?.test(first),
        None => Some(runtime()?.wait_until(first)),
    };
    flag.map_or(Ok(()), |flag| flag.put(idle || found.is_some()))?;
    index.put(found.map_or(MPI_UNDEFINED, |found| found as c_int))?;
    if idle {
        serve_windows();
        status.set(0, MPI_Status::EMPTY);
        status.set_error(0, MPI_SUCCESS);
    }
    found.map_or(Ok(()), |found| requests.finish(found, status, 0))
}

pub(crate) fn some(
    requests: impl Requests,
    count: Out<c_int>,
    indices: Cells<c_int>,
    statuses: Statuses,
    style: Style,
) -> Result {
    let survey = Survey::new(requests)?;
    if survey.active() == 0 {
        serve_windows();
        return count.put(MPI_UNDEFINED);
    }
    let runtime = runtime()?;
    let complete = |now: &Completions| survey.complete(now).collect::<SmallVec<[_; 16]>>();
    // What has arrived counts too, so only the look after the poll does, whatever the first one finds.
    let mut is_second = false;
    let found =
        runtime.test(|now| Some(complete(now)).filter(|_| mem::replace(&mut is_second, true)));
    let mut found = found.unwrap_or_default();
    if found.is_empty() && style == Style::Wait {
        found = runtime.wait_until(|now| Some(complete(now)).filter(|found| !found.is_empty()));
    }
    count.put_size(found.len())?;
    indices.fill(found.iter().map(|&index| index as c_int));
    finish_each(requests, found.into_iter().enumerate(), statuses, None)
}
