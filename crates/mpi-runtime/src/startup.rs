//! From a builder's parts to a running job.

use std::fmt::Display;
use std::hash::{BuildHasher, RandomState};
use std::io::Write;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, MutexGuard, Once};

use collectives::{Link, LogGp, Scheduler};
use ctxid::ContextId;
use eager_rndv::Peer;
use mpi_comm::Shape;
use mpi_launch::{Bootstrap, Client, Pmix};
use mpi_settings::{Complaint, Digest, Path};
use mpi_transports::{
    AnyNetwork, Counter, Exchange, Federation, Mixed, NetworkError, Provider, Roster, Site,
    Statistics, Store, choose_network,
};

use crate::helper::Helper;
use crate::leaks::Ledger;
use crate::parked::Parked;
use crate::profile::Profile;
use crate::window::OneSided;
use crate::worker::{State, Worker};
use crate::{
    Builder, Comm, Core, Engine, Error, ErrorKind, Group, Language, MAX_WORKERS, Result, Runtime,
    lock,
};

/// The workers of a rank that asks for threads, unless a setting says otherwise.
const WORKERS_WITH_THREADS: u8 = 4;

/// The network that a job's ranks have agreed on.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ChosenNetwork {
    /// Its provider's name, such as `RDMA`.
    pub name: &'static str,
    /// The warning that a better one should have worked, and why it did not.
    pub fallback: Option<String>,
}

/// The bootstrap, which the networks go on asking for addresses. A launcher takes one request at a
/// time, so each holds the lock until its reply.
#[derive(Clone)]
pub(crate) struct SharedBootstrap {
    bootstrap: Arc<Mutex<Box<dyn Bootstrap>>>,
    gets: Arc<AtomicU64>,
}

impl SharedBootstrap {
    pub(crate) fn lock(&self) -> MutexGuard<'_, Box<dyn Bootstrap>> {
        lock(&self.bootstrap)
    }

    pub(crate) fn statistics(&self) -> Statistics {
        let gets = Counter {
            prefix: "launcher_",
            name: "gets",
            value: self.gets.load(Relaxed),
        };
        Box::new(move || vec![gets])
    }
}

impl Store for SharedBootstrap {
    fn put(&self, key: &str, value: &[u8]) -> Result<(), NetworkError> {
        Ok(self.lock().put(key, value)?)
    }

    fn get(&self, key: &str) -> Result<Vec<u8>, NetworkError> {
        Ok(self.lock().get(key)?)
    }

    fn get_from(&self, owner: Peer, key: &str) -> Result<Vec<u8>, NetworkError> {
        self.gets.fetch_add(1, Relaxed);
        Ok(self.lock().get_from(owner.0, key)?)
    }

    fn barrier(&self, meanwhile: Option<&mut dyn FnMut()>) -> Result<(), NetworkError> {
        let Some(meanwhile) = meanwhile else {
            return Ok(self.lock().barrier()?);
        };
        self.lock().enter_barrier()?;
        while !self.lock().poll_barrier()? {
            meanwhile();
            std::thread::sleep(mpi_launch::POLL_INTERVAL);
        }
        Ok(())
    }
}

