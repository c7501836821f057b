//! Communicators.

use std::cell::UnsafeCell;
use std::ffi::c_int;
use std::mem::ManuallyDrop;
use std::ops::Deref;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};

use mpi_group::Similarity;
use mpi_runtime::{self as raw, Group, Rank};

use super::attribute::Holder;
use super::handler::{Handled, Handler};
use super::info::{self, Info};
use crate::abi::*;
use crate::arg::{Arg, Cells, Int, Out, Slice};
use crate::callback::{Action, Recipient};
use crate::directory::{Directory, Path};
use crate::error::{Error, Result};
use crate::handles::invalid;
use crate::instance::runtime;
use crate::sync::{Guarded, Lent};

pub(crate) type Communicator = Arg<MPI_Comm>;
/// Its handle, its persistent requests and each call that uses it keep a communicator alive.
pub(crate) type Comm = Arc<Object>;
pub(crate) type Loan = Lent<Object>;

pub(crate) struct Object {
    /// Changes only when a nonblocking duplicate completes, before which nothing may use it.
    pub(super) raw: UnsafeCell<ManuallyDrop<raw::Comm>>,
    pub(crate) handle: MPI_Comm,
    /// The session that its group came from, or the null one for the world's.
    pub(crate) session: MPI_Session,
    /// The [`Action`] of its handler, which each new request reads without a lock.
    action: AtomicUsize,
    pub(super) local: Guarded<Local>,
}

// SAFETY: `raw` is the only field that is not `Sync`, and it changes only while nothing else uses it.
unsafe impl Sync for Object {}

/// What this process alone knows of a communicator.
pub(super) struct Local {
    name: Vec<u8>,
    /// The hardware that it was split by.
    pub(super) resource: Option<&'static str>,
    handler: Handler,
}

pub(super) const RESOURCE: &str = "mpi_hw_resource_type";

pub(crate) static COMMS: Directory<MPI_Comm, Object> = Directory::new();

/// The inter-communicator to the processes that spawned this one. The program may have freed it.
static PARENT: OnceLock<MPI_Comm> = OnceLock::new();

impl Holder for MPI_Comm {
    fn check(this: Arg<Self>) -> Result {
        COMMS.with(this, |_| ())
    }
}

impl Handled for MPI_Comm {
    fn handler<R>(this: Arg<Self>, work: impl FnOnce(&mut Handler) -> R) -> Result<R> {
        let comm = this.get()?;
        Ok(comm.local.with(|local| {
            let result = work(&mut local.handler);
            comm.action.store(local.handler.action.0, Relaxed);
            result
        }))
    }
}

impl Error {
    /// Sends the error to the handler of `comm`.
    #[cold]
    pub(crate) fn on(mut self, comm: &Object) -> Self {
        self.0.recipient = Some(Recipient::new(comm.handle, comm.action()));
        self
    }
}

impl Object {
    fn new(
        raw: raw::Comm,
        handle: MPI_Comm,
        name: &str,
        handler: Handler,
        session: MPI_Session,
    ) -> Self {
        Self {
            raw: ManuallyDrop::new(raw).into(),
            handle,
            session,
            action: handler.action.0.into(),
            local: Guarded::new(Local {
                name: name.into(),
                resource: None,
                handler,
            }),
        }
    }

    #[inline]
    pub(crate) fn action(&self) -> Action {
        Action(self.action.load(Relaxed))
    }

    /// Checks a rank that a message goes to or comes from.
    #[inline]
    pub(crate) fn peer(&self, rank: Int, class: c_int) -> Result<Rank> {
        let size = self.remote_group().unwrap_or(self.group()).size();
        if (rank.value as u32) < size {
            return Ok(Rank(rank.value as u32));
        }
        Err(rank.but(class, HasRanks(size)))
    }
}

struct HasRanks(u32);

impl std::fmt::Display for HasRanks {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "the communicator has ranks 0 to {}", self.0 - 1)
    }
}

impl Deref for Object {
    type Target = raw::Comm;

    #[inline]
    fn deref(&self) -> &raw::Comm {
        // SAFETY: nothing uses a communicator while its nonblocking duplicate completes.
        unsafe { &*self.raw.get() }
    }
}

impl Drop for Object {
    fn drop(&mut self) {
        // SAFETY: nothing uses the field after this.
        let raw = unsafe { ManuallyDrop::take(self.raw.get_mut()) };
        if let Ok(runtime) = runtime() {
            runtime.free(raw);
        }
    }
}

impl Communicator {
    pub(crate) fn get(self) -> Result<Comm> {
        COMMS.get(self)
    }

    /// As `get`, but cheaper, for a call that frees no communicator and runs no callback that may.
    #[inline]
    pub(crate) fn lend(self) -> Result<Loan> {
        (COMMS.lend(Path::General, self.value)).ok_or_else(move || invalid(self.name, self.value))
    }

