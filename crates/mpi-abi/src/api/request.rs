//! What stands behind a request handle.

use std::mem;
use std::sync::Arc;

use mpi_runtime::{self as raw, Completions, MAX_WORKERS, Outcome, Tasks};

use super::comm::{self, Comm};
use super::generalized::{Event, Generalized};
use crate::abi::*;
use crate::arg::{Arg, Out, Statuses};
use crate::callback::{Action, Recipient};
use crate::error::{Error, Result};
use crate::handles::{Handles, SLOTS, slot_of};
use crate::instance::{self, runtime};
use crate::sync::calls_overlap;

pub(crate) type Task = raw::Task<Error>;

/// Every send that completed at once has this handle, and no object.
pub(crate) const SENT: MPI_Request = MPI_Request(0x6c00_0001);
/// And every receive from `MPI_PROC_NULL` this one.
const FROM_NOBODY: MPI_Request = MPI_Request(0x6c00_0002);

const SLOTS_EACH: usize = SLOTS / MAX_WORKERS;

/// A table for each of the runtime's workers, so that their threads share no lock and no cache line.
static TABLES: [Table; MAX_WORKERS] = {
    let mut tables = [const { Table(Handles::new()) }; _];
    let mut worker = 0;
    while worker < MAX_WORKERS {
        let table = Table(Handles::of_slots(worker * SLOTS_EACH, SLOTS_EACH));
        mem::forget(mem::replace(&mut tables[worker], table));
        worker += 1;
    }
    tables
};

#[repr(align(128))]
struct Table(Handles<MPI_Request, Entry>);

/// The tasks whose requests were freed.
pub(crate) static ORPHANS: Tasks<Error> = Tasks::new();

struct Entry {
    operation: Operation,
    /// How to start it again, if it is persistent.
    start: Option<Box<Start>>,
}

struct Start {
    comm: Comm,
    begin: Box<Begin>,
}

type Begin = dyn Fn(&Comm) -> Result<Operation>;

/// What a request is doing.
#[derive(Clone)]
pub(crate) enum Operation {
    Inactive,
    Sent,
    FromNobody,
    Plain(Plain),
    /// A task, and the status that it has if it receives nothing.
    Task(Arc<Task>, &'static MPI_Status),
    /// A buffered send. It is complete, unless a cancellation turns it into the task.
    Copied(Arc<Task>),
    Generalized(Arc<Generalized>),
}

/// One request of the runtime's.
#[derive(Clone, Copy)]
pub(crate) struct Plain {
    running: raw::Request,
    errors: Route,
}

/// The way to a communicator's error handler, which costs no reference count.
#[derive(Clone, Copy)]
pub(crate) struct Route {
    comm: MPI_Comm,
    /// The handler at the start of the operation, in case the communicator is freed before its end.
    action: Action,
}

impl Route {
    #[inline]
    pub(crate) fn to(comm: &comm::Object) -> Self {
        Self {
            comm: comm.handle,
            action: comm.action(),
        }
    }

    #[cold]
    fn send(self, mut error: Error) -> Error {
        let action = comm::COMMS.find(self.comm, comm::Object::action);
        let recipient = Recipient::new(self.comm, action.unwrap_or(self.action));
        error.0.recipient.get_or_insert(recipient);
        error
    }
}

impl Operation {
    #[inline]
    pub(crate) fn plain(running: raw::Request, errors: Route) -> Self {
        Self::Plain(Plain { running, errors })
    }

    /// Several requests, with the status of the receive among them. When all have ended, `after` is
    /// given their first error, and may call MPI.
    pub(crate) fn joint(
        running: impl IntoIterator<Item = raw::Request>,
        errors: Option<Route>,
        after: impl FnOnce(Result) -> Result + Send + 'static,
    ) -> Self {
        let task = Task::new(running, Vec::new(), move |result| match errors {
            Some(route) => after(result).map_err(|error| route.send(error)),
            None => after(result),
        });
        Self::Task(task, &MPI_Status::EMPTY)
    }

    /// Gives it a handle, from the table of the `worker` that it runs on.
    #[inline(always)]
    pub(crate) fn publish(self, worker: usize) -> MPI_Request {
        match self {
            Self::Sent => SENT,
            Self::FromNobody => FROM_NOBODY,
            operation => insert(
                Entry {
                    operation,
                    start: None,
                },
                worker,
            ),
        }
    }

