//! From nothing to a running job.

use std::cell::RefCell;
use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use bytemuck::{Pod, Zeroable};
use collectives::{Executor, LogGp};
use ctxid::ContextId;
use eager_rndv::Peer;
use mpi_transports::{Mixed, Placement, Sleeper, shm};

use super::leaks::Ledger;
use super::progress::Gate;
use super::{Comm, Core, Engine, Launcher, Runtime, network};
use crate::settings::Settings;
use crate::{Error, Group, Result};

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
    allows_shm: u32,
    allows_rdma: u32,
}

impl Runtime {
    /// Joins the job that this process was started in, or else makes a job of one.
    /// Returns the runtime, the world, and the communicator of this process alone.
    pub fn init(options: Options) -> Result<(Self, Comm, Comm)> {
        Self::init_under(Launcher::from_env()?, options)
    }

    pub(crate) fn init_under(
        mut launcher: Launcher,
        options: Options,
    ) -> Result<(Self, Comm, Comm)> {
        let settings = Settings::from_env()?;
        let me = launcher.rank();
        let endpoint = shm::Endpoint::open().map_err(Error::startup("open a local socket"))?;
        let mine = Card {
            placement: Placement::current()
                .map_err(Error::startup("identify this host from /proc"))?,
            shm: endpoint.address(),
            allows_shm: settings.shm.into(),
            allows_rdma: settings.rdma.into(),
        };
        let cards = exchange_cards(&mut launcher, &mine)?;
        let size = cards.len() as u32;

        let neighbours: Vec<_> = ((0..).map(Peer).zip(&cards))
            .filter(|(_, card)| settings.shm && card.placement.host() == mine.placement.host())
            .map(|(peer, card)| (peer, card.shm))
            .collect();
        let shm = (neighbours.len() > 1).then(|| endpoint.join(&neighbours));
        let shm = shm
            .transpose()
            .map_err(Error::startup("set up shared memory"))?;
        // A job that fits on one host opens no device.
        let needs_network = neighbours.len().max(1) < cards.len();
        if needs_network && !settings.rdma {
            let cause = "the job spans hosts, and TENON_TRANSPORTS allows only shm";
            return Err(Error::startup("reach every rank")(cause));
        }
        let network = needs_network
            .then(|| network::open(&mut launcher))
            .transpose()?;

        let transport = Mixed::new(Peer(me), shm, network);
        let sleeper = Sleeper::new(&transport)
            .map(Arc::new)
            .map_err(Error::startup("prepare to sleep"))?;
        launcher
            .watch(&sleeper)
            .map_err(Error::startup("watch the launcher"))?;
        let mut engine = Engine::new(transport, size, eager_rndv::Config::default());
        // SAFETY: the transports are ours, the peers are the job's own ranks, and
        // our buffers are valid until their requests end.
        unsafe { engine.allow_zero_copy() };

        let placements = || cards.iter().map(|card| &card.placement);
        // The ranks of a host must price algorithms alike, so its first one's lot decides.
        let first = placements().find(|other| other.host() == mine.placement.host());
        let model = match first.is_some_and(|first| first.is_crowded(placements())) {
            true => LogGp::oversubscribed(),
            false => LogGp::default(),
        };
        let runtime = Self {
            gate: options.threads.then(Gate::default),
            halted: AtomicBool::new(false),
            sleeper,
            crowded: mine.placement.is_crowded(placements()),
            team: launcher.team(),
            hosts: number_hosts(placements()),
            core: RefCell::new(Core {
                engine,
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
    let read =
        |(rank, bytes): (usize, &Vec<u8>)| match bytemuck::try_pod_read_unaligned::<Card>(bytes) {
            Ok(card)
                if (card.allows_shm, card.allows_rdma) == (mine.allows_shm, mine.allows_rdma) =>
            {
                Ok(card)
            }
            Ok(_) => Err(format!("rank {rank} has another TENON_TRANSPORTS")),
            Err(_) => Err(format!("rank {rank} runs another version of Tenon")),
        };
    cards
        .iter()
        .enumerate()
        .map(read)
        .collect::<Result<_, _>>()
        .map_err(Error::startup("start the job"))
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
