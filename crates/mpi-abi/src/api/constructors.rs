//! Making and freeing communicators.

use mpi_runtime::{self as raw, Group};

use super::comm::{COMMS, Comm, Communicator, RESOURCE, publish, publish_in};
use super::handler::Handler;
use super::hardware::{RESOURCES, Resource};
use super::info::{self, Info};
use super::{attribute, buffered, p2p, request, session};
use crate::abi::*;
use crate::arg::{Arg, Int, Out, Slice};
use crate::error::{Error, Result};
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

pub(crate) fn idup(comm: Communicator, new: Out<MPI_Comm>, request: Out<MPI_Request>) -> Result {
    let (duplication, running) = runtime()?.start_duplicate(&*comm.get()?)?;
    publish_later(comm, running, new, request, move |parent| {
        Ok(runtime()?.finish_duplicate(parent, duplication)?)
    })?;
    // The other ranks need this one's part of the agreement, whatever its callbacks say.
    copy_attributes(comm, new).or_else(|error| request::free(request).and(Err(error)))
}

/// Gives the program a handle to what `finish` will make of `comm` once `running` has ended, and a request for
/// that. The handle is good at once for attributes, names and error handlers, as programs expect.
pub(crate) fn publish_later(
    comm: Communicator,
    running: Option<raw::Request>,
    new: Out<MPI_Comm>,
    request: Out<MPI_Request>,
    finish: impl FnOnce(&Comm) -> Result<raw::Comm> + Send + 'static,
) -> Result {
    let parent = comm.get()?;
    publish(&parent, Some(parent.stand_in()), new)?;
    let copy = new.get().get()?;
    request.put(request::then(
        running,
        Some(&parent.clone()),
        move |result| {
            let made = result.and_then(|()| finish(&parent))?;
            // SAFETY: the program may not use the communicator before its request is complete.
            drop(unsafe { std::mem::replace(&mut **copy.raw.get(), made) });
            Ok(())
        },
    )?)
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

/// Splits `parent` by host, and then by the `resource` that each process is bound to, if it is bound to one.
/// A process with no `key` gets nothing, and nor need it name the same resource.
fn split_by(
    parent: &Comm,
    resource: Option<&Resource>,
    key: Option<i32>,
) -> Result<Option<raw::Comm>> {
    let (runtime, bound) = (
        runtime()?,
        resource.map(|resource| resource.binding().flatten()),
    );
    let host = runtime.split_by_host(parent, key.filter(|_| bound != Some(None)))?;
    match (host, bound) {
        (Some(host), Some(bound)) => {
            let part = runtime.split(&host, bound, 0);
            runtime.free(host);
            Ok(part?)
        }
        (host, _) => Ok(host),
    }
}

pub(crate) fn split_type(
    comm: Communicator,
    kind: Int,
    key: Int,
    hints: Info,
    new: Out<MPI_Comm>,
) -> Result {
    let (parent, key) = (comm.get()?, Some(key.value));
    let (named, set) = (
        info::hint(hints, RESOURCE)?,
        info::hint(hints, "mpi_pset_name")?,
    );
    let (made, resource) = match (kind.value, named.as_deref(), set) {
        (MPI_COMM_TYPE_SHARED, ..) => (split_by(&parent, None, key)?, None),
        (MPI_COMM_TYPE_HW_UNGUIDED, ..) => {
            let found = split_unguided(&parent, key)?;
            // Here the info is also an output, which names the kind of hardware.
            if let (Some(_), Some(name)) = found
                && ![MPI_INFO_NULL, MPI_INFO_ENV].contains(&hints.value)
            {
                info::set(
                    hints,
                    hints.with(RESOURCE.as_bytes()),
                    hints.with(name.as_bytes()),
                )?;
            }
            found
        }
        (MPI_COMM_TYPE_RESOURCE_GUIDED, None, Some(set)) => {
            let colour = session::set(hints.with(&set[..]))
                .ok()
                .and_then(|set| set.process(0));
            (runtime()?.split(&parent, colour, key.unwrap_or(0))?, None)
        }
        (MPI_COMM_TYPE_HW_GUIDED | MPI_COMM_TYPE_RESOURCE_GUIDED, name, _) => {
            let resource = name.and_then(Resource::named);
            let is_known = resource.is_some() || name == Some(HOST.as_bytes());
            (
                split_by(&parent, resource, key.filter(|_| is_known))?,
                Some(resource.map_or(HOST, |it| it.0)),
            )
        }
        (MPI_UNDEFINED, ..) => (split_by(&parent, None, None)?, None),
        _ => return Err(kind.but(MPI_ERR_ARG, "that is no MPI_COMM_TYPE_ constant")),
    };
    publish(&parent, made, new)?;
    if let Ok(made) = new.get().get() {
        made.local.with(|local| local.resource = resource);
    }
    Ok(())
}

/// Splits by the largest kind of hardware that leaves this process with a strict subset of `parent`.
fn split_unguided(
    parent: &Comm,
    key: Option<i32>,
) -> Result<(Option<raw::Comm>, Option<&'static str>)> {
    let (runtime, size) = (runtime()?, parent.group().size());
    let host = runtime.split_by_host(parent, key)?.expect("it has a key");
    let mut found = (None, None);
    if host.group().size() < size {
        return Ok((Some(host), Some(HOST)));
    }
    // If one part is the whole, all are, so the processes stop together.
    for resource in &RESOURCES {
        let part = runtime.split(&host, resource.binding().flatten(), 0)?;
        match part {
            Some(whole) if whole.group().size() == size => runtime.free(whole),
            part => {
                found = (part, Some(resource.0));
                break;
            }
        }
    }
    runtime.free(host);
    Ok(found)
}

fn subgroup(parent: &Comm, group: Arg<MPI_Group>) -> Result<Group> {
    let outside = || {
        group.error(
            MPI_ERR_GROUP,
            "has members that are not in the communicator",
        )
    };
    Some(group.get_like(parent.group())?)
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
    found(
        group,
        None,
        tag,
        Handler::for_new::<MPI_Comm>(handler)?,
        new,
    )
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
    found(
        local,
        Some(remote),
        tag,
        Handler::for_new::<MPI_Comm>(handler)?,
        new,
    )
}

pub(crate) fn found(
    local: Arg<MPI_Group>,
    remote: Option<Arg<MPI_Group>>,
    tag: Slice<u8>,
    handler: Handler,
    new: Out<MPI_Comm>,
) -> Result {
    let session = local.session();
    let (local, remote) = (local.get()?, remote.map(|remote| remote.get()).transpose()?);
    if local.size() == 0 || remote.as_ref().is_some_and(|remote| remote.size() == 0) {
        return new.put(MPI_COMM_NULL);
    }
    let made = runtime()?
        .found(&local, remote, tag.value)
        .map_err(|error| {
            let mut error = Error::from(error);
            error.0.recipient = Some(handler.recipient(MPI_COMM_NULL));
            error
        })?;
    publish_in(session, handler, made, new)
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

pub(crate) fn disconnect(comm: Out<MPI_Comm>) -> Result {
    let object = comm.get().get()?;
    if is_predefined(comm.value.get()) {
        return free(comm);
    }
    // Beside the handle and this call, a persistent request may hold it, and so its connections.
    let is_held = std::sync::Arc::strong_count(&object) > 2;
    let parting = runtime()?
        .begin_disconnect(&object, is_held)
        .map_err(|error| Error::from(error).on(&object))?;
    free(comm)?;
    if std::sync::Arc::into_inner(object).is_some() {
        runtime()?.end_disconnect(parting);
    }
    Ok(())
}

fn is_predefined(handle: MPI_Comm) -> bool {
    matches!(handle, MPI_COMM_WORLD | MPI_COMM_SELF)
}
