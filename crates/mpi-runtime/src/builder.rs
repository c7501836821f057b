//! Choosing the parts of an MPI.

use std::sync::Arc;

use collectives::{CostModel, CustomAlgorithm, Link, LogGp, Selection};
use eager_rndv::Peer;
use mpi_launch::Bootstrap;
use mpi_settings::{Complaint, Path, Settings};
use mpi_transports::rdma::{Rails, Rdma};
use mpi_transports::{Network, NetworkError, Provider};
use rdma_device::{Device, Host};

use crate::clock::Time;
use crate::{Clock, Comm, DeadlockWatch, ErrorKind, Result, Runtime};

/// The parts of an MPI, for one rank. Every rank of a job must choose the same.
///
/// It starts as the default MPI: the [`Settings`] of the environment, the launcher of this process,
/// shared memory within a host, and RDMA, libfabric or else TCP between hosts.
///
/// ```
/// # use mpi_runtime::*;
/// let parts = Runtime::builder().threads(true).settings(|it| it.workers = Some(2));
/// let (runtime, world, alone) = parts.build()?;
/// assert_eq!((world.rank(), alone.group().size()), (Rank(0), 1));
/// runtime.finalize()?;
/// # Ok::<(), Error>(())
/// ```
#[must_use]
pub struct Builder {
    pub(crate) bootstrap: Option<Box<dyn Bootstrap>>,
    pub(crate) threads: bool,
    pub(crate) language: Language,
    pub(crate) shares_requests: bool,
    /// The user's own, the latest first.
    networks: Vec<(Preference, Link, Deferred<Option<Provider>>)>,
    /// What takes the place of libibverbs.
    rdma: Option<Deferred<Provider>>,
    /// What takes the place of every transport, on virtual time.
    virtual_network: Option<Provider>,
    pub(crate) time: Time,
    model: Option<Arc<dyn CostModel>>,
    algorithms: Vec<Arc<dyn CustomAlgorithm>>,
    pub(crate) deadlock_watch: Option<Arc<dyn DeadlockWatch>>,
    pub(crate) settings: Settings,
    pub(crate) complaints: Vec<Complaint>,
}

/// A part that is made once the settings are final.
type Deferred<T> = Box<dyn FnOnce(&Settings) -> T + Send>;

/// Where a network of the caller's comes among the built-in ones.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Preference {
    /// Before RDMA.
    First,
    /// Between RDMA and TCP.
    AfterRdma,
}

/// Decides how a leak report finds where something was made.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Language {
    /// By the caller's line.
    Rust,
    /// By a backtrace.
    Foreign,
}

impl Runtime {
    /// The default MPI, whose parts can then be changed.
    pub fn builder() -> Builder {
        let (settings, complaints) = Settings::from_env();
        Builder {
            bootstrap: None,
            threads: false,
            language: Language::Rust,
            shares_requests: false,
            networks: Vec::new(),
            rdma: None,
            virtual_network: None,
            time: Time::default(),
            model: None,
            algorithms: Vec::new(),
            deadlock_watch: None,
            settings,
            complaints,
        }
        .provider(
            Preference::AfterRdma,
            Link::RDMA,
            Settings::libfabric_provider,
        )
    }
}

impl Builder {
    /// Takes the settings from these names and values, in place of the environment's.
    pub fn variables(mut self, variables: impl IntoIterator<Item = (String, String)>) -> Self {
        (self.settings, self.complaints) = Settings::from_variables(variables);
        self
    }

    /// Finds the other ranks through `bootstrap`, in place of this process's launcher.
    ///
    /// ```
    /// # use mpi_runtime::*;
    /// let team = Team::new(2);
    /// let rank = move |me| {
    ///     let (runtime, world, _) = Runtime::builder().bootstrap(team.member(me)?).build()?;
    ///     assert_eq!((world.rank(), world.group().size()), (Rank(me), 2));
    ///     runtime.finalize()
    /// };
    /// std::thread::scope(|scope| {
    ///     scope.spawn(|| rank(1).unwrap());
    ///     rank(0)
    /// })?;
    /// # Ok::<(), Error>(())
    /// ```
    pub fn bootstrap(mut self, bootstrap: impl Bootstrap + 'static) -> Self {
        self.bootstrap = Some(Box::new(bootstrap));
        self
    }

