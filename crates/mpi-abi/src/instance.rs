//! The one runtime of the process: its start, its end, and the way to it in between.
//!
//! `MPI_Init` or the first session starts it. Its end is collective over the job, which that of a session is
//! not, so it lasts until `MPI_Finalize` finds no session open, or else until the process exits.

use std::cell::UnsafeCell;
use std::collections::BTreeMap;
use std::ffi::c_int;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::{Mutex, OnceLock, mpsc};
use std::time::Duration;
use std::{env, process, ptr, thread};

use mpi_runtime::{Builder, Comm, Language, Runtime};

use crate::abi::*;
use crate::error::{Error, Result, SURVIVES};
use crate::sync::{self, lock};

/// Builds the C library around your own parts. Write it once, in a `cdylib` whose build script calls
/// `mpi_bindgen::Api::link_cdylib`. `MPI_Init` gives the function a [`Builder`](crate::Builder), and
/// runs on what it returns.
///
/// ```
/// mpi_abi::library!(|builder| builder);
/// ```
#[macro_export]
macro_rules! library {
    ($assembly:expr $(,)?) => {
        const _: () = {
            extern "C" fn when_loaded() {
                $crate::assemble($assembly);
            }
            #[used]
            #[unsafe(link_section = ".init_array")]
            static WHEN_LOADED: extern "C" fn() = when_loaded;
        };
    };
}

struct Global(UnsafeCell<Option<Runtime>>);

// SAFETY: it is written only as the runtime starts and ends, and no communication can overlap those.
unsafe impl Sync for Global {}

static ASSEMBLY: OnceLock<fn(Builder) -> Builder> = OnceLock::new();
static RUNTIME: Global = Global(UnsafeCell::new(None));
static FINALIZED: AtomicBool = AtomicBool::new(false);
/// The thread level, and the thread that asked for it.
pub(crate) static STARTED: OnceLock<(c_int, libc::pthread_t)> = OnceLock::new();

/// Whether the runtime is there, for the calls that may overlap its start and its end.
static IS_RUNNING: AtomicBool = AtomicBool::new(false);
/// A copy of what the runtime says, which is all that a call reads while it is false.
static IS_PROFILED: AtomicBool = AtomicBool::new(false);
/// Locked while the runtime starts and ends.
static USERS: Mutex<Users> = Mutex::new(Users {
    sessions: 0,
    predefined: None,
    process: 0,
    variables: None,
    counters: Vec::new(),
});

struct Users {
    sessions: usize,
    /// The world and this process alone, until `MPI_Init` takes them.
    predefined: Option<(Comm, Comm)>,
    /// The process that started the runtime. A forked child is not that process.
    process: u32,
    /// The settings, once a tool has changed any.
    variables: Option<BTreeMap<String, String>>,
    /// What the counters were when the runtime ended.
    counters: Vec<(String, u64)>,
}

/// This runs after the exit handlers and static destructors in which programs finalize.
#[used]
#[unsafe(link_section = ".fini_array")]
static AT_EXIT: extern "C" fn() = {
    extern "C" fn end_after_sessions() {
        let Ok(mut users) = USERS.try_lock() else {
            return;
        };
        let is_unused = users.sessions == 0 && (STARTED.get().is_none() || is_finalized());
        if is_unused && running().is_some() && users.process == process::id() {
            flush_streams();
            // SAFETY: no session is open and the world has ended, so no call may use the runtime.
            if let Err(error) = unsafe { end(&mut users) } {
                fail(error.0.class, &error.0.message);
            }
        }
    }
    end_after_sessions
};

unsafe extern "C" {
    static stdout: *mut libc::FILE;
}

/// Has `MPI_Init` pass its builder through `assembly`. [`library!`] calls this as the library loads.
///
/// # Panics
/// If it was called before.
pub fn assemble(assembly: fn(Builder) -> Builder) {
    assert!(ASSEMBLY.set(assembly).is_ok(), "a library has one assembly");
}

/// Starts the runtime, unless it is there.
///
/// # Safety
/// Unless there are `threads`, no other call may be running, nor two at once until it ends.
unsafe fn start(users: &mut Users, threads: bool) -> Result {
    if running().is_some() {
        return Ok(());
    }
    let builder = (users.variables.iter().cloned()).fold(Runtime::builder(), Builder::variables);
    let builder = ASSEMBLY.get().unwrap_or(&((|builder| builder) as _))(builder);
    let (runtime, world, alone) = builder
        .threads(threads)
        .language(Language::Foreign)
        .shares_requests(true)
        .build()?;
    SURVIVES.store(runtime.survives(), Release);
    IS_PROFILED.store(runtime.recorder().is_some(), Release);
    // SAFETY: no call uses a runtime that is not there, and the caller has promised the rest.
    unsafe {
        *RUNTIME.0.get() = Some(runtime);
        sync::set_calls_overlap(threads);
    }
    (users.predefined, users.process) = (Some((world, alone)), process::id());
    IS_RUNNING.store(true, Release);
    // Under a launcher stdout is a pipe, where lines would wait and be lost if the job failed.
    // SAFETY: the stream is the C library's own.
    unsafe { libc::setvbuf(stdout, ptr::null_mut(), libc::_IOLBF, libc::BUFSIZ as usize) };
    Ok(())
}

/// # Safety
/// Nothing may still use what [`runtime`] returned.
unsafe fn end(users: &mut Users) -> Result {
    users.counters = read_counters(runtime()?);
    IS_RUNNING.store(false, Release);
    // SAFETY: there is no other reference.
    let runtime = unsafe { &mut *RUNTIME.0.get() }.take();
    Ok(runtime.ok_or_else(not_running)?.finalize()?)
}

