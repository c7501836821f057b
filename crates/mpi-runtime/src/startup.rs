//! From nothing to a running job.

use std::cell::RefCell;
use std::collections::HashMap;
use std::fmt::Display;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::Write;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use bytemuck::{Pod, Zeroable};
use collectives::{Executor, LogGp};
use ctxid::ContextId;
use eager_rndv::Peer;
use mpi_transports::{Mixed, Placement, Sleeper, shm};

use super::leaks::Ledger;
use super::progress::Gate;
use super::window::OneSided;
use super::{Comm, Core, Engine, Launcher, Runtime, network};
use crate::settings::{Complaint, Path, Settings};
use crate::{Error, ErrorKind, Group, Result};

/// How a runtime will be used.
#[derive(Clone, Copy, Debug)]
pub struct Options {
    /// Whether several threads will call it at once, which costs a lock.
    pub threads: bool,
    /// Who calls it.
    pub language: Language,
}

/// Decides how a leak report finds where something was made.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Language {
    /// By the caller's line.
    Rust,
    /// By a backtrace.
    Foreign,
}

/// What each rank tells the others first.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Card {
    placement: Placement,
    shm: shm::Address,
    /// Whether it allows each transport.
    allows: [u8; 3],
    /// Whether one of its settings has a bad value.
    malformed: u8,
    /// A hash of its complaints about settings.
    complaints: u32,
}

impl Runtime {
    /// Joins the job that this process was started in, or else makes a job of one.
    /// Returns the runtime, the world, and the communicator of this process alone.
    pub fn init(options: Options) -> Result<(Self, Comm, Comm)> {
        Self::init_under(Launcher::from_env()?, options)
    }

    /// As [`init`](Self::init), under `launcher`.
    pub fn init_under(mut launcher: Launcher, options: Options) -> Result<(Self, Comm, Comm)> {
        let (settings, complaints) = Settings::from_env();
        let me = launcher.rank();
        let endpoint = shm::Endpoint::open().map_err(Error::startup("open a local socket"))?;
        let mine = Card {
            placement: Placement::current()
                .map_err(Error::startup("identify this host from /proc"))?,
            shm: endpoint.address(),
            allows: [Path::Shm, Path::Rdma, Path::Tcp].map(|path| settings.allows(path).into()),
            malformed: complaints.iter().find_map(as_error).is_some().into(),
            complaints: hash(&complaints),
        };
        let cards = exchange_cards(&mut launcher, &mine)?;
        check_settings(&mut launcher, &cards, &complaints)?;
        let size = cards.len() as u32;

        let is_here = |card: &Card| card.placement.host() == mine.placement.host();
        let neighbours: Vec<_> = ((0..).map(Peer).zip(&cards))
            .filter(|(_, card)| is_here(card))
            .map(|(peer, card)| (peer, card.shm))
            .collect();
        let shm = (neighbours.len() > 1).then(|| endpoint.join(&neighbours));
        // Shared windows need the host's memory even where messages may not use it.
        let (shm, host_memory) = match settings.allows(Path::Shm) {
            true => (shm, None),
            false => (None, shm.and_then(Result::ok)),
        };
        let shm = shm
            .transpose()
            .map_err(Error::startup("set up shared memory"))?;
        // A job that fits on one host opens no device and no port.
        let needs_network = shm.as_ref().map_or(1, |_| neighbours.len()) < cards.len();
        let network = needs_network
            .then(|| network::open(&mut launcher, &settings, !cards.iter().all(is_here)))
            .transpose()?;

        let transport = Mixed::new(Peer(me), shm, network);
        let sleeper = Sleeper::new(&transport)
            .map(Arc::new)
            .map_err(Error::startup("prepare to sleep"))?;
        launcher
            .watch(&sleeper)
            .map_err(Error::startup("watch the launcher"))?;
        let mut engine = Engine::new(transport, size, eager_rndv::Config::default());
        // A rank that is a thread unwinds when its job fails, and no card may be at its buffers then.
        if launcher.team().is_none() {
            // SAFETY: the transports are ours, the peers are the job's own ranks, and
            // our buffers are valid until their requests end.
            unsafe { engine.allow_zero_copy() };
        }

        let placements = || cards.iter().map(|card| &card.placement);
        // The ranks of a host must price algorithms alike, so its first one's lot decides.
        let first = placements().find(|other| other.host() == mine.placement.host());
        let crowded = first.filter(|first| first.is_crowded(placements()));
        let model = crowded.map_or_else(LogGp::default, |first| LogGp::crowded(first.cores()));
        let runtime = Self {
            gate: options.threads.then(Gate::default),
            halted: AtomicBool::new(false),
            sleeper,
            crowded: mine.placement.is_crowded(placements()),
            team: launcher.team(),
            size,
            hosts: number_hosts(placements()),
            core: RefCell::new(Core {
                engine,
                // SAFETY: the core has one engine, and drops it first. The peers are the job's own ranks.
                one_sided: unsafe {
                    OneSided::new(me, options.threads, launcher.team().is_none(), host_memory)
                },
                me,
                executor: Executor::new(model),
                ids: ctxid::Allocator::new(me.into()),
                comms: Default::default(),
                background: Default::default(),
                orphans: Default::default(),
                ledger: settings.report_leaks.then(|| Ledger::new(options.language)),
                unreported: None,
                posted: false,
                stalls: Vec::new(),
                idle_polls: 0,
                launcher,
            }),
            settings,
        };
        let world = runtime.assemble(ContextId::WORLD, Group::world(size), None);
        let alone = runtime.assemble(ContextId::SELF, Group::single(me), None);
        Ok((runtime, world, alone))
    }
}

