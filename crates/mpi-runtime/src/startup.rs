//! From a builder's parts to a running job.

use std::collections::HashMap;
use std::fmt::Display;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::io::Write;
use std::sync::{Arc, Mutex};

use bytemuck::{Pod, Zeroable};
use collectives::{Link, LogGp, Scheduler};
use ctxid::ContextId;
use eager_rndv::Peer;
use mpi_comm::Shape;
use mpi_launch::{Bootstrap, Client};
use mpi_transports::{AnyNetwork, Mixed, Objection, Placement, open_everywhere, shm};

use crate::builder::{Builder, Language, Provider, Site};
use crate::leaks::Ledger;
use crate::settings::{Complaint, Path};
use crate::window::OneSided;
use crate::worker::{State, Worker};
use crate::{Comm, Core, Engine, Error, Group, MAX_WORKERS, Result, Runtime};

/// The workers of a rank that asks for threads, unless a setting says otherwise.
const WORKERS_WITH_THREADS: u8 = 4;

/// What each rank tells the others first. Its shared-memory addresses follow, one for each worker.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct BusinessCard {
    placement: Placement,
    simulated_host: u32,
    /// Whether one of its settings has a bad value.
    is_malformed: u32,
    /// A hash of its complaints about settings.
    complaints: u64,
    /// A hash of the parts and settings that all ranks must share.
    common: u64,
}

struct Member {
    card: BusinessCard,
    shm: Vec<shm::Address>,
}

impl Member {
    fn host(&self) -> ((u64, u64), u32) {
        (self.card.placement.host(), self.card.simulated_host)
    }
}

pub(crate) fn start(mut parts: Builder) -> Result<(Runtime, Comm, Comm)> {
    let mut bootstrap = match parts.bootstrap.take() {
        Some(bootstrap) => bootstrap,
        None => Box::new(Client::from_env()?),
    };
    let (me, size) = (bootstrap.rank(), bootstrap.size());
    if let Some(filter) = &parts.settings.log {
        crate::log::show(filter, me);
    }
    let default_workers = if parts.threads {
        WORKERS_WITH_THREADS
    } else {
        1
    };
    let wanted = parts.settings.workers.unwrap_or(default_workers);
    let endpoints = (0..wanted.clamp(1, MAX_WORKERS as u8))
        .map(|_| shm::Endpoint::open())
        .collect::<Result<Vec<_>, _>>()
        .map_err(Error::startup("open a local socket"))?;
    let members = introduce(&mut *bootstrap, &parts, &endpoints)?;
    check_settings(&mut *bootstrap, &members, &parts.complaints)?;

    // Ranks may ask for different thread levels, and a communicator has the same worker on all.
    let workers = members.iter().map(|member| member.shm.len()).min();
    let workers = workers.expect("this rank is a member");
    let (mine, settings) = (&members[me as usize], &parts.settings);
    let neighbours = || {
        (0..)
            .map(Peer)
            .zip(&members)
            .filter(|(_, m)| m.host() == mine.host())
    };
    let sharers = if settings.allows(Path::Shm) {
        neighbours().count()
    } else {
        1
    };
    // A job that fits on one host opens no device and no port.
    let (mut networks, mut link) = (Vec::new(), Link::SHARED_MEMORY);
    if sharers < members.len() {
        let is_elsewhere = |other: &Member| other.host().0 != mine.host().0;
        let site = Site {
            me: Peer(me),
            settings,
            ends: workers,
            spans_hosts: members.iter().any(is_elsewhere),
        };
        (networks, link) = open_network(&mut *bootstrap, &mut parts.networks, &site)?;
    }
    let mut networks = networks.into_iter();

    let placements = || members.iter().map(|member| &member.card.placement);
    // The ranks of a host must price algorithms alike, so all go by whether its first rank is crowded.
    let first = &neighbours()
        .next()
        .expect("this rank is one")
        .1
        .card
        .placement;
    let cores = first.is_crowded(placements()).then(|| first.cores());
    let selection = parts.selection(default_model(cores, link, settings.allows(Path::Shm)));
    let selection = selection.expect("a complaint would have stopped the job");
    let ids = Arc::new(Mutex::new(ctxid::Allocator::new(me.into())));
    bootstrap.listen()?;
    let (is_process, bootstrap) = (bootstrap.is_process(), Mutex::new(bootstrap));
    let mut distinct = Vec::new();
    for (index, endpoint) in endpoints.into_iter().take(workers).enumerate() {
        let addresses: Vec<_> = neighbours().map(|(peer, m)| (peer, m.shm[index])).collect();
        let joins = addresses.len() > 1 && (sharers > 1 || index == 0);
        let shm = joins.then(|| endpoint.join(&addresses)).transpose();
        // Shared windows need the host's memory even where messages may not use it.
        let (shm, host_memory) = match sharers {
            1 => (None, shm.ok().flatten()),
            _ => (shm.map_err(Error::startup("set up shared memory"))?, None),
        };
        let mut transport = Mixed::new(Peer(me), shm, networks.next());
        transport.set_eager_limit(settings.eager_limit);
        let mut engine = Engine::new(transport, size, settings.engine.clone());
        // SAFETY: the peers are the job's own ranks, and our buffers are valid until their requests
        // end or a halt drops the network. A network can reach memory only through unsafe code of its own.
        unsafe { engine.allow_zero_copy() };
        let core = Core {
            engine,
            // SAFETY: the core has one engine, and drops it first. The peers are the job's own ranks.
            one_sided: unsafe { OneSided::new(me, parts.threads, true, host_memory) },
            collectives: Scheduler::new(selection.clone()),
            patrolled: std::time::Instant::now(),
            orphans: Default::default(),
            me,
            unreported: None,
            stalls: Vec::new(),
            posted: false,
            state: State::Awake,
        };
        let worker = Worker::new(core).map_err(Error::startup("prepare to sleep"))?;
        let watched =
            (crate::lock(&bootstrap).descriptor()).map_or(Ok(()), |fd| worker.sleeper.watch(fd));
        watched.map_err(Error::startup("watch the launcher"))?;
        distinct.push(Arc::new(worker));
    }

    let runtime = Runtime {
        workers: std::array::from_fn(|index| distinct[index % workers].clone()),
        worker_count: workers as u8,
        in_use: 1.into(),
        windows: 0.into(),
        wakeups: Default::default(),
        halted: false.into(),
        threads: parts.threads,
        crowded: mine.card.placement.is_crowded(placements()),
        is_process,
        shares_requests: parts.threads && parts.language == Language::Foreign,
        has_warned: false.into(),
        me,
        size,
        hosts: number_hosts(&members),
        ids,
        bootstrap,
        ledger: settings.report_leaks.then(|| Ledger::new(parts.language)),
        settings: parts.settings,
    };
    let world = runtime.assemble(ContextId::WORLD, Shape::new(me, Group::world(size), None)?);
    let alone = runtime.assemble(ContextId::SELF, Shape::new(me, Group::single(me), None)?);
    Ok((runtime, world, alone))
}