pub(crate) fn start(mut parts: Builder) -> Result<(Runtime, Comm, Comm)> {
    let bootstrap = match parts.bootstrap.take() {
        Some(bootstrap) => bootstrap,
        None if let Some(pmix) = Pmix::from_env()? => Box::new(pmix),
        None => Box::new(Client::from_env()?),
    };
    let (me, size) = (bootstrap.rank(), bootstrap.size());
    let (host, is_process) = (bootstrap.simulated_host(), bootstrap.is_process());
    let bootstrap = SharedBootstrap {
        bootstrap: Arc::new(Mutex::new(bootstrap)),
        gets: Arc::default(),
    };
    let exchange = Exchange::new(bootstrap.clone(), Peer(me), size);
    if me == 0 {
        let published = exchange.publish(crate::dynamic::JOB_TOPIC, &draw().to_ne_bytes());
        published.map_err(Error::startup("start the job"))?;
    }
    let (providers, settings) = (parts.take_networks(), &parts.settings);
    settings.start_log(me);
    let workers = (settings.workers).unwrap_or(if parts.threads {
        WORKERS_WITH_THREADS
    } else {
        1
    });
    let digest = settings.digest(
        &parts.complaints,
        Vec::from_iter(providers.iter().map(|(provider, _)| provider.name())),
    );
    let roster = match parts.time.is_virtual() {
        true => Roster::imagine(&exchange, host, digest),
        false => Roster::gather(&exchange, MAX_WORKERS.min(workers.into()), host, digest),
    };
    let mut roster = roster.map_err(Error::startup("start the job"))?;
    if digest.is_speaker(Peer(me), roster.notes()) {
        let mild = parts.complaints.iter().filter(|own| !own.is_fatal());
        mild.for_each(warn);
    }
    check_settings(&bootstrap, roster.notes(), &parts.complaints)?;

    // A job that fits on one host opens no device and no port.
    let (site, hosts, has_shm) = (roster.site(), roster.hosts(), settings.allows(Path::Shm));
    let (network, link, networks) = match hosts.is_some() || !has_shm && size > 1 {
        true => {
            let remote_size = if has_shm { site.remote_size } else { size - 1 };
            let site = Site {
                remote_size,
                ..site
            };
            open_network(&bootstrap, &exchange, providers, site, hosts.as_deref())?
        }
        false => (None, Link::SHARED_MEMORY, Vec::new()),
    };
    let model = (roster.crowded_cores()).map_or_else(LogGp::default, LogGp::crowded);
    let (local, remote) = (if has_shm { model.local } else { link }, link);
    let selection = parts.selection(LogGp {
        local,
        remote,
        ..model
    });
    let selection = selection.expect("a complaint would have stopped the job");

    let (workers, mut networks, mut distinct) = (site.ends, networks.into_iter(), Vec::new());
    for index in 0..workers {
        // Shared windows need the host's memory even where messages may not use it.
        let (shm, host_memory) = match has_shm {
            true => (
                roster
                    .join_segment()
                    .map_err(Error::startup("set up shared memory"))?,
                None,
            ),
            false if index == 0 => (None, roster.join_segment().ok().flatten()),
            false => (None, None),
        };
        let network = networks
            .next()
            .map(|home| Federation::new(Some(home), size));
        let mut transport = Mixed::new(Peer(me), shm, network);
        transport.set_eager_limit(settings.eager_limit);
        transport.set_single_copy(settings.single_copy);
        let mut engine = Engine::new(transport, size, settings.engine.clone());
        // SAFETY: the peers are the job's own ranks, and our buffers are valid until their requests
        // end or a halt drops the network. A network can reach memory only through unsafe code of its own.
        unsafe { engine.allow_zero_copy() };
        let core = Core {
            engine,
            // SAFETY: the core has one engine, and drops it first. The peers are the job's own ranks.
            one_sided: unsafe { OneSided::new(me, parts.threads, host_memory) },
            collectives: Scheduler::new(selection.clone()),
            files: Default::default(),
            channels: Default::default(),
            recoveries: Default::default(),
            annexes: Default::default(),
            patrolled: parts.time.now(),
            time: parts.time.clone(),
            orphans: Default::default(),
            parked: Parked::new(parts.time.now()),
            has_finalized: false,
            me,
            unreported: None,
            stalls: Vec::new(),
            posted: false,
            state: State::Awake,
            shift: None,
            float_mode: unobtrusive::FloatMode::current(),
        };
        let worker = Worker::new(core, roster.is_crowded());
        let worker = worker.map_err(Error::startup("prepare to sleep"))?;
        let watched = (bootstrap.lock().descriptor()).map_or(Ok(()), |fd| worker.sleeper.watch(fd));
        watched.map_err(Error::startup("watch the launcher"))?;
        distinct.push(Arc::new(worker));
    }

    bootstrap.lock().listen()?;
    let survives = bootstrap.lock().survives();
    if survives {
        (distinct.iter()).for_each(|worker| worker.locked(|core| core.engine.confine_losses()));
    }
    let profile = (settings.profile.as_ref()).map(|page| Profile::start(page, me, size));
    let profile = profile
        .transpose()
        .map_err(Error::startup("write the profile"))?;
    for (profile, worker) in profile.iter().cycle().zip(&distinct) {
        worker.locked(|core| profile.observe(&mut core.engine));
    }
    // No virtual time passes while a rank spins.
    let crowded = roster.is_crowded() || parts.time.is_virtual();
    let helper = (settings.helper && size > 1).then(|| Helper::start(&distinct, is_process));
    let runtime = Runtime {
        helper: helper.flatten().into(),
        late_helper: Once::new(),
        workers: std::array::from_fn(|index| distinct[index % workers].clone()),
        worker_count: workers as u8,
        in_use: 1.into(),
        windows: 0.into(),
        wakeups: Default::default(),
        longest_sleep: Default::default(),
        halted: false.into(),
        has_finalized: false.into(),
        threads: parts.threads,
        home: (parts.language == Language::Rust).then(crate::this_thread),
        crowded,
        spins: !crowded && profile.is_none(),
        profile,
        time: parts.time,
        is_process,
        shares_requests: parts.threads && parts.shares_requests,
        survives,
        has_linked: false.into(),
        relations: Default::default(),
        has_warned: false.into(),
        me,
        size,
        hosts,
        network,
        ids: Arc::new(ctxid::Allocator::new(me.into()).into()),
        bootstrap,
        ledger: settings.report_leaks.then(|| Ledger::new(parts.language)),
        deadlock_watch: parts.deadlock_watch,
        // A little under a patrol, so that one which comes early still gets its turn.
        roll_call: mpi_launch::RollCall::new(me, size, crate::wait::PATROL * 9 / 10).into(),
        settings: parts.settings,
    };
    let world = runtime.assemble(ContextId::WORLD, Shape::new(me, Group::world(size), None)?);
    let alone = runtime.assemble(ContextId::SELF, Shape::new(me, Group::single(me), None)?);
    runtime.greet_parent(&world)?;
    Ok((runtime, world, alone))
}

