#![doc = include_str!("../README.md")]

#[macro_use]
mod stats;

mod buffer;
mod channel;
mod collective;
mod comm;
mod create;
mod error;
mod hang;
mod launcher;
mod leaks;
mod network;
mod p2p;
mod progress;
mod request;
pub mod settings;
mod shutdown;
mod solo;
mod startup;
mod topology;
pub mod window;

use std::cell::RefCell;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use eager_rndv::{RecvId, SendId};
use mpi_transports::{Mixed, Sleeper};
use slab::Slab;

pub use collective::Prepared;
pub use collectives::{
    Buffers, Collective, Edge, Element, Operation, Rank, Reduction, Span, UserFunction,
};
pub use comm::{Comm, Root};
pub use create::Duplication;
pub use eager_rndv::{Mode, Tag};
pub use error::{Error, ErrorKind, Result};
pub use launcher::{Launcher, Team};
pub use biased_lock::{Held, Lock};
pub use mpi_datatype::Region;
pub use mpi_group::{Group, Topology};
pub use p2p::{Message, Status};
pub use progress::Halted;
pub use request::{Completions, Request};
pub use solo::{Destination, Origin, Solo};
pub use startup::{Language, Options};
pub use window::Window;

use crate::settings::Settings;

type Engine = eager_rndv::Engine<Mixed<network::Network>, buffer::Source, buffer::Place>;
type Execution = collectives::Execution<SendId, RecvId>;

/// One process's part of a job, from [`init`](Self::init) to [`finalize`](Self::finalize).
///
/// It is not `Sync`, but if it was made with [`Options::threads`], it is sound
/// to call it from several threads at once. Dropping it waits for nobody, and
/// the launcher counts that as a failure.
pub struct Runtime {
    core: RefCell<Core>,
    /// Guards `core` when threads were asked for.
    gate: Option<progress::Gate>,
    /// Set by a panic that may have left requests pointing at dead buffers.
    halted: AtomicBool,
    sleeper: Arc<Sleeper>,
    /// Whether this process shares its cores with too many others.
    crowded: bool,
    /// The other ranks, if they are threads of this process.
    team: Option<Arc<Team>>,
    /// The number of processes in the job.
    size: u32,
    /// A number for each process's host, unless there is only one.
    hosts: Option<Vec<u32>>,
    settings: Settings,
}

/// All that changes.
struct Core {
    engine: Engine,
    /// After the engine, which may be using its buffers until it is dropped.
    one_sided: window::OneSided,
    /// This process's rank in the world.
    me: u32,
    executor: collectives::Executor<SendId, RecvId>,
    ids: ctxid::Allocator,
    comms: Slab<comm::State>,
    background: collective::Background,
    orphans: request::Orphans,
    ledger: Option<leaks::Ledger>,
    /// An error that had no call to be returned from, for `finalize` to return.
    unreported: Option<Error>,
    /// Whether work was posted since the last poll, which rules out sleep.
    posted: bool,
    /// The collectives and probes that have stalled, while a thread sleeps.
    stalls: Vec<Stall>,
    /// Fruitless polls, which never sleep and so must look for the launcher's news themselves.
    idle_polls: u32,
    launcher: Launcher,
}

/// A wait that the engine's list of requests does not explain.
enum Stall {
    Collective(String),
    Probe(eager_rndv::Pattern),
    /// In words that follow "waits", with the processes that it needs.
    Window(String, Vec<eager_rndv::Peer>),
}

impl Runtime {
    /// Ends the whole job with exit status `code`, and has `reason` printed once.
    pub fn abort(code: i32, reason: &str) -> ! {
        mpi_launch::abort(code, reason)
    }
}