    /// This rank's number, if a [`bootstrap`](Self::bootstrap) has been given. Ranks that are
    /// threads can choose their parts by it.
    pub fn rank(&self) -> Option<u32> {
        self.bootstrap.as_ref().map(|bootstrap| bootstrap.rank())
    }

    /// Says whether several threads will call at once. That is sound either way, but only then
    /// does the runtime have several workers, and allow that another thread may end a wait.
    pub fn threads(self, threads: bool) -> Self {
        Self { threads, ..self }
    }

    /// Says who calls the runtime.
    pub fn language(self, language: Language) -> Self {
        Self { language, ..self }
    }

    /// Says whether one thread may cancel a request that another waits for, as in C. With threads,
    /// a wait for a rank that has finalized then goes on, where it would otherwise fail.
    pub fn shares_requests(self, shares_requests: bool) -> Self {
        Self {
            shares_requests,
            ..self
        }
    }

    /// Reaches the ranks that shared memory does not over a network of the caller's, if every rank
    /// can open it. It is preferred to those named before. `open` gets this rank's peer number, and
    /// is called once for each worker. The default cost model prices it as TCP.
    ///
    /// ```
    /// # mod ranks { include!(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/ranks/mod.rs")); }
    /// # use ranks::*;
    /// use mpi_transports::tcp::{Config, Interfaces, Tcp};
    ///
    /// let open = |me| Tcp::open(me, &Config { interfaces: Interfaces::loopback(), ..Config::default() });
    /// on_parts(2, |parts| parts.shared_memory(false).network("mine", open), |runtime, _| {
    ///     assert_eq!(runtime.network().unwrap().name, "mine");
    ///     Ok(())
    /// });
    /// ```
    pub fn network<N: Network, E: Into<NetworkError>>(
        self,
        name: &'static str,
        mut open: impl FnMut(Peer) -> Result<N, E> + Send + 'static,
    ) -> Self {
        let provider = Provider::new(name, move |site| Ok(open(site.me)?));
        self.provider(Preference::First, Link::TCP, |_| Some(provider))
    }

    /// As [`network`](Self::network), with the network's place among the built-in ones and what a
    /// message costs on it. `make` sees the final settings, and may find that they rule it out.
    pub fn provider(
        mut self,
        preference: Preference,
        cost: Link,
        make: impl FnOnce(&Settings) -> Option<Provider> + Send + 'static,
    ) -> Self {
        self.networks.insert(0, (preference, cost, Box::new(make)));
        self
    }

    /// Opens RDMA, where the settings allow it, with the provider that `make` gives.
    pub fn rdma_provider(
        mut self,
        make: impl FnOnce(&Settings) -> Provider + Send + 'static,
    ) -> Self {
        self.rdma = Some(Box::new(make));
        self
    }

    /// Runs the RDMA transport on the devices that `open` gives, one for each worker, in place of
    /// those of libibverbs.
    ///
    /// ```
    /// # mod ranks { include!(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/ranks/mod.rs")); }
    /// # use ranks::*;
    /// let fabric = rdma_device::sim::Fabric::real_time(1);
    /// let simulated = |parts: Builder| {
    ///     let fabric = fabric.clone();
    ///     parts.shared_memory(false).rdma_device(move || Ok::<_, std::convert::Infallible>(fabric.add_device()))
    /// };
    /// on_parts(2, simulated, |runtime, _| {
    ///     assert_eq!(runtime.network().unwrap().name, "RDMA");
    ///     Ok(())
    /// });
    /// ```
    pub fn rdma_device<D: Device, E: Into<NetworkError>>(
        self,
        mut open: impl FnMut() -> Result<D, E> + Send + 'static,
    ) -> Self
    where
        Rdma<D>: Network,
    {
        self.rdma_provider(|settings| Provider::rdma(settings.rdma_config(), move || Ok(open()?)))
    }

    /// Runs RDMA on the ports of `host`, in place of those of libibverbs. They are chosen, tried and
    /// used as rails as this host's own would be.
    pub fn rdma_host<H: Host>(self, host: H) -> Self
    where
        Rdma<H::Device>: Network,
        Rails<H::Device>: Network,
    {
        self.rdma_provider(|settings| Provider::rdma_host(settings.rdma_config(), host))
    }

    /// Says whether the ranks of a host talk through shared memory. If not, they use the network too.
    pub fn shared_memory(self, allowed: bool) -> Self {
        self.settings(|settings| {
            settings.transports.retain(|&path| path != Path::Shm);
            settings.transports.extend(allowed.then_some(Path::Shm));
        })
    }