/// A number that no other process draws, even one that was forked from this.
pub(crate) fn draw() -> u64 {
    RandomState::new().hash_one((std::process::id(), std::time::SystemTime::now()))
}

/// Stops the job on a bad value, or on settings that differ.
fn check_settings(
    bootstrap: &SharedBootstrap,
    all: &[(Peer, Digest)],
    own: &[Complaint],
) -> Result<()> {
    let Some((speaker, problem)) = Digest::objection(all) else {
        return Ok(());
    };
    let error = match own.iter().find(|own| own.is_fatal()).cloned() {
        Some(Complaint::Malformed(name, value, problem)) => ErrorKind::Setting {
            name,
            value,
            problem,
        }
        .into(),
        _ => Error::startup("start the job")(problem),
    };
    Err(refuse(bootstrap, speaker.0, error))
}

/// Opens the first network that every rank can, once for each worker, and says what it costs.
fn open_network(
    bootstrap: &SharedBootstrap,
    exchange: &Exchange,
    providers: Vec<(Provider, Link)>,
    site: Site,
    hosts: Option<&[u32]>,
) -> Result<(Option<ChosenNetwork>, Link, Vec<AnyNetwork>)> {
    let costs = Vec::from_iter(providers.iter().map(|(it, cost)| (it.name(), *cost)));
    let providers = providers.into_iter().map(|(it, _)| it).collect();
    let vote = choose_network(providers, site, hosts, exchange)
        .map_err(Error::startup("set up the network"))?;
    let verdict = mpi_settings::explain_vote(&vote);
    let Some((name, ends)) = vote.chosen else {
        let speaker = vote.objection.map_or(0, |objection| objection.peer.0);
        let error = Error::startup("reach every rank")(verdict.unwrap_or_default());
        return Err(refuse(bootstrap, speaker, error));
    };
    verdict.iter().filter(|_| site.me == Peer(0)).for_each(warn);
    let chosen = costs.into_iter().find(|&(offered, _)| offered == name);
    let network = ChosenNetwork {
        name,
        fallback: verdict,
    };
    Ok((
        Some(network),
        chosen.expect("a provider of that name").1,
        ends,
    ))
}

/// Prints a line about the whole job.
pub(crate) fn warn(text: impl Display) {
    // In one write, so that ranks do not interleave. A closed stderr is no failure.
    let _ = std::io::stderr().write_all(format!("tenon: {text}\n").as_bytes());
}

/// Ends a job that every rank knows cannot start. Of several processes only `speaker` says why, and
/// the others wait to be ended.
fn refuse(bootstrap: &SharedBootstrap, speaker: u32, error: Error) -> Error {
    let mut bootstrap = bootstrap.lock();
    if bootstrap.is_process() && bootstrap.size() > 1 {
        if bootstrap.rank() == speaker {
            Runtime::abort(1, &error.to_string());
        }
        // The speaker never joins in, so this ends only with the job.
        let _ = bootstrap.barrier();
    }
    error
}
