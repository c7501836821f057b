#![doc = include_str!("../README.md")]

mod buffer;
mod buffered;
mod builder;
mod channel;
mod clock;
mod collective;
mod comm;
mod connect;
mod create;
mod dynamic;
mod error;
mod file;
mod futures;
mod hang;
mod helper;
mod leaks;
mod p2p;
mod parked;
mod partitioned;
mod persistent;
mod profile;
mod recovery;
mod request;
mod roll_call;
mod shutdown;
mod sleep;
mod startup;
mod stats;
mod stranded;
mod task;
mod wait;
pub mod window;
mod worker;

use std::sync::atomic::{AtomicBool, AtomicU16, AtomicUsize};
use std::sync::{Arc, Mutex, MutexGuard, Once, OnceLock, PoisonError};
use std::time::Duration;

use mpi_transports::{AnyNetwork, Federation, Mixed};

pub use biased_lock::{Held, Lock};
pub use buffered::SendBuffer;
pub use builder::{Builder, Language, Preference};
pub use clock::{Clock, Pause};
pub use collective::Prepared;
pub use collectives::{
    Buffers, Collective, Edge, Element, Operation, Rank, Reduction, Span, UserFunction,
};
pub use comm::Comm;
pub use dynamic::Parting;
pub use eager_rndv::{Mode, Peer, Tag};
pub use error::{Error, ErrorKind, Result};
pub use file::File;
pub use futures::Patience;
pub use mpi_comm::{PendingId as Duplication, Root};
pub use mpi_connect::{Error as NameError, Names, Port};
pub use mpi_datatype::Region;
pub use mpi_group::{Group, Topology};
pub use mpi_launch::{Bootstrap, Program, Spawn, Team};
pub use mpi_settings::{self as settings, Settings};
pub use mpi_transports::{Counter, Exchange, Network, Provider};
pub use p2p::{Destination, Message, Origin, Status};
pub use partitioned::Partitioned;
pub use persistent::Transfer;
pub use recovery::{Agreed, Agreeing};
pub use request::{Completions, Request};
pub use roll_call::DeadlockWatch;
pub use startup::ChosenNetwork;
pub use task::{Outcome, Task, Tasks};
pub use window::Window;
pub use worker::{HaltOnPanic, Halted, MAX_WORKERS};

use hang::Stall;
use wait::{Stage, Workers};
use worker::{Core, Worker};

type Engine = eager_rndv::Engine<Mixed<Federation<AnyNetwork>>, buffer::Source, buffer::Place>;

/// One rank's instance of MPI, from [`Builder::build`] to [`finalize`](Self::finalize).
///
/// It holds what the rank's threads share. Each communicator belongs to one of its workers, and
/// calls on different workers take no common lock. Dropping it waits for nobody, and the launcher
/// counts that as a failure.
///
/// In the examples, `on_ranks` builds a runtime on a thread for each rank, as [`Builder::bootstrap`] shows,
/// runs a closure with it and the world, and finalizes. `on_parts` changes the builder first.
///
/// ```
/// # mod ranks { include!(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/ranks/mod.rs")); }
/// # use ranks::*;
/// on_ranks(3, |runtime, world| {
///     assert_eq!(world.group().size(), 3);
///     // SAFETY: a barrier has no buffers.
///     unsafe { runtime.run(world, &Collective::Barrier, Buffers::NONE) }
/// });
/// ```
pub struct Runtime {
    /// First, so that it has stopped before anything else is dropped.
    helper: Mutex<Option<helper::Helper>>,
    /// A job of one rank starts its helper only when a task first sleeps.
    late_helper: Once,
    /// The workers, repeated to fill the table, so that finding one needs no check.
    workers: [Arc<Worker>; MAX_WORKERS],
    worker_count: u8,
    /// The [`Workers`] that have ever had a communicator.
    in_use: AtomicU16,
    /// How many windows are open, so that a rank without any takes no lock to serve them.
    windows: AtomicUsize,
    wakeups: sleep::Wakeups,
    /// Set at the end, if nothing will say when the bootstrap's barrier is over.
    longest_sleep: OnceLock<Duration>,
    time: clock::Time,
    halted: AtomicBool,
    /// Whether the job has ended in order, while others still hold the runtime.
    has_finalized: AtomicBool,
    /// Whether several threads may call at once.
    threads: bool,
    /// The thread that built it, for Rust. Without `threads`, another may still wait for a request.
    home: Option<libc::pthread_t>,
    /// Whether this process shares its cores with too many others.
    crowded: bool,
    /// Whether a call may poll for its own message alone. Neither a crowded nor a profiled rank does.
    spins: bool,
    is_process: bool,
    /// Whether one thread may cancel a request that another waits for, as in C.
    shares_requests: bool,
    /// Whether the launcher lets the job go on after a death.
    survives: bool,
    /// Whether it has ever reached a process of another job.
    has_linked: AtomicBool,
    relations: dynamic::Relations,
    /// Whether a long wait has been explained on standard error, which happens once.
    has_warned: AtomicBool,
    /// This rank's number in the world.
    me: u32,
    /// The number of ranks in the world.
    size: u32,
    /// A number for each rank's host, unless there is only one.
    hosts: Option<Vec<u32>>,
    network: Option<ChosenNetwork>,
    ids: Arc<Mutex<ctxid::Allocator>>,
    /// No thread waits for a worker's lock while it holds this, since a first send takes it under one.
    bootstrap: startup::SharedBootstrap,
    ledger: Option<leaks::Ledger>,
    profile: Option<profile::Profile>,
    deadlock_watch: Option<Arc<dyn DeadlockWatch>>,
    /// No thread waits for this while it holds a worker's lock.
    roll_call: Mutex<mpi_launch::RollCall>,
    settings: Settings,
}