    /// Offers the cost model one more collective algorithm. [`Settings::algorithms`] can insist on it.
    pub fn algorithm(mut self, algorithm: impl CustomAlgorithm + 'static) -> Self {
        self.algorithms.push(Arc::new(algorithm));
        self
    }

    /// Chooses among collective algorithms by `model`, in place of one that prices the job's network.
    ///
    /// ```
    /// # mod ranks { include!(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/ranks/mod.rs")); }
    /// # use ranks::*;
    /// struct FewestRounds;
    /// impl collectives::CostModel for FewestRounds {
    ///     fn cost(&self, candidate: &collectives::Candidate) -> f64 {
    ///         candidate.work.rounds
    ///     }
    /// }
    /// on_parts(3, |parts| parts.cost_model(FewestRounds), |runtime, world| {
    ///     // SAFETY: a barrier has no buffers.
    ///     unsafe { runtime.run(world, &Collective::Barrier, Buffers::NONE) }
    /// });
    /// ```
    pub fn cost_model(mut self, model: impl CostModel + 'static) -> Self {
        self.model = Some(Arc::new(model));
        self
    }

    /// Lets `watch` have the job checked for a deadlock. Without one, a rank that has threads never
    /// counts as stuck.
    pub fn deadlock_watch(mut self, watch: Arc<dyn DeadlockWatch>) -> Self {
        self.deadlock_watch = Some(watch);
        self
    }

    /// Runs the rank on the time of `clock`, as `mpi-sim` does. No real transport or thread can keep
    /// that time, so whatever else is chosen, the rank has one worker, no helper thread, and only
    /// `network`, which the default cost model prices as RDMA. Nothing then depends on the machine.
    pub fn virtual_time(mut self, clock: impl Clock + 'static, network: Provider) -> Self {
        (self.time, self.virtual_network) = (Time(Some(Arc::new(clock))), Some(network));
        self
    }

    /// Changes the settings, which start as those of the environment.
    pub fn settings(mut self, change: impl FnOnce(&mut Settings)) -> Self {
        change(&mut self.settings);
        self
    }

    /// Joins the job, which waits for every rank. A process that no launcher started makes a job of
    /// one. Returns the runtime, the world, and the communicator of this rank alone.
    pub fn build(mut self) -> Result<(Runtime, Comm, Comm)> {
        if let Some(network) = self.virtual_network.take() {
            if self.threads {
                return Err(ErrorKind::Unsupported("a rank with threads on virtual time").into());
            }
            self.networks = vec![(Preference::First, Link::RDMA, Box::new(|_| Some(network)))];
            self.settings.transports.clear();
            self.settings.profile = None;
            (self.settings.workers, self.settings.helper) = (Some(1), false);
        }
        // Found now, it is told once for the job, as other bad settings are.
        let complaint = self.selection(LogGp::default()).err();
        self.complaints.extend(complaint);
        unobtrusive::open(|| crate::startup::start(self))
    }

    /// The networks that may be used, in order of preference, and what each costs.
    pub(crate) fn take_networks(&mut self) -> Vec<(Provider, Link)> {
        let settings = &self.settings;
        let (mut networks, mut later) = (Vec::new(), Vec::new());
        for (preference, cost, make) in self.networks.drain(..) {
            let list = match preference {
                Preference::First => &mut networks,
                Preference::AfterRdma => &mut later,
            };
            list.extend(make(settings).map(|provider| (provider, cost)));
        }
        let rdma = (self.rdma.take()).unwrap_or_else(|| Box::new(Settings::rdma_provider));
        networks.extend((settings.allows(Path::Rdma)).then(|| (rdma(settings), Link::RDMA)));
        networks.extend(later);
        networks.extend((settings.allows(Path::Tcp)).then(|| (settings.tcp_provider(), Link::TCP)));
        networks
    }

    pub(crate) fn selection(&self, default: LogGp) -> Result<Selection, Complaint> {
        let model = (self.model.clone()).map_or_else(|| Selection::new(default), Selection::shared);
        let selection = self.algorithms.iter().cloned().fold(model, Selection::with);
        let rules = &self.settings.algorithms;
        let malformed =
            |problem: String| Complaint::Malformed("TENON_ALGORITHMS", rules.clone(), problem);
        (selection.tuned(rules)).map_err(|error| malformed(error.to_string()))
    }
}
