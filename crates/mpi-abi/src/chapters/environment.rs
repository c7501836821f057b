//! Starting and ending, and questions about the library and the host.

use std::cell::UnsafeCell;
use std::ffi::c_int;
use std::ptr;
use std::sync::OnceLock;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::thread::{self, ThreadId};

use mpi_facade::raw::{Language, Options, Runtime};
use rustix::time::{ClockId, Timespec, clock_getres, clock_gettime};

use super::{attribute, buffered, comm, errors, group, host, op, p2p, persistent, request, task};
use crate::abi::*;
use crate::arg::{Arg, Cells, Int, Out};
use crate::error::{Error, Result};
use crate::sync;

const THREAD_LEVELS: [(c_int, &str); 4] = [
    (MPI_THREAD_SINGLE, "MPI_THREAD_SINGLE"),
    (MPI_THREAD_FUNNELED, "MPI_THREAD_FUNNELED"),
    (MPI_THREAD_SERIALIZED, "MPI_THREAD_SERIALIZED"),
    (MPI_THREAD_MULTIPLE, "MPI_THREAD_MULTIPLE"),
];

struct Global(UnsafeCell<Option<Runtime>>);

// SAFETY: only init and finalize write it, and the standard lets no communication overlap them.
// In between, calls overlap only at the thread level for which the runtime has its lock.
unsafe impl Sync for Global {}

static RUNTIME: Global = Global(UnsafeCell::new(None));
/// The thread level, and the thread that asked for it.
static STARTED: OnceLock<(c_int, ThreadId)> = OnceLock::new();
static FINALIZED: AtomicBool = AtomicBool::new(false);
static SOLO: AtomicBool = AtomicBool::new(false);

unsafe extern "C" {
    static stdout: *mut libc::FILE;
}

#[inline(always)]
pub(crate) fn runtime() -> Result<&'static Runtime> {
    // SAFETY: see `Global`.
    unsafe { &*RUNTIME.0.get() }
        .as_ref()
        .ok_or_else(not_running)
}

/// The runtime, if it is running and allows solo use.
#[inline(always)]
pub(crate) fn solo_runtime() -> Option<&'static Runtime> {
    // SAFETY: see `Global`; and the flag is set only while there is a runtime.
    SOLO.load(Relaxed)
        .then(|| unsafe { (*RUNTIME.0.get()).as_ref().unwrap_unchecked() })
}

/// For a test that has nothing to look for, which a target may repeat only to serve its windows.
#[inline]
pub(crate) fn serve_windows() {
    if let Ok(runtime) = runtime() {
        runtime.serve();
    }
}

pub(crate) fn check_running() -> Result {
    match STARTED.get().is_some() && !FINALIZED.load(Acquire) {
        true => Ok(()),
        false => Err(not_running()),
    }
}

#[cold]
fn not_running() -> Error {
    let when = if STARTED.get().is_some() {
        "after MPI_Finalize"
    } else {
        "before MPI_Init"
    };
    Error::new(MPI_ERR_OTHER, format_args!("it was called {when}"))
}

pub(crate) fn init(level: c_int) -> Result {
    if STARTED.get().is_some() {
        return Err(Error::new(
            MPI_ERR_OTHER,
            "MPI can be initialised only once",
        ));
    }
    let level_name = THREAD_LEVELS.iter().find(|(known, _)| *known == level);
    let (_, level_name) = level_name
        .ok_or_else(|| Arg::new("required", level).but(MPI_ERR_ARG, "that is no thread level"))?;
    let threads = level == MPI_THREAD_MULTIPLE;
    let (runtime, world, alone) = Runtime::init(Options {
        threads,
        language: Language::Foreign,
    })?;
    let app_number = runtime.app_number();
    // SAFETY: see `Global`; and the thread level is the program's promise about overlap.
    unsafe {
        SOLO.store((*RUNTIME.0.get()).insert(runtime).allows_solo(), Relaxed);
        if !threads {
            sync::promise_one_call_at_a_time();
        }
    }
    // Under a launcher stdout is a pipe, where lines would wait and be lost if the job failed.
    // SAFETY: the stream is the C library's own.
    unsafe { libc::setvbuf(stdout, ptr::null_mut(), libc::_IOLBF, libc::BUFSIZ as usize) };
    let size = world.group().size();
    host::note_start(size, level_name);
    attribute::predefine_environment(size as c_int, app_number);
    comm::predefine(world, alone);
    STARTED.get_or_init(|| (level, thread::current().id()));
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
    let swept = buffered::release_all().and(task::ORPHANS.sweep());
    SOLO.store(false, Relaxed);
    // SAFETY: see `Global`.
    let runtime = unsafe { &mut *RUNTIME.0.get() }
        .take()
        .ok_or_else(not_running)?;
    let result = runtime.finalize();
    FINALIZED.store(true, Release);
    task::ORPHANS.clear();
    request::REQUESTS.clear();
    persistent::PERSISTENT.clear();
    p2p::MESSAGES.clear();
    super::window::clear();
    super::datatype::clear();
    group::GROUPS.clear();
    op::OPS.clear();
    comm::COMMS.clear();
    errors::renew_default();
    swept.and(result.map_err(|error| Error::from(error).on(&world)))
}

pub(crate) fn initialized(flag: Out<c_int>) -> Result {
    flag.put(STARTED.get().is_some())
}

pub(crate) fn finalized(flag: Out<c_int>) -> Result {
    flag.put(FINALIZED.load(Acquire))
}

pub(crate) fn query_thread(provided: Out<c_int>) -> Result {
    provided.put(STARTED.get().ok_or_else(not_running)?.0)
}

pub(crate) fn is_thread_main(flag: Out<c_int>) -> Result {
    flag.put(STARTED.get().ok_or_else(not_running)?.1 == thread::current().id())
}

pub(crate) fn abort(code: c_int) -> Result {
    fail(code, &format!("it called MPI_Abort with code {code}"))
}

/// Ends the whole job.
pub(crate) fn fail(code: c_int, reason: &str) -> ! {
    // SAFETY: the stream is the C library's own.
    unsafe { libc::fflush(stdout) };
    Runtime::abort(code, reason)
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