/// Prices the `network` that was opened. `cores` is their number if the host's ranks outnumber them.
fn default_model(cores: Option<u32>, network: Link, has_shm: bool) -> LogGp {
    let model = cores.map_or_else(LogGp::default, LogGp::crowded);
    LogGp {
        local: if has_shm { model.local } else { network },
        remote: network,
        ..model
    }
}

fn hash(value: impl std::hash::Hash) -> u64 {
    BuildHasherDefault::<DefaultHasher>::new().hash_one(value)
}

/// Swaps business cards with every rank.
fn introduce(
    bootstrap: &mut dyn Bootstrap,
    parts: &Builder,
    endpoints: &[shm::Endpoint],
) -> Result<Vec<Member>> {
    let networks: Vec<_> = parts.networks.iter().map(|network| network.name).collect();
    let card = BusinessCard {
        placement: Placement::current().map_err(Error::startup("identify this host from /proc"))?,
        simulated_host: bootstrap.simulated_host(),
        is_malformed: parts.complaints.iter().any(Complaint::is_fatal).into(),
        complaints: hash(&parts.complaints),
        common: hash((networks, parts.settings.common())),
    };
    let shm: Vec<_> = endpoints.iter().map(shm::Endpoint::address).collect();
    let mine = [bytemuck::bytes_of(&card), bytemuck::cast_slice(&shm)].concat();
    let read = |bytes: &[u8]| {
        let (card, shm) = bytes.split_at_checked(size_of::<BusinessCard>())?;
        let shm = bytemuck::try_cast_slice(shm).ok()?.to_vec();
        let card = bytemuck::pod_read_unaligned(card);
        (!shm.is_empty()).then_some(Member { card, shm })
    };
    let foreign = |rank| cannot_start(format!("rank {rank} runs another version of Tenon"));
    let cards = bootstrap.allgather("tenon-card", &mine)?;
    (cards.iter().enumerate())
        .map(|(rank, bytes)| read(bytes).ok_or_else(|| foreign(rank)))
        .collect()
}

