//! Starting and ending, and questions about the library and the host.

use std::ffi::c_int;

use rustix::time::{ClockId, Timespec, clock_getres, clock_gettime};

use super::{attribute, buffered, comm, datatype, errors, group, host, op, p2p, request, window};
use crate::abi::*;
use crate::arg::{Arg, Cells, Int, Out};
use crate::error::{Error, Result};
use crate::instance::{self, STARTED, not_running, runtime};

pub(crate) fn init(level: c_int) -> Result {
    if STARTED.get().is_some() {
        return Err(Error::new(
            MPI_ERR_OTHER,
            "MPI can be initialised only once",
        ));
    }
    let level_name = host::name_of_level(level)
        .ok_or_else(|| Arg::new("required", level).but(MPI_ERR_ARG, "that is no thread level"))?;
    // SAFETY: no call may overlap init, and the thread level is the program's promise about later ones.
    let (world, alone) = unsafe { instance::open_world(level == MPI_THREAD_MULTIPLE) }?;
    let size = world.group().size();
    host::note_start(size, level_name);
    // `mpiexec -usize` sets it, as other MPIs' users do by hand.
    let universe = std::env::var("MPIEXEC_UNIVERSE_SIZE")
        .ok()
        .and_then(|text| text.parse().ok());
    attribute::predefine_environment(
        universe.unwrap_or(0).max(size as c_int),
        runtime()?.app_number(),
    );
    comm::predefine(world, alone)?;
    STARTED.get_or_init(|| (level, this_thread()));
    Ok(())
}

pub(crate) fn init_thread(required: Int, provided: Out<c_int>) -> Result {
    init(required.value)?;
    provided.put(required.value)
}

pub(crate) fn finalize() -> Result {
    let world = Arg::new("comm", MPI_COMM_WORLD).get()?;
    // Libraries hang their clean-up on these attributes, and may still communicate in it.
    for handle in [MPI_COMM_SELF, MPI_COMM_WORLD] {
        attribute::delete_all(handle)?;
    }
    let swept = buffered::release_all().and(request::ORPHANS.sweep(runtime()?));
    // SAFETY: the standard lets no communication overlap finalize, but that of a session.
    let result = unsafe { instance::close_world(clear) };
    // They are still there if a session is.
    for handle in [MPI_COMM_SELF, MPI_COMM_WORLD] {
        comm::COMMS.remove(Arg::new("comm", handle)).ok();
    }
    errors::renew_default();
    swept.and(result.map_err(|error| error.on(&world)))
}

/// Drops the objects that the program has leaked, once the runtime has ended.
fn clear() {
    request::clear();
    p2p::MESSAGES.clear();
    window::clear();
    super::file::object::FILES.clear();
    datatype::fortran::clear();
    datatype::clear();
    group::GROUPS.clear();
    op::OPS.clear();
    comm::COMMS.clear();
    super::dynamic::close_ports();
}

pub(crate) fn finalize_session(session: Out<MPI_Session>) -> Result {
    let handle = session.get();
    handle.check()?;
    let drained = buffered::release(handle.value).and(request::ORPHANS.sweep(runtime()?));
    drained.map_err(|error| error.at(handle.value))?;
    super::session::close(session)
}

pub(crate) fn initialized(flag: Out<c_int>) -> Result {
    flag.put(STARTED.get().is_some())
}

pub(crate) fn finalized(flag: Out<c_int>) -> Result {
    flag.put(instance::is_finalized())
}

pub(crate) fn query_thread(provided: Out<c_int>) -> Result {
    provided.put(STARTED.get().ok_or_else(not_running)?.0)
}

pub(crate) fn is_thread_main(flag: Out<c_int>) -> Result {
    flag.put(STARTED.get().ok_or_else(not_running)?.1 == this_thread())
}

/// Rust's own name for a thread would allocate, and nothing frees that for the main thread.
fn this_thread() -> libc::pthread_t {
    // SAFETY: it has no preconditions.
    unsafe { libc::pthread_self() }
}

pub(crate) fn abort(code: c_int) -> Result {
    instance::fail(code, &format!("it called MPI_Abort with code {code}"))
}

pub(crate) fn version(major: Out<c_int>, minor: Out<c_int>, version: (c_int, c_int)) -> Result {
    major.put(version.0)?;
    minor.put(version.1)
}

pub(crate) fn get_library_version(text: Cells<u8>, length: Out<c_int>) -> Result {
    length.put(text.put_text(concat!("Tenon ", env!("CARGO_PKG_VERSION")).as_bytes()))
}

pub(crate) fn get_processor_name(name: Cells<u8>, length: Out<c_int>) -> Result {
    length.put(name.put_text(rustix::system::uname().nodename().to_bytes()))
}

pub(crate) fn wtime() -> f64 {
    seconds(clock_gettime(ClockId::Monotonic))
}

pub(crate) fn wtick() -> f64 {
    seconds(clock_getres(ClockId::Monotonic))
}

fn seconds(time: Timespec) -> f64 {
    time.tv_sec as f64 + time.tv_nsec as f64 * 1e-9
}

/// Only a profiling library, which replaces this function, gives it a meaning.
pub(crate) fn pcontrol() -> Result {
    Ok(())
}
