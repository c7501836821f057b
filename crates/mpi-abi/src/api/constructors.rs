//! Making and freeing communicators.

use mpi_runtime::Group;

use super::comm::{COMMS, Comm, Communicator, RESOURCE, publish};
use super::form::Blocking;
use super::info::{self, Info};
use super::{attribute, buffered, collective, errors, p2p, request};
use crate::abi::*;
use crate::arg::{Arg, Int, Out, Slice};
use crate::error::Result;
use crate::instance::runtime;

const HOST: &str = "mpi_shared_memory";

pub(crate) fn dup(comm: Communicator, new: Out<MPI_Comm>) -> Result {
    let parent = comm.get()?;
    publish(&parent, Some(runtime()?.duplicate(&parent)?), new)?;
    copy_attributes(comm, new)
}

fn copy_attributes(comm: Communicator, new: Out<MPI_Comm>) -> Result {
    let copied = attribute::copy_all(comm.value, new.value.get());
    copied.or_else(|error| free(new).and(Err(error)))
}

/// The handle is good at once for attributes, names and error handlers, as programs expect.
pub(crate) fn idup(comm: Communicator, new: Out<MPI_Comm>, request: Out<MPI_Request>) -> Result {
    let parent = comm.get()?;
    publish(&parent, Some(parent.stand_in()), new)?;
    let copy = new.get().get()?;
    let (duplication, running) = runtime()?.start_duplicate(&parent)?;
    let started = request::then(running, Some(&parent.clone()), move |result| {
        result?;
        let made = runtime()?.finish_duplicate(&parent, duplication)?;
        // SAFETY: the program may not use the communicator before its request is complete.
        drop(unsafe { std::mem::replace(&mut **copy.raw.get(), made) });
        Ok(())
    })?;
    request.put(started)?;
    // The other ranks need this one's part of the agreement, whatever its callbacks say.
    copy_attributes(comm, new).or_else(|error| request::free(request).and(Err(error)))
}

pub(crate) fn idup_with_info(
    comm: Communicator,
    hints: Info,
    new: Out<MPI_Comm>,
    request: Out<MPI_Request>,
) -> Result {
    info::check_hints(hints)?;
    idup(comm, new, request)
}

pub(crate) fn dup_with_info(comm: Communicator, hints: Info, new: Out<MPI_Comm>) -> Result {
    info::check_hints(hints)?;
    dup(comm, new)
}

pub(crate) fn split(comm: Communicator, color: Int, key: Int, new: Out<MPI_Comm>) -> Result {
    let parent = comm.get()?;
    let color = match color.value {
        MPI_UNDEFINED => None,
        _ => Some(color.unsigned(MPI_ERR_ARG)? as u32),
    };
    publish(&parent, runtime()?.split(&parent, color, key.value)?, new)
}

/// Whether a `kind` of split goes by host, which is the only resource that Tenon tells apart.
fn is_by_host(kind: Int, hints: Info) -> Result<bool> {
    info::check_hints(hints)?;
    Ok(match kind.value {
        MPI_COMM_TYPE_SHARED | MPI_COMM_TYPE_HW_UNGUIDED => true,
        MPI_COMM_TYPE_HW_GUIDED | MPI_COMM_TYPE_RESOURCE_GUIDED => {
            info::hint(hints, RESOURCE)?.is_some_and(|resource| resource == HOST.as_bytes())
        }
        MPI_UNDEFINED => false,
        _ => return Err(kind.but(MPI_ERR_ARG, "that is no MPI_COMM_TYPE_ constant")),
    })
}

pub(crate) fn split_type(
    comm: Communicator,
    kind: Int,
    key: Int,
    hints: Info,
    new: Out<MPI_Comm>,
) -> Result {
    let parent = comm.get()?;
    let by_host = is_by_host(kind, hints)?;
    let made = runtime()?.split_by_host(&parent, by_host.then_some(key.value))?;
    let unguided = kind.value == MPI_COMM_TYPE_HW_UNGUIDED;
    let is_whole = made
        .as_ref()
        .is_some_and(|made| made.group().size() == parent.group().size());
    let exists = made.is_some();
    publish(&parent, made, new)?;
    if unguided && is_whole {
        // Only a strict subset will do.
        return free(new);
    } else if exists && kind.value != MPI_COMM_TYPE_SHARED {
        new.get()
            .get()?
            .local
            .with(|local| local.resource = Some(HOST));
    }
    Ok(())
}