    /// Whether it is active and has ended.
    #[inline]
    pub(crate) fn is_complete(&self, now: &Completions) -> bool {
        match self {
            Self::Inactive => false,
            Self::Sent | Self::FromNobody | Self::Copied(_) => true,
            Self::Plain(plain) => now.is_complete(&plain.running),
            Self::Task(task, _) => task.is_complete(now),
            Self::Generalized(request) => request.is_complete(),
        }
    }

    /// Waits, and sets status `index`. That spends a plain request, and no other kind.
    fn wait(&self, statuses: Statuses, index: usize) -> Result {
        let (status, result) = match self {
            Self::Inactive => {
                // The standard's empty status is the one whose error every call sets.
                statuses.set_error(index, MPI_SUCCESS);
                (MPI_Status::EMPTY, Ok(()))
            }
            Self::Sent | Self::Copied(_) => (MPI_Status::EMPTY, Ok(())),
            Self::FromNobody => (MPI_Status::FROM_NOBODY, Ok(())),
            Self::Plain(plain) => return plain.wait(statuses, index),
            Self::Task(task, otherwise) => status_of(task.wait(runtime()?), **otherwise),
            Self::Generalized(request) => request.query(),
        };
        statuses.set(index, status);
        result
    }
}

impl Plain {
    #[inline(always)]
    fn wait(self, statuses: Statuses, index: usize) -> Result {
        let result = runtime()?.wait(self.running);
        let reported = report(result, self.running.is_receive(), statuses, index);
        reported.map_err(|error| self.errors.send(error))
    }
}

impl From<raw::Status> for MPI_Status {
    #[inline]
    fn from(status: raw::Status) -> Self {
        Self::new(status.source.0 as _, status.tag.0 as _, status.len)
    }
}

/// Turns the end of one of the runtime's operations into status `index` and a result.
#[inline(always)]
pub(crate) fn report(
    result: raw::Result<raw::Status>,
    is_receive: bool,
    statuses: Statuses,
    index: usize,
) -> Result {
    #[cold]
    fn failure(error: raw::Error, statuses: Statuses, index: usize) -> Result {
        let (status, result) = status_of(Outcome::new(Err(error), true), MPI_Status::EMPTY);
        statuses.set(index, status);
        result
    }
    match result {
        Ok(status) if is_receive => statuses.set(index, status.into()),
        Ok(_) => statuses.set(index, MPI_Status::EMPTY),
        Err(error) => return failure(error, statuses, index),
    }
    Ok(())
}

fn status_of(outcome: Outcome<Error>, otherwise: MPI_Status) -> (MPI_Status, Result) {
    let otherwise = otherwise.with_cancelled(outcome.cancelled);
    (
        outcome.received.map_or(otherwise, Into::into),
        outcome.result,
    )
}

#[inline]
fn table(handle: MPI_Request) -> &'static Handles<MPI_Request, Entry> {
    &TABLES[slot_of(handle) / SLOTS_EACH].0
}

#[inline(always)]
fn insert(entry: Entry, worker: usize) -> MPI_Request {
    #[cold]
    fn elsewhere(entry: Entry) -> MPI_Request {
        let mut left = Err(entry);
        for table in &TABLES {
            left = left.or_else(|entry| table.0.try_insert(entry));
        }
        // The operation has started, and an error would have its buffers freed under it.
        let message = "4 million request handles are live; is one never freed?";
        left.unwrap_or_else(|_| instance::fail(MPI_ERR_NO_MEM, message))
    }
    TABLES[worker % MAX_WORKERS]
        .0
        .try_insert(entry)
        .unwrap_or_else(elsewhere)
}

/// A request for an [`Operation::joint`], whose errors go to the handler of `comm` unless they name another.
pub(crate) fn then(
    running: impl IntoIterator<Item = raw::Request>,
    comm: Option<&Comm>,
    after: impl FnOnce(Result) -> Result + Send + 'static,
) -> Result<MPI_Request> {
    let joint = Operation::joint(running, comm.map(|comm| Route::to(comm)), after);
    Ok(joint.publish(comm.map_or(0, |comm| comm.worker())))
}

