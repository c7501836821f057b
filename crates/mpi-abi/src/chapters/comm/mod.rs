//! Communicators.

pub(crate) mod make;

use std::cell::UnsafeCell;
use std::ffi::c_int;
use std::mem::ManuallyDrop;
use std::ops::Deref;

use mpi_facade::{Group, Rank, raw};
use mpi_group::Similarity;

use super::collective::{self, Blocking};
use super::environment::runtime;
use super::errors::Handler;
use super::info::{self, Info};
use super::{attribute, buffered, group};
use crate::abi::*;
use crate::arg::{Arg, Cells, Int, Out, Slice};
use crate::error::Result;
use crate::handles::Handles;
use crate::sync::{Guarded, Lent, Shared};

pub(crate) type Communicator = Arg<MPI_Comm>;
/// Its handle, each of its requests and each call that uses it keep a communicator alive.
pub(crate) type Comm = Shared<Object>;

pub(crate) struct Object {
    /// Changes only when a nonblocking duplicate completes, before which nothing may use it.
    raw: UnsafeCell<ManuallyDrop<raw::Comm>>,
    pub(crate) local: Guarded<Local>,
}

/// What this process alone knows of a communicator.
pub(crate) struct Local {
    handle: MPI_Comm,
    name: Vec<u8>,
    /// The hardware that it was split by.
    resource: Option<&'static str>,
    pub(crate) handler: Handler,
}

const RESOURCE: &str = "mpi_hw_resource_type";
const HOST: &str = "mpi_shared_memory";

pub(crate) static COMMS: Handles<MPI_Comm, Comm> = Handles::new();

impl Object {
    fn share(raw: raw::Comm, handle: MPI_Comm, name: &str, handler: Handler) -> Comm {
        let local = Local {
            handle,
            name: name.into(),
            resource: None,
            handler,
        };
        Shared::new(Self {
            raw: ManuallyDrop::new(raw).into(),
            local: Guarded::new(local),
        })
    }

    pub(crate) fn handle(&self) -> MPI_Comm {
        self.local.with(|local| local.handle)
    }

    /// Gives back the `checked` arguments of a collective call. If they are bad, it first lets
    /// `take_part` do this rank's share, so that the others are not left waiting.
    pub(crate) fn or_take_part<T, R>(
        &self,
        checked: Result<T>,
        take_part: impl FnOnce(&raw::Runtime) -> R,
    ) -> Result<T> {
        if checked.is_err() && !self.errors_are_fatal() {
            take_part(runtime()?);
        }
        checked
    }

    /// Gives back the `checked` arguments of a collective call, unless those of any rank are bad.
    pub(crate) fn check_together<T>(&self, checked: Result<T>) -> Result<T> {
        match checked {
            Err(error) if self.errors_are_fatal() => Err(error),
            _ => runtime()?.check_together(self, checked),
        }
    }

    /// If so, the rank that knows the cause should end the job before the others hear of an error.
    fn errors_are_fatal(&self) -> bool {
        self.local.with(|local| local.handler.is_fatal())
    }

    /// Checks a rank that a message goes to or comes from.
    #[inline(always)]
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