fn exchange_cards(launcher: &mut Launcher, mine: &Card) -> Result<Vec<Card>> {
    let cards = launcher.exchange("tenon-card", bytemuck::bytes_of(mine))?;
    let read = |(rank, bytes): (usize, &Vec<u8>)| {
        bytemuck::try_pod_read_unaligned::<Card>(bytes)
            .map_err(|_| format!("rank {rank} runs another version of Tenon"))
    };
    cards
        .iter()
        .enumerate()
        .map(read)
        .collect::<Result<_, _>>()
        .map_err(Error::startup("start the job"))
}

fn hash(complaints: &[Complaint]) -> u32 {
    let mut hasher = DefaultHasher::new();
    (complaints.iter()).for_each(|complaint| complaint.to_string().hash(&mut hasher));
    hasher.finish() as u32
}

fn as_error(complaint: &Complaint) -> Option<Error> {
    let Complaint::Malformed(name, value, problem) = complaint else {
        return None;
    };
    let (value, problem) = (value.clone(), problem.clone());
    Some(
        ErrorKind::Setting {
            name,
            value,
            problem,
        }
        .into(),
    )
}

/// Has the first rank with each set of complaints voice them, and stops the job on a bad value.
fn check_settings(launcher: &mut Launcher, cards: &[Card], complaints: &[Complaint]) -> Result<()> {
    let me = launcher.rank() as usize;
    if (cards[..me].iter()).all(|card| card.complaints != cards[me].complaints) {
        let unknown = |complaint: &&Complaint| matches!(complaint, Complaint::Unknown(_));
        complaints.iter().filter(unknown).for_each(warn);
    }
    let (rank, problem) = if let Some(rank) = cards.iter().position(|card| card.malformed != 0) {
        (rank, "has a bad setting")
    } else if let Some(rank) = cards.iter().position(|card| card.allows != cards[0].allows) {
        (rank, "has another TENON_TRANSPORTS than rank 0")
    } else {
        return Ok(());
    };
    let error = (complaints.iter().find_map(as_error))
        .unwrap_or_else(|| Error::startup("start the job")(format!("rank {rank} {problem}")));
    Err(refuse(launcher, rank as u32, error))
}

/// Prints a line about the whole job.
pub(crate) fn warn(text: impl Display) {
    // In one write, so that ranks do not interleave. A closed stderr is no failure.
    let _ = std::io::stderr().write_all(format!("tenon: {text}\n").as_bytes());
}

/// Ends a job that every rank knows cannot start. Under a launcher only `speaker` says why, and the
/// others wait to be ended.
pub(crate) fn refuse(launcher: &mut Launcher, speaker: u32, error: Error) -> Error {
    if launcher.team().is_none() && !launcher.is_absent() {
        if launcher.rank() == speaker {
            Runtime::abort(1, &error.to_string());
        }
        // The speaker never joins in, so this ends only with the job.
        let _ = launcher.exchange("tenon-refusal", &[0]);
    }
    error
}

/// A number for the host of each, unless they are all on one.
fn number_hosts<'a>(placements: impl Iterator<Item = &'a Placement>) -> Option<Vec<u32>> {
    let mut numbers = HashMap::new();
    let number = |placement: &Placement| {
        let next = numbers.len() as u32;
        *numbers.entry(placement.host()).or_insert(next)
    };
    let hosts = placements.map(number).collect();
    (numbers.len() > 1).then_some(hosts)
}