/// A persistent request. Each start of it calls `begin`.
pub(crate) fn persistent(
    comm: Comm,
    begin: impl Fn(&Comm) -> Result<Operation> + 'static,
) -> MPI_Request {
    let (worker, begin) = (comm.worker(), Box::new(begin));
    let start = Some(Box::new(Start { comm, begin }));
    insert(
        Entry {
            operation: Operation::Inactive,
            start,
        },
        worker,
    )
}

pub(crate) fn start(request: Out<MPI_Request>) -> Result {
    let handle = request.get();
    let not_persistent = || request.error(MPI_ERR_REQUEST, "is not a persistent request");
    if constant(handle.value).is_some() {
        return Err(not_persistent());
    }
    // It is lent out of the table, whose lock must not be held while it calls the runtime.
    let start =
        table(handle.value).with(handle, |entry| match (&entry.operation, &entry.start) {
            (_, None) => Err(not_persistent()),
            (Operation::Inactive, _) => Ok(entry.start.take().expect("it is persistent")),
            (_, Some(start)) => Err(request
                .error(MPI_ERR_REQUEST, "is still active")
                .on(&start.comm)),
        })??;
    let begun = (start.begin)(&start.comm).map_err(|error| error.on(&start.comm));
    table(handle.value).with(handle, |entry| {
        entry.start = Some(start);
        begun.map(|operation| entry.operation = operation)
    })?
}

/// What a handle that has no object stands for.
#[inline]
fn constant(handle: MPI_Request) -> Option<Operation> {
    match handle {
        MPI_REQUEST_NULL => Some(Operation::Inactive),
        SENT => Some(Operation::Sent),
        FROM_NOBODY => Some(Operation::FromNobody),
        _ => None,
    }
}

#[inline]
pub(crate) fn operation(request: Arg<MPI_Request>) -> Result<Operation> {
    match constant(request.value) {
        Some(constant) => Ok(constant),
        None => table(request.value).with(request, |entry| entry.operation.clone()),
    }
}

/// Waits for a request, sets status `index`, and frees the request unless it is persistent.
///
/// The handle stays live during the wait if another thread could cancel the request meanwhile.
#[inline(always)]
pub(crate) fn finish(request: Out<MPI_Request>, statuses: Statuses, index: usize) -> Result {
    let handle = request.value.get();
    if handle == SENT {
        request.value.set(MPI_REQUEST_NULL);
        statuses.set(index, MPI_Status::EMPTY);
        return Ok(());
    }
    let stays = calls_overlap();
    let plain = table(handle).lock(
        #[inline(always)]
        |slots| match slots.get(handle)? {
            &mut Entry {
                operation: Operation::Plain(plain),
                start: None,
            } => {
                if !stays {
                    // Such an entry owns nothing.
                    slots.remove(handle, mem::forget);
                }
                Some(plain)
            }
            _ => None,
        },
    );
    let Some(plain) = plain else {
        // A fresh copy, so that only this branch has to store the argument.
        return finish_any(request.with(request.value), statuses, index);
    };
    let result = plain.wait(statuses, index);
    request.value.set(MPI_REQUEST_NULL);
    if stays {
        table(handle).lock(
            #[inline(always)]
            |slots| slots.remove(handle, mem::forget),
        );
    }
    result
}

#[inline(never)]
fn finish_any(request: Out<MPI_Request>, statuses: Statuses, index: usize) -> Result {
    let (handle, operation) = (request.get(), operation(request.get())?);
    if let Operation::Generalized(generalized) = &operation {
        generalized.wait()?;
    }
    let result = operation.wait(statuses, index);
    let deactivate = |entry: &mut Entry| {
        let ended = mem::replace(&mut entry.operation, Operation::Inactive);
        (entry.start.is_some(), ended)
    };
    if constant(handle.value).is_some() {
        request.put(MPI_REQUEST_NULL)?;
    } else if let (false, _ended) = table(handle.value).with(handle, deactivate)? {
        request.put(MPI_REQUEST_NULL)?;
        table(handle.value).remove(handle)?;
    }
    match operation {
        Operation::Generalized(generalized) => generalized.dispose().and(result),
        _ => result,
    }
}

