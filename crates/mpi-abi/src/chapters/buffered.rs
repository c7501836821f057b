//! Buffered sends, and the buffers that the program attaches for them.
//!
//! A message is charged its size and `MPI_BSEND_OVERHEAD` until it has left, and is refused only
//! if the charges exceed the buffer. One that finds no room in one piece goes to the heap, so
//! fragmentation never fails a send.

use std::collections::BTreeMap;
use std::ffi::{c_int, c_void};
use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use mpi_facade::raw::{Completions, Mode};

use super::comm::{Comm, Communicator};
use super::datatype::Type;
use super::environment::runtime;
use super::fortran::Convertible;
use super::p2p::Outgoing;
use super::persistent;
use super::request::{self, SENT, Task};
use super::task::{Job, Jobs, Together};
use crate::abi::*;
use crate::arg::{Buffer, Count, Int, Integer, Out};
use crate::error::{Error, Result};
use crate::room::Room;
use crate::sync::{Guarded, Shared};

/// A communicator with a buffer of its own, or `None` for the process.
pub(crate) type Owner = Option<Communicator>;

static POOLS: Guarded<BTreeMap<Option<c_int>, Shared<Pool>>> = Guarded::new(BTreeMap::new());

struct Pool {
    /// The program's buffer, unless it asked for `MPI_BUFFER_AUTOMATIC`.
    memory: Option<NonNull<[u8]>>,
    usage: Shared<Guarded<Usage>>,
    sends: Jobs,
}

#[derive(Default)]
struct Usage {
    charged: usize,
    /// Where the free end of the buffer starts.
    next: usize,
}

/// One message's part of a pool.
struct Lease {
    usage: Shared<Guarded<Usage>>,
    charge: usize,
}

impl Drop for Lease {
    fn drop(&mut self) {
        self.usage.with(|usage| {
            usage.charged -= self.charge;
            if usage.charged == 0 {
                usage.next = 0;
            }
        });
    }
}

impl Pool {
    /// Charges for `size` bytes if it can, and finds their place if the buffer has one.
    fn try_lease(&self, size: usize) -> Option<(Lease, Option<NonNull<[u8]>>)> {
        let charge = size + MPI_BSEND_OVERHEAD as usize;
        let capacity = self.memory.map_or(usize::MAX, |memory| memory.len());
        let place = self.usage.with(|usage| {
            (charge <= capacity - usage.charged).then(|| {
                usage.charged += charge;
                let memory = self.memory.filter(|_| size <= capacity - usage.next)?;
                usage.next += size;
                // SAFETY: the offset is within the buffer.
                let start = unsafe { memory.cast().add(usage.next - size) };
                Some(NonNull::<[u8]>::slice_from_raw_parts(start, size))
            })
        })?;
        let usage = self.usage.clone();
        Some((Lease { usage, charge }, place))
    }

    fn lease(&self, size: usize) -> Result<(Lease, Option<NonNull<[u8]>>)> {
        if let Some(found) = self.try_lease(size) {
            return Ok(found);
        }
        runtime()?.poll();
        self.sends.sweep()?;
        self.try_lease(size).ok_or_else(|| {
            let capacity = self.memory.map_or(0, |memory| memory.len());
            let message = format_args!(
                "the message needs {size} bytes and MPI_BSEND_OVERHEAD, but the attached buffer \
                 has {capacity}, of which earlier messages hold {}",
                self.usage.with(|usage| usage.charged)
            );
            Error::new(MPI_ERR_BUFFER, message)
        })
    }
}

fn key(owner: Owner) -> Result<Option<c_int>> {
    runtime()?;
    let live = |comm: Communicator| comm.get().map(|_| comm.value.to_int());
    owner.map(live).transpose()
}

fn pool(key: Option<c_int>) -> Option<Shared<Pool>> {
    POOLS.with(|pools| pools.get(&key).cloned())
}

/// Copies a message and starts to send the copy. Returns that send, unless it has ended.
fn post(outgoing: &Outgoing, comm: &Comm) -> Result<Option<Arc<Job>>> {
    if outgoing.is_to_nobody() {
        return Ok(None);
    }
    let size = outgoing.data().len();
    let pool = pool(Some(comm.handle().to_int())).or_else(|| pool(None));
    let pool = pool.ok_or_else(|| {
        let message = "no buffer is attached; call MPI_Buffer_attach first";
        Error::new(MPI_ERR_BUFFER, message)
    })?;
    let (lease, place) = pool.lease(size)?;
    let mut spare = Room::new(if place.is_some() { 0 } else { size })?;
    // SAFETY: the room is this message's alone until the job, which keeps it, has ended.
    let copy = unsafe { outgoing.staged(place.unwrap_or(spare.bytes())) };
    let sending = copy.start(comm, Mode::Standard)?;
    if sending == SENT {
        return Ok(None);
    }
    let job = Job::new(
        Some(comm.clone()),
        Together::new([sending], (lease, spare))?,
    );
    pool.sends.add(job.clone())?;
    Ok(Some(job))
}