fn subgroup(parent: &Comm, group: Arg<MPI_Group>) -> Result<Group> {
    let outside = || {
        group.error(
            MPI_ERR_GROUP,
            "has members that are not in the communicator",
        )
    };
    Some(group.get()?)
        .filter(|found| found.is_subset(parent.group()))
        .ok_or_else(outside)
}

pub(crate) fn create(comm: Communicator, group: Arg<MPI_Group>, new: Out<MPI_Comm>) -> Result {
    let parent = comm.get()?;
    let group = subgroup(&parent, group)?;
    publish(&parent, runtime()?.create(&parent, &group)?, new)
}

pub(crate) fn create_group(
    comm: Communicator,
    group: Arg<MPI_Group>,
    tag: Int,
    new: Out<MPI_Comm>,
) -> Result {
    let parent = comm.intra()?;
    let made = runtime()?.create_group(&parent, &subgroup(&parent, group)?, p2p::tag(tag)?)?;
    publish(&parent, made, new)
}

pub(crate) fn create_from_group(
    group: Arg<MPI_Group>,
    tag: Slice<u8>,
    hints: Info,
    handler: Arg<MPI_Errhandler>,
    new: Out<MPI_Comm>,
) -> Result {
    info::check_hints(hints)?;
    found(group, None, tag, new)?;
    set_first_handler(new, handler)
}

/// Every member knows both groups, so the leaders have nothing to do.
pub(crate) fn intercomm_create_from_groups(
    local: Arg<MPI_Group>,
    _local_leader: Int,
    remote: Arg<MPI_Group>,
    _remote_leader: Int,
    tag: Slice<u8>,
    hints: Info,
    handler: Arg<MPI_Errhandler>,
    new: Out<MPI_Comm>,
) -> Result {
    info::check_hints(hints)?;
    found(local, Some(remote), tag, new)?;
    set_first_handler(new, handler)
}

pub(crate) fn found(
    local: Arg<MPI_Group>,
    remote: Option<Arg<MPI_Group>>,
    tag: Slice<u8>,
    new: Out<MPI_Comm>,
) -> Result {
    let (local, remote) = (local.get()?, remote.map(|remote| remote.get()).transpose()?);
    if local.size() == 0 || remote.as_ref().is_some_and(|remote| remote.size() == 0) {
        return new.put(MPI_COMM_NULL);
    }
    let made = runtime()?.found(&local, remote, tag.value)?;
    publish(&new.with(MPI_COMM_SELF).get()?, Some(made), new)
}

fn set_first_handler(new: Out<MPI_Comm>, handler: Arg<MPI_Errhandler>) -> Result {
    if new.value.get() == MPI_COMM_NULL {
        return Ok(());
    }
    let set = errors::set_handler(new.get(), handler);
    set.or_else(|error| free(new).and(Err(error.after_taking_part())))
}

pub(crate) fn intercomm_create(
    local: Communicator,
    leader: Int,
    bridge: Communicator,
    remote_leader: Int,
    tag: Int,
    new: Out<MPI_Comm>,
) -> Result {
    let local = local.intra()?;
    let (leader, tag) = (local.peer(leader, MPI_ERR_RANK)?, p2p::tag(tag)?);
    let mut way = None;
    if local.rank() == leader {
        let bridge = bridge.get()?;
        way = Some((bridge.peer(remote_leader, MPI_ERR_RANK)?, bridge));
    }
    let bridge = way.as_ref().map(|(other, bridge)| (&***bridge, *other));
    let made = runtime()?.connect(&local, leader, bridge, tag)?;
    publish(&local, Some(made), new)
}

pub(crate) fn intercomm_merge(comm: Communicator, high: Int, new: Out<MPI_Comm>) -> Result {
    comm.remote_group()?;
    let parent = comm.get()?;
    publish(
        &parent,
        Some(runtime()?.merge(&parent, high.value != 0)?),
        new,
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