fn cannot_start(problem: String) -> Error {
    Error::startup("start the job")(problem)
}

/// Has the first rank with each set of complaints voice them, and stops the job on a bad value.
fn check_settings(
    bootstrap: &mut dyn Bootstrap,
    members: &[Member],
    complaints: &[Complaint],
) -> Result<()> {
    let first_with =
        |test: &dyn Fn(&BusinessCard) -> bool| members.iter().position(|m| test(&m.card));
    let me = bootstrap.rank() as usize;
    if first_with(&|card| card.complaints == members[me].card.complaints) == Some(me) {
        complaints.iter().filter(|c| !c.is_fatal()).for_each(warn);
    }
    let (rank, problem) = if let Some(rank) = first_with(&|card| card.is_malformed != 0) {
        (rank, "has a bad setting")
    } else if let Some(rank) = first_with(&|card| card.common != members[0].card.common) {
        (
            rank,
            "has another TENON_TRANSPORTS, TENON_BUDGET or TENON_ALGORITHMS than rank 0, or other parts",
        )
    } else {
        return Ok(());
    };
    let error = (complaints.iter().find_map(Complaint::to_error))
        .unwrap_or_else(|| cannot_start(format!("rank {rank} {problem}")));
    Err(refuse(bootstrap, rank as u32, error))
}

/// Opens the first network that every rank can, once for each worker.
fn open_network(
    bootstrap: &mut dyn Bootstrap,
    providers: &mut [Provider],
    site: &Site<'_>,
) -> Result<(Vec<AnyNetwork>, Link)> {
    let mut problem = "the job spans hosts, and TENON_TRANSPORTS allows only shm".to_owned();
    let (mut speaker, mut missed) = (0, None);
    for (
        index,
        Provider {
            name,
            path,
            link,
            open,
        },
    ) in providers.iter_mut().enumerate()
    {
        if path.is_some_and(|path| !site.settings.allows(path)) {
            continue;
        }
        let opened = (0..site.ends).map(|_| open(site)).collect();
        let key = format!("tenon-network{index}");
        let outcome = open_everywhere(site.me, opened, |report| {
            Ok(bootstrap.allgather(&key, report)?)
        });
        let outcome: Result<_, mpi_transports::NetworkError> = outcome;
        match outcome.map_err(Error::startup("set up the network"))? {
            Ok(ends) => {
                tracing::info!(rank = site.me.0, network = *name, "opened");
                match missed.filter(|_| site.me == Peer(0)) {
                    Some(Some(Path::Rdma)) => warn(format_args!(
                        "using {name}, which is slower than RDMA, because {problem}. `tenon-info` \
                         on that rank's host says more; TENON_TRANSPORTS=shm,tcp hides this"
                    )),
                    Some(_) => warn(format_args!("using {name}, because {problem}")),
                    None => {}
                }
                return Ok((ends, *link));
            }
            // Missing hardware is no news beside a network that should have worked.
            Err(Objection {
                is_absent: true, ..
            }) if missed.is_some() => {}
            Err(Objection {
                peer,
                problem: theirs,
                is_absent,
            }) => {
                (speaker, problem) = (peer.0, format!("rank {peer} cannot use {name}: {theirs}"));
                missed = (!is_absent).then_some(*path);
            }
        }
    }
    Err(refuse(
        bootstrap,
        speaker,
        Error::startup("reach every rank")(problem),
    ))
}

/// Prints a line about the whole job.
pub(crate) fn warn(text: impl Display) {
    // In one write, so that ranks do not interleave. A closed stderr is no failure.
    let _ = std::io::stderr().write_all(format!("tenon: {text}\n").as_bytes());
}

/// Ends a job that every rank knows cannot start. Of several processes only `speaker` says why, and
/// the others wait to be ended.
fn refuse(bootstrap: &mut dyn Bootstrap, speaker: u32, error: Error) -> Error {
    if bootstrap.is_process() && bootstrap.size() > 1 {
        if bootstrap.rank() == speaker {
            Runtime::abort(1, &error.to_string());
        }
        // The speaker never joins in, so this ends only with the job.
        let _ = bootstrap.allgather("tenon-refusal", &[0]);
    }
    error
}

/// A number for the host of each member, unless they are all on one.
fn number_hosts(members: &[Member]) -> Option<Vec<u32>> {
    let mut numbers = HashMap::new();
    let number = |member: &Member| {
        let next = numbers.len() as u32;
        *numbers.entry(member.host()).or_insert(next)
    };
    let hosts = members.iter().map(number).collect();
    (numbers.len() > 1).then_some(hosts)
}