    #[inline(always)]
    fn deref(&self) -> &raw::Comm {
        // SAFETY: see the field.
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
    #[inline(always)]
    pub(crate) fn get(self) -> Result<Comm> {
        COMMS.get(self)
    }

    /// As `get`, but cheaper, for a call that frees no communicator and runs no callback that may.
    #[inline(always)]
    pub(crate) fn lend(self) -> Result<Lent<Object>> {
        // SAFETY: the handle keeps its copy throughout such a call.
        COMMS.with(self, |comm| unsafe { Lent::new(comm) })
    }

    /// As `lend`, for a call that never waits: no other thread can know when to free the handle.
    #[inline(always)]
    pub(crate) fn glance(self) -> Result<ManuallyDrop<Comm>> {
        // SAFETY: the handle keeps its copy throughout such a call.
        COMMS.with(self, |comm| unsafe { comm.uncounted() })
    }

    pub(crate) fn intra(self) -> Result<Comm> {
        let comm = self.get()?;
        match comm.remote_group() {
            None => Ok(comm),
            Some(_) => Err(self.error(MPI_ERR_COMM, "is an inter-communicator")),
        }
    }

    fn remote_group(self) -> Result<Group> {
        let remote = self.get()?.remote_group().cloned();
        remote.ok_or_else(|| self.error(MPI_ERR_COMM, "is not an inter-communicator"))
    }
}

pub(crate) fn predefine(world: raw::Comm, alone: raw::Comm) {
    let both = [
        (world, MPI_COMM_WORLD, "MPI_COMM_WORLD"),
        (alone, MPI_COMM_SELF, "MPI_COMM_SELF"),
    ];
    for (raw, handle, name) in both {
        COMMS.predefine(handle, Object::share(raw, handle, name, Handler::FATAL));
    }
}

/// Gives the program a handle to what was `made` from `parent`, whose error handler it inherits.
pub(crate) fn publish(parent: &Comm, made: Option<raw::Comm>, new: Out<MPI_Comm>) -> Result {
    let Some(made) = made else {
        return new.put(MPI_COMM_NULL);
    };
    let comm = Object::share(made, MPI_COMM_NULL, "", Handler::of(parent)?);
    let handle = COMMS.insert(comm.clone())?;
    comm.local.with(|local| local.handle = handle);
    new.put(handle)
}

pub(crate) fn rank(comm: Communicator, rank: Out<c_int>) -> Result {
    rank.put(comm.get()?.rank().0 as c_int)
}

pub(crate) fn size(comm: Communicator, size: Out<c_int>) -> Result {
    size.put(comm.get()?.group().size() as c_int)
}

pub(crate) fn group(comm: Communicator, new: Out<MPI_Group>) -> Result {
    group::publish(comm.get()?.group().clone(), new)
}

pub(crate) fn test_inter(comm: Communicator, flag: Out<c_int>) -> Result {
    flag.put(comm.get()?.remote_group().is_some())
}

pub(crate) fn remote_size(comm: Communicator, size: Out<c_int>) -> Result {
    size.put(comm.remote_group()?.size() as c_int)
}

pub(crate) fn remote_group(comm: Communicator, new: Out<MPI_Group>) -> Result {
    group::publish(comm.remote_group()?, new)
}

pub(crate) fn compare(first: Communicator, second: Communicator, result: Out<c_int>) -> Result {
    let (a, b) = (first.get()?, second.get()?);
    let remote = |comm: &Comm| comm.remote_group().cloned().unwrap_or(Group::EMPTY);
    result.put(
        match (
            a.group().compare(b.group()),
            remote(&a).compare(&remote(&b)),
        ) {
            _ if first.value == second.value => MPI_IDENT,
            (Similarity::Identical, Similarity::Identical) => MPI_CONGRUENT,
            (Similarity::Unequal, _) | (_, Similarity::Unequal) => MPI_UNEQUAL,
            _ => MPI_SIMILAR,
        },
    )
}

pub(crate) fn free(comm: Out<MPI_Comm>) -> Result {
    let handle = comm.get();
    let object = handle.get()?;
    if is_predefined(handle.value) {
        return Err(comm
            .error(MPI_ERR_COMM, "is predefined, and cannot be freed")
            .on(&object));
    }
    attribute::delete_all(handle.value).map_err(|error| error.on(&object))?;
    buffered::release(handle.value).map_err(|error| error.on(&object))?;
    COMMS.remove(handle)?;
    comm.put(MPI_COMM_NULL)
}

/// All processes belong to one job and stay connected, so this is a free that waits for the others.
pub(crate) fn disconnect(comm: Out<MPI_Comm>) -> Result {
    let object = comm.get().get()?;
    if !is_predefined(comm.value.get()) {
        collective::barrier(comm.get(), Blocking).map_err(|error| error.on(&object))?;
    }
    free(comm)
}

fn is_predefined(handle: MPI_Comm) -> bool {
    matches!(handle, MPI_COMM_WORLD | MPI_COMM_SELF)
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
    info::publish(resource.map(|resource| (RESOURCE, resource)), used)
}

/// No process is spawned by another.
pub(crate) fn get_parent(parent: Out<MPI_Comm>) -> Result {
    parent.put(MPI_COMM_NULL)
}
