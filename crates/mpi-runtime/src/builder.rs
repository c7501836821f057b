//! Choosing the parts of an MPI.

use std::sync::Arc;

use collectives::{CostModel, CustomAlgorithm, Link, LogGp, Selection};
use eager_rndv::Peer;
use mpi_launch::Bootstrap;
use mpi_transports::rdma::Rdma;
use mpi_transports::tcp::{Interfaces, Tcp};
use mpi_transports::{AnyNetwork, Network, NetworkError, Unusable};
use rdma_device::Device;

use crate::settings::{self, Complaint, Path, Settings};
use crate::{Comm, Result, Runtime};

/// The parts of an MPI, for one rank. Every rank of a job must choose the same.
///
/// It starts as the default MPI: the [`Settings`] of the environment, the launcher of this process,
/// shared memory within a host, and RDMA or else TCP between hosts.
#[must_use]
pub struct Builder {
    pub(crate) bootstrap: Option<Box<dyn Bootstrap>>,
    pub(crate) threads: bool,
    pub(crate) language: Language,
    /// In order of preference.
    pub(crate) networks: Vec<Provider>,
    model: Option<Arc<dyn CostModel>>,
    algorithms: Vec<Arc<dyn CustomAlgorithm>>,
    pub(crate) settings: Settings,
    pub(crate) complaints: Vec<Complaint>,
}

/// Decides how a leak report finds where something was made.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Language {
    /// By the caller's line.
    Rust,
    /// By a backtrace.
    Foreign,
}

/// A way to open a network.
pub(crate) struct Provider {
    pub(crate) name: &'static str,
    /// What `TENON_TRANSPORTS` calls it. A user's own network is always allowed.
    pub(crate) path: Option<Path>,
    /// What the default cost model charges for it.
    pub(crate) link: Link,
    pub(crate) open: Box<Open>,
}

type Open = dyn FnMut(&Site<'_>) -> Result<AnyNetwork, Unusable> + Send;

/// Where a network is about to be opened.
pub(crate) struct Site<'a> {
    pub(crate) me: Peer,
    pub(crate) settings: &'a Settings,
    /// How many ends this rank opens: one for each worker.
    pub(crate) ends: usize,
    pub(crate) spans_hosts: bool,
}

fn broken(problem: impl Into<NetworkError>) -> Unusable {
    Unusable {
        problem: problem.into(),
        is_absent: false,
    }
}

impl Provider {
    fn rdma<D: Device>(
        mut open: impl FnMut(&Settings) -> Result<D, Unusable> + Send + 'static,
    ) -> Self
    where
        Rdma<D>: Network,
    {
        let open = move |site: &Site<'_>| {
            let rdma = Rdma::open(
                open(site.settings)?,
                site.me,
                &site.settings.rdma.clone().shared_by(site.ends),
            );
            rdma.map(AnyNetwork::new).map_err(broken)
        };
        Self {
            name: "RDMA",
            path: Some(Path::Rdma),
            link: Link::RDMA,
            open: Box::new(open),
        }
    }

    fn verbs() -> Self {
        Self::rdma(|settings| {
            settings.open_device().map_err(|problem| {
                let devices = std::fs::read_dir("/sys/class/infiniband");
                let has_device = devices.is_ok_and(|mut devices| devices.next().is_some());
                let is_absent = !has_device && settings.rdma_device.is_none();
                Unusable { problem, is_absent }
            })
        })
    }

    fn tcp() -> Self {
        let open = |site: &Site<'_>| {
            let mut config = site.settings.tcp.clone();
            if !site.spans_hosts {
                config.interfaces = Interfaces::loopback();
            }
            let tcp = Tcp::open(site.me, &config).map(AnyNetwork::new);
            tcp.map_err(|error| broken(settings::explain_tcp(&error)))
        };
        Self {
            name: "TCP",
            path: Some(Path::Tcp),
            link: Link::TCP,
            open: Box::new(open),
        }
    }
}

impl Runtime {
    /// The default MPI, whose parts can then be changed.
    pub fn builder() -> Builder {
        let (settings, complaints) = Settings::from_env();
        Builder {
            bootstrap: None,
            threads: false,
            language: Language::Rust,
            networks: vec![Provider::verbs(), Provider::tcp()],
            model: None,
            algorithms: Vec::new(),
            settings,
            complaints,
        }
    }
}

impl Builder {
    /// Finds the other ranks through `bootstrap`, in place of this process's launcher.
    pub fn bootstrap(mut self, bootstrap: impl Bootstrap + 'static) -> Self {
        self.bootstrap = Some(Box::new(bootstrap));
        self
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

    /// Reaches the ranks that shared memory does not over a network of the caller's, if every rank
    /// can open it. It is preferred to those named before. `open` gets this rank's peer number, and
    /// is called once for each worker. The default cost model prices it as TCP.
    pub fn network<N: Network, E: Into<NetworkError>>(
        mut self,
        name: &'static str,
        mut open: impl FnMut(Peer) -> Result<N, E> + Send + 'static,
    ) -> Self {
        let open =
            Box::new(move |site: &Site<'_>| open(site.me).map(AnyNetwork::new).map_err(broken));
        let (path, link) = (None, Link::TCP);
        self.networks.insert(
            0,
            Provider {
                name,
                path,
                link,
                open,
            },
        );
        self
    }

    /// Runs the RDMA transport on the devices that `open` gives, one for each worker, in place of
    /// those of libibverbs.
    pub fn rdma_device<D: Device, E: Into<NetworkError>>(
        mut self,
        mut open: impl FnMut() -> Result<D, E> + Send + 'static,
    ) -> Self
    where
        Rdma<D>: Network,
    {
        let mut providers = self.networks.iter_mut();
        let rdma = providers.find(|provider| provider.path == Some(Path::Rdma));
        *rdma.expect("it is a default") = Provider::rdma(move |_| open().map_err(broken));
        self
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
    pub fn cost_model(mut self, model: impl CostModel + 'static) -> Self {
        self.model = Some(Arc::new(model));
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
        // Found now, it is told once for the job, as other bad settings are.
        let complaint = self.selection(LogGp::default()).err();
        self.complaints.extend(complaint);
        unobtrusive::open(|| crate::startup::start(self))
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