    pub(crate) fn intra(self) -> Result<Loan> {
        let comm = self.lend()?;
        match comm.remote_group() {
            None => Ok(comm),
            Some(_) => Err(self.error(MPI_ERR_COMM, "is an inter-communicator")),
        }
    }

    pub(super) fn remote_group(self) -> Result<Group> {
        let remote = self.get()?.remote_group().cloned();
        remote.ok_or_else(|| self.error(MPI_ERR_COMM, "is not an inter-communicator"))
    }
}

pub(crate) fn predefine(world: raw::Comm, alone: raw::Comm) -> Result {
    let both = [
        (world, MPI_COMM_WORLD, "MPI_COMM_WORLD"),
        (alone, MPI_COMM_SELF, "MPI_COMM_SELF"),
    ];
    for (raw, handle, name) in both {
        COMMS.predefine(
            handle,
            Arc::new(Object::new(
                raw,
                handle,
                name,
                Handler::FATAL,
                MPI_SESSION_NULL,
            )),
        );
    }
    if let Some(parent) = runtime()?.take_parent() {
        let make = |handle| {
            Object::new(
                parent,
                handle,
                "MPI_COMM_PARENT",
                Handler::FATAL,
                MPI_SESSION_NULL,
            )
        };
        _ = PARENT.set(COMMS.insert(make)?);
    }
    Ok(())
}

/// Gives the program a handle to what was `made` from `parent`, whose error handler it inherits.
pub(crate) fn publish(parent: &Comm, made: Option<raw::Comm>, new: Out<MPI_Comm>) -> Result {
    let Some(made) = made else {
        return new.put(MPI_COMM_NULL);
    };
    let handler = parent.local.with(|local| local.handler.clone());
    publish_in(parent.session, handler, made, new)
}

/// As [`publish`], for a communicator that has no parent.
pub(crate) fn publish_in(
    session: MPI_Session,
    handler: Handler,
    made: raw::Comm,
    new: Out<MPI_Comm>,
) -> Result {
    new.put(COMMS.insert(|handle| Object::new(made, handle, "", handler, session))?)
}

pub(crate) fn rank(comm: Communicator, rank: Out<c_int>) -> Result {
    rank.put(COMMS.with(comm, |comm| comm.rank().0)? as c_int)
}

pub(crate) fn size(comm: Communicator, size: Out<c_int>) -> Result {
    size.put(COMMS.with(comm, |comm| comm.group().size())? as c_int)
}

pub(crate) fn test_inter(comm: Communicator, flag: Out<c_int>) -> Result {
    flag.put(comm.get()?.remote_group().is_some())
}

pub(crate) fn remote_size(comm: Communicator, size: Out<c_int>) -> Result {
    size.put(comm.remote_group()?.size() as c_int)
}

pub(crate) fn compare(first: Communicator, second: Communicator, result: Out<c_int>) -> Result {
    let (a, b) = (first.get()?, second.get()?);
    let remote = |comm: &Comm| comm.remote_group().cloned().unwrap_or(Group::EMPTY);
    let runtime = runtime()?;
    let compare = |a: &Group, b: Group| a.compare(&runtime.renumber(b, a));
    result.put(
        match (
            compare(a.group(), b.group().clone()),
            compare(&remote(&a), remote(&b)),
        ) {
            _ if first.value == second.value => MPI_IDENT,
            (Similarity::Identical, Similarity::Identical) => MPI_CONGRUENT,
            (Similarity::Unequal, _) | (_, Similarity::Unequal) => MPI_UNEQUAL,
            _ => MPI_SIMILAR,
        },
    )
}

pub(crate) fn set_name(comm: Communicator, name: Slice<u8>) -> Result {
    comm.get()?
        .local
        .with(|local| local.name = name.value.trim_ascii_end().into());
    Ok(())
}

pub(crate) fn get_name(comm: Communicator, name: Cells<u8>, length: Out<c_int>) -> Result {
    length.put(match comm.value {
        MPI_COMM_NULL => name.put_text(b"MPI_COMM_NULL"),
        _ => comm.get()?.local.with(|local| name.put_text(&local.name)),
    })
}

pub(crate) fn set_info(comm: Communicator, hints: Info) -> Result {
    comm.get()?;
    info::check_hints(hints)
}

/// The hints that are in use. Tenon needs none of the program's assertions, and ignores them.
pub(crate) fn get_info(comm: Communicator, used: Out<MPI_Info>) -> Result {
    let resource = comm.get()?.local.with(|local| local.resource);
    let resource = resource.map(|resource| (RESOURCE, resource));
    info::publish(
        resource.into_iter().chain([super::host::MEMORY_KINDS]),
        used,
    )
}

pub(crate) fn get_parent(parent: Out<MPI_Comm>) -> Result {
    let live = PARENT
        .get()
        .filter(|&&handle| parent.with(handle).get().is_ok());
    parent.put(*live.unwrap_or(&MPI_COMM_NULL))
}
