//! Making communicators.

use mpi_facade::{Group, Rank, Tag};

use super::{Comm, Communicator, HOST, RESOURCE, free, publish};
use crate::abi::*;
use crate::arg::{Arg, Int, Out, Slice};
use crate::chapters::environment::runtime;
use crate::chapters::info::{self, Info};
use crate::chapters::{attribute, errors, p2p, request};
use crate::error::Result;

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
    let started = request::then(running, Some(parent.clone()), move |result| {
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
        MPI_UNDEFINED => Ok(None),
        _ => color.unsigned(MPI_ERR_ARG).map(|color| Some(color as u32)),
    };
    let color = parent.or_take_part(color, |runtime| runtime.split(&parent, None, 0))?;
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
    let by_host = parent.or_take_part(is_by_host(kind, hints), |runtime| {
        runtime.split_by_host(&parent, None)
    })?;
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
    let group = parent.or_take_part(subgroup(&parent, group), |runtime| {
        runtime.create(&parent, &Group::EMPTY)
    })?;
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
    found(group.get()?, None, tag, hints, handler, new)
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
    found(local.get()?, Some(remote.get()?), tag, hints, handler, new)
}

fn found(
    local: Group,
    remote: Option<Group>,
    tag: Slice<u8>,
    hints: Info,
    handler: Arg<MPI_Errhandler>,
    new: Out<MPI_Comm>,
) -> Result {
    info::check_hints(hints)?;
    if local.size() == 0 || remote.as_ref().is_some_and(|remote| remote.size() == 0) {
        return new.put(MPI_COMM_NULL);
    }
    let made = runtime()?.found(&local, remote, tag.value)?;
    publish(&new.with(MPI_COMM_SELF).get()?, Some(made), new)?;
    errors::set_handler(new.get(), handler).or_else(|error| free(new).and(Err(error)))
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
    let check = || {
        let leader = local.peer(leader, MPI_ERR_RANK)?;
        let mut way = None;
        if local.rank() == leader {
            let bridge = bridge.get()?;
            way = Some((bridge.peer(remote_leader, MPI_ERR_RANK)?, bridge));
        }
        Ok((leader, way, p2p::tag(tag)?))
    };
    // A leader that is no rank fails the call on this side, and the true one tells the other side.
    let (leader, way, tag) = local.or_take_part(check(), |runtime| {
        runtime.connect(&local, Rank(u32::MAX), None, Tag(0))
    })?;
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