/// Begins the world model, and returns the world and this process alone.
///
/// # Safety
/// Unless there are `threads` or a session, no other call may be running, nor two at once from now on.
pub(crate) unsafe fn open_world(threads: bool) -> Result<(Comm, Comm)> {
    let users = &mut *lock(&USERS);
    // SAFETY: the caller's promise is the same.
    unsafe { start(users, threads) }?;
    users
        .predefined
        .take()
        .ok_or_else(|| Error::new(MPI_ERR_OTHER, "MPI can be initialised only once"))
}

/// Ends the world model. Unless a session is open, it ends the runtime too, and then calls `clear`.
///
/// # Safety
/// Unless a session is open, nothing may still use what [`runtime`] returned.
pub(crate) unsafe fn close_world(clear: impl FnOnce()) -> Result {
    let users = &mut *lock(&USERS);
    // SAFETY: the caller's promise is the same.
    let result = (users.sessions == 0).then(|| unsafe { end(users) });
    FINALIZED.store(true, Release);
    result.inspect(|_| clear()).unwrap_or(Ok(()))
}

/// A library that opens a session cannot know what threads the others have, so it allows them.
pub(crate) fn open_session() -> Result {
    let users = &mut *lock(&USERS);
    // SAFETY: there are threads.
    unsafe { start(users, true) }.map(|()| users.sessions += 1)
}

pub(crate) fn close_session() {
    lock(&USERS).sessions -= 1;
}

/// The thread level of every session, which is less than the highest only if `MPI_Init` came first.
pub(crate) fn session_level() -> c_int {
    if sync::calls_overlap() {
        MPI_THREAD_MULTIPLE
    } else {
        MPI_THREAD_SERIALIZED
    }
}

/// The text of a setting, which is empty for its default.
pub(crate) fn setting(name: &str) -> String {
    let changed = lock(&USERS)
        .variables
        .as_ref()
        .map(|all| all.get(name).cloned());
    changed
        .unwrap_or_else(|| env::var(name).ok())
        .unwrap_or_default()
}

/// Returns whether it could, which is until the runtime starts.
pub(crate) fn change_setting(name: &str, value: &str) -> bool {
    let mut users = lock(&USERS);
    let inherited = || {
        (env::vars_os()
            .filter_map(|(name, value)| name.into_string().ok().zip(value.into_string().ok())))
        .collect()
    };
    let is_early = running().is_none();
    if is_early {
        (users.variables.get_or_insert_with(inherited)).insert(name.into(), value.into());
    }
    is_early
}

fn read_counters(runtime: &Runtime) -> Vec<(String, u64)> {
    let counters = runtime.counters().into_iter();
    (counters.map(|it| (format!("{}{}", it.prefix, it.name), it.value))).collect()
}

/// Each counter's name and its latest value. There are none until the runtime starts.
pub(crate) fn counters() -> Vec<(String, u64)> {
    let users = lock(&USERS);
    running().map_or_else(|| users.counters.clone(), read_counters)
}

#[inline]
pub(crate) fn running() -> Option<&'static Runtime> {
    // SAFETY: it is written only as the runtime starts and ends, and no communication can overlap those.
    unsafe { &*RUNTIME.0.get() }.as_ref()
}

#[inline]
pub(crate) fn runtime() -> Result<&'static Runtime> {
    running().ok_or_else(not_running)
}

/// For a test that has nothing to look for, which a target may repeat only to serve its windows.
#[inline]
pub(crate) fn serve_windows() {
    if let Some(runtime) = running() {
        runtime.serve();
    }
}

#[inline(always)]
pub(crate) fn is_profiled() -> bool {
    IS_PROFILED.load(Relaxed)
}

pub(crate) fn is_finalized() -> bool {
    FINALIZED.load(Acquire)
}

/// Unlike [`runtime`], it may overlap init and finalize.
pub(crate) fn check_running() -> Result {
    match IS_RUNNING.load(Acquire) {
        true => Ok(()),
        false => Err(not_running()),
    }
}

#[cold]
pub(crate) fn not_running() -> Error {
    let when = match STARTED.get() {
        Some(_) => "after MPI_Finalize",
        None => "before MPI_Init",
    };
    Error::new(MPI_ERR_OTHER, format_args!("it was called {when}"))
}

/// Ends the whole job.
pub(crate) fn fail(code: c_int, reason: &str) -> ! {
    flush_streams();
    Runtime::abort(code, reason)
}

/// As [`fail`], and shows where the program called from.
pub(crate) fn fail_at_caller(code: c_int, reason: &str) -> ! {
    const FRAMES: usize = 12;
    flush_streams();
    // This thread's stack may be small, and another may hold the loader's lock for good.
    let stack = mpi_profile::Stack::capture();
    let frames = briefly(move || stack.describe(FRAMES));
    Runtime::abort_from(code, reason, &frames.ok().flatten().unwrap_or_default())
}

/// Writes out what C's streams hold. A thread that waits for input keeps its stream locked, and
/// flushing them all would wait behind it, so a helper does that.
fn flush_streams() {
    // SAFETY: the stream is the C library's own.
    unsafe { libc::fflush(stdout) };
    // SAFETY: a null pointer stands for every stream.
    let flush_all = || unsafe { libc::fflush(ptr::null_mut()) };
    if briefly(flush_all).is_err() {
        flush_all();
    }
}

/// Gives `work` a thread, and a few seconds.
fn briefly<R: Send + 'static>(
    work: impl FnOnce() -> R + Send + 'static,
) -> std::io::Result<Option<R>> {
    let (done, is_done) = mpsc::channel();
    thread::Builder::new().spawn(move || done.send(work()))?;
    Ok(is_done.recv_timeout(Duration::from_secs(5)).ok())
}