/// What [`Runtime::init`] asks for.
#[derive(Clone, Copy, Debug)]
pub struct Options {
    /// As [`Builder::threads`].
    pub threads: bool,
    /// As [`Builder::language`].
    pub language: Language,
}

impl Runtime {
    /// Builds the default MPI.
    ///
    /// ```
    /// # use mpi_runtime::*;
    /// let options = Options { threads: true, language: Language::Rust };
    /// let (runtime, world, _alone) = Runtime::init(options)?;
    /// assert_eq!(world.rank(), Rank(0));
    /// runtime.finalize()?;
    /// # Ok::<(), Error>(())
    /// ```
    pub fn init(Options { threads, language }: Options) -> Result<(Self, Comm, Comm)> {
        let parts = Self::builder().threads(threads).language(language);
        parts.shares_requests(language == Language::Foreign).build()
    }

    /// Ends the whole job with exit status `code`, and has `reason` printed once.
    pub fn abort(code: i32, reason: &str) -> ! {
        mpi_launch::abort(code, reason)
    }

    /// As [`abort`](Self::abort), with the `frames` of a backtrace.
    pub fn abort_from(code: i32, reason: &str, frames: &[String]) -> ! {
        mpi_launch::abort_from(code, reason, frames)
    }

    /// This process's number in groups, which is its rank in the world.
    pub fn process(&self) -> u32 {
        self.me
    }

    /// Which program of `mpiexec A : B` this process runs, from 0, if a launcher says so.
    pub fn app_number(&self) -> Option<i32> {
        self.bootstrap().app_number()
    }

    /// The job's network, unless shared memory reaches every rank.
    pub fn network(&self) -> Option<&ChosenNetwork> {
        self.network.as_ref()
    }

    /// The launcher's store and barrier, which work even where the network does not.
    ///
    /// ```
    /// # mod ranks { include!(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/ranks/mod.rs")); }
    /// # use ranks::*;
    /// on_ranks(2, |runtime, _| {
    ///     let side = runtime.side_channel();
    ///     side.publish("colour", &[10 + side.me().0 as u8]).unwrap();
    ///     side.barrier().unwrap();
    ///     assert_eq!(side.fetch("colour", Peer(1)).unwrap(), [11]);
    ///     Ok(())
    /// });
    /// ```
    pub fn side_channel(&self) -> Exchange {
        Exchange::new(self.bootstrap.clone(), Peer(self.me), self.size)
    }

    fn bootstrap(&self) -> MutexGuard<'_, Box<dyn Bootstrap>> {
        self.bootstrap.lock()
    }

    /// Whether another thread may yet start something, while this one waits.
    fn has_other_callers(&self) -> bool {
        self.threads || self.home.is_some_and(|home| home != this_thread())
    }

    fn all_workers(&self) -> Workers {
        Workers(u16::MAX >> (MAX_WORKERS - usize::from(self.worker_count)))
    }
}

fn this_thread() -> libc::pthread_t {
    // SAFETY: it has no preconditions.
    unsafe { libc::pthread_self() }
}

/// Ignores poison, since a panic under any of our locks halts the runtime.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