/// Lets `change` replace what a request is doing, and returns what that is then.
fn update(
    request: Arg<MPI_Request>,
    change: impl FnOnce(&Operation) -> Option<Operation>,
) -> Result<Operation> {
    constant(request.value).map(Ok).unwrap_or_else(|| {
        table(request.value).with(request, |entry| {
            if let Some(changed) = change(&entry.operation) {
                entry.operation = changed;
            }
            entry.operation.clone()
        })
    })
}

/// As [`finish`] for a request that is complete, but leaves it to be finished again.
pub(crate) fn inspect(request: Arg<MPI_Request>, statuses: Statuses, index: usize) -> Result {
    // The runtime gives a result only once, and a task remembers it.
    let remembered = update(request, |operation| match *operation {
        Operation::Plain(plain) => Some(Operation::joint(
            [plain.running],
            Some(plain.errors),
            |result| result,
        )),
        _ => None,
    });
    remembered?.wait(statuses, index)
}

fn check_not_null(request: Arg<MPI_Request>) -> Result {
    match request.value {
        MPI_REQUEST_NULL => Err(request.error(MPI_ERR_REQUEST, "is the null request")),
        _ => Ok(()),
    }
}

/// Another thread may be completing the request. That nulls the program's variable before it frees
/// the slot, so the slot is this request's if the variable is unchanged after the look-up. From then
/// on the runtime's own ID, which is never reused, keeps the cancellation from any other request.
pub(crate) fn cancel(request: Out<MPI_Request>) -> Result {
    let handle = request.get();
    check_not_null(handle)?;
    // SAFETY: it is the address of the program's variable, which another thread may be writing.
    let is_unchanged = || unsafe { request.value.as_ptr().read_volatile() } == handle.value;
    let found = update(handle, |operation| match operation {
        Operation::Copied(task) if is_unchanged() => {
            Some(Operation::Task(task.clone(), &MPI_Status::EMPTY))
        }
        _ => None,
    });
    if !is_unchanged() {
        return Ok(());
    }
    let runtime = runtime()?;
    match found? {
        Operation::Plain(plain) if plain.running.is_receive() => {
            runtime.cancel(&plain.running);
            return Ok(());
        }
        Operation::Plain(plain) => runtime.cancel(&plain.running),
        Operation::Task(task, _) => task.cancel(runtime),
        Operation::Generalized(request) => return request.cancel(),
        _ => return Ok(()),
    }
    // Withdrawing a send takes a question and an answer. If the send is to this rank, this handles
    // the question, so that the program's next test finds the answer.
    runtime.poll();
    Ok(())
}

pub(crate) fn free(request: Out<MPI_Request>) -> Result {
    let handle = request.get();
    check_not_null(handle)?;
    let operation = operation(handle)?;
    request.put(MPI_REQUEST_NULL)?;
    if let Operation::Generalized(generalized) = operation {
        return note(&generalized, Event::Freed, handle);
    }
    if constant(handle.value).is_none() {
        table(handle.value).remove(handle)?;
    }
    match operation {
        Operation::Plain(plain) => runtime()?.detach(plain.running, Box::new(())),
        Operation::Task(task, _) => ORPHANS.add(task, runtime()?)?,
        _ => {}
    }
    Ok(())
}

pub(crate) fn start_generalized(generalized: Generalized, request: Out<MPI_Request>) -> Result {
    runtime()?;
    request.put(Operation::Generalized(Arc::new(generalized)).publish(0))
}

pub(crate) fn complete_generalized(request: Arg<MPI_Request>) -> Result {
    let Operation::Generalized(generalized) = operation(request)? else {
        return Err(request.error(MPI_ERR_REQUEST, "is not a generalized request"));
    };
    let result = note(&generalized, Event::Completed, request);
    runtime()?.wake();
    result
}

/// A generalized request keeps its handle until it is both freed and complete.
fn note(generalized: &Generalized, event: Event, handle: Arg<MPI_Request>) -> Result {
    if generalized.note(event, handle)? {
        table(handle.value).remove(handle)?;
        generalized.dispose()?;
    }
    Ok(())
}

/// Drops the requests that the program never completed.
pub(crate) fn clear() {
    ORPHANS.clear();
    TABLES.iter().for_each(|table| table.0.clear());
}