/// The request of a buffered send. It is complete from the start, unless it is being cancelled.
struct Copied {
    sending: Arc<Job>,
    is_cancelling: AtomicBool,
}

impl Task for Copied {
    fn is_complete(&self, now: &Completions) -> bool {
        !self.is_cancelling.load(Relaxed) || self.sending.is_complete(now)
    }

    fn finish(&self, status: &mut MPI_Status) -> Result {
        let mut result = Ok(());
        if self.is_cancelling.load(Relaxed) {
            (*status, result) = self.sending.wait();
        }
        result
    }

    fn cancel(&self) -> Result {
        self.is_cancelling.store(true, Relaxed);
        self.sending.cancel()
    }
}

fn start(outgoing: &Outgoing, comm: &Comm) -> Result<MPI_Request> {
    post(outgoing, comm)?.map_or(Ok(SENT), |sending| {
        let is_cancelling = AtomicBool::new(false);
        let copied = Copied {
            sending,
            is_cancelling,
        };
        request::task(None, copied)
    })
}

/// Which of the three kinds of call a send is.
pub(crate) enum Form<'a> {
    Blocking,
    Immediate(Out<'a, MPI_Request>),
    Persistent(Out<'a, MPI_Request>),
}

pub(crate) fn send(
    buffer: Buffer,
    count: Count,
    datatype: Type,
    dest: Int,
    tag: Int,
    comm: Communicator,
    form: Form,
) -> Result {
    let comm = comm.get()?;
    let outgoing = Outgoing::new(buffer, count, datatype, dest, tag, &comm)?;
    match form {
        Form::Blocking => post(&outgoing, &comm).map(drop),
        Form::Immediate(request) => request.put(start(&outgoing, &comm)?),
        Form::Persistent(request) => {
            request.put(persistent::store(comm, move |comm| start(&outgoing, comm))?)
        }
    }
}

pub(crate) fn attach(owner: Owner, buffer: Buffer, size: Count) -> Result {
    let key = key(owner)?;
    let mut memory = None;
    if buffer.address() as isize != MPI_BUFFER_AUTOMATIC {
        let size = size.unsigned(MPI_ERR_ARG)?;
        memory = Some(NonNull::slice_from_raw_parts(buffer.holding(size)?, size));
    }
    let pool = Shared::new(Pool {
        memory,
        usage: Shared::new(Guarded::new(Usage::default())),
        sends: Jobs::new(),
    });
    POOLS.with(|pools| {
        if pools.contains_key(&key) {
            return Err(Error::new(MPI_ERR_BUFFER, "a buffer is attached already"));
        }
        pools.insert(key, pool);
        Ok(())
    })
}

/// Detaches a buffer if there is one, and waits for its messages to leave.
fn drain(key: Option<c_int>) -> Result<Option<Shared<Pool>>> {
    let pool = POOLS.with(|pools| pools.remove(&key));
    pool.iter().try_for_each(|pool| pool.sends.wait())?;
    Ok(pool)
}

pub(crate) fn detach(owner: Owner, address: Out<*mut c_void>, size: Out<impl Integer>) -> Result {
    // Libraries detach first to learn whether the program has a buffer, so none is no error.
    let (start, len) = match drain(key(owner)?)?.map(|pool| pool.memory) {
        None => (std::ptr::null_mut(), 0),
        Some(None) => (MPI_BUFFER_AUTOMATIC as *mut c_void, 0),
        Some(Some(memory)) => (memory.as_ptr().cast(), memory.len()),
    };
    address.put(start)?;
    size.put_size(len)
}

/// Detaches the buffer of a communicator that is being freed.
pub(crate) fn release(comm: MPI_Comm) -> Result {
    drain(Some(comm.to_int())).map(drop)
}

/// Detaches every buffer.
pub(crate) fn release_all() -> Result {
    while let Some(key) = POOLS.with(|pools| pools.keys().next().copied()) {
        drain(key)?;
    }
    Ok(())
}

pub(crate) fn flush(owner: Owner) -> Result {
    pool(key(owner)?).map_or(Ok(()), |pool| pool.sends.wait())
}

/// The sends that were in a buffer when a flush began.
struct Flush(Vec<Arc<Job>>);

impl Task for Flush {
    fn is_complete(&self, now: &Completions) -> bool {
        self.0.iter().all(|job| job.is_complete(now))
    }

    fn finish(&self, _: &mut MPI_Status) -> Result {
        Job::wait_all(&self.0)
    }
}

pub(crate) fn start_flush(owner: Owner, request: Out<MPI_Request>) -> Result {
    let sends = pool(key(owner)?).map(|pool| pool.sends.all());
    request.put(request::task(None, Flush(sends.unwrap_or_default()))?)
}
