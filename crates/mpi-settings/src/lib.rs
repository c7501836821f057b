#![doc = include_str!("../README.md")]
#![forbid(unsafe_code)]

mod check;
mod libfabric;
mod log;
mod networks;
mod parse;
mod rdma;
mod table;

use std::collections::BTreeMap;
use std::ffi::OsString;

use mpi_transports::tcp;
use tracing_subscriber::filter::Targets;

pub use check::{Complaint, Digest};
pub use networks::explain_vote;
pub use parse::suggest;
pub use table::{Setting, TABLE};

use table::PATHS;

/// The most workers that a rank can have.
pub const MAX_WORKERS: usize = 16;

const PREFIX: &str = "TENON_";

/// What operators can change. `docs/settings.md` in the repository describes each variable.
///
/// ```
/// # use mpi_settings::*;
/// let (mut settings, _complaints) = Settings::from_env();
/// settings.transports = vec![Path::Shm, Path::Tcp];
/// assert!(settings.allows(Path::Tcp) && !settings.allows(Path::Rdma));
/// ```
#[derive(Clone)]
#[non_exhaustive]
pub struct Settings {
    /// Which of Tenon's own transports may be used.
    pub transports: Vec<Path>,
    /// Whether finalize prints the counters.
    pub stats: bool,
    /// Whether finalize prints what was leaked.
    pub report_leaks: bool,
    /// `TENON_PROFILE`: the page to which finalize writes the job's profile.
    pub profile: Option<std::path::PathBuf>,
    /// How many workers to have, from 1 to [`MAX_WORKERS`]. By default it depends on the threads.
    pub workers: Option<u8>,
    /// Whether a thread makes progress while the program is outside MPI.
    pub helper: bool,
    /// Whether a rank may read a long message straight from the memory of another on its host.
    pub single_copy: bool,
    /// Each worker's engine.
    pub engine: eager_rndv::Config,
    /// The longest message to send before its receive is posted. By default each transport has its own.
    pub eager_limit: Option<usize>,
    /// Rules that override the choice of collective algorithms, as `collectives::Selection::tuned` reads them.
    pub algorithms: String,
    /// Which `tracing` events to print.
    log: Option<Targets>,
    /// Which RDMA ports to use, and how.
    pub rdma_selection: rdma_device::Selection,
    /// The RDMA transport.
    pub rdma: mpi_transports::rdma::Config,
    /// The libfabric transport. By default it is only for EFA, Slingshot and Omni-Path.
    pub libfabric: mpi_libfabric::Config,
    /// The TCP transport.
    pub tcp: tcp::Config,
    /// `TENON_CONNECT_TIMEOUT`: how long a call to a port waits to be accepted.
    pub connect_timeout: std::time::Duration,
    /// `TENON_NAMES`: where the names of ports are published, if not in the user's cache.
    pub names: Option<std::path::PathBuf>,
}

/// One of Tenon's own transports.
#[derive(Clone, Copy, PartialEq)]
pub enum Path {
    /// Shared memory.
    Shm,
    /// RDMA.
    Rdma,
    /// libfabric.
    Ofi,
    /// TCP.
    Tcp,
}

impl Settings {
    /// What the environment asks for, with the default in place of each complaint. An empty variable
    /// counts as unset.
    pub fn from_env() -> (Self, Vec<Complaint>) {
        let text = |text: OsString| text.to_string_lossy().into_owned();
        Self::from_variables(std::env::vars_os().map(|(name, value)| (text(name), text(value))))
    }

    /// As [`from_env`](Self::from_env), from these names and values. Of two with one name, the later counts.
    pub fn from_variables(
        variables: impl IntoIterator<Item = (String, String)>,
    ) -> (Self, Vec<Complaint>) {
        let mut settings = Self {
            transports: PATHS.iter().map(|&(_, path)| path).collect(),
            stats: false,
            report_leaks: false,
            profile: None,
            workers: None,
            helper: true,
            single_copy: true,
            engine: Default::default(),
            eager_limit: None,
            algorithms: String::new(),
            log: None,
            rdma_selection: Default::default(),
            rdma: Default::default(),
            libfabric: mpi_libfabric::Config {
                providers: mpi_libfabric::Providers::Fabrics,
                ..Default::default()
            },
            tcp: Default::default(),
            connect_timeout: std::time::Duration::from_secs(3600),
            names: None,
        };
        let mut variables = BTreeMap::from_iter(
            variables
                .into_iter()
                .filter(|(name, _)| name.starts_with(PREFIX)),
        );
        variables.retain(|_, value| !value.trim().is_empty());
        let complaint = |(name, value): (String, String)| {
            let Some(setting) = TABLE.iter().find(|setting| setting.name == name) else {
                return Some(Complaint::Unknown(name));
            };
            let problem = (setting.apply)(&mut settings, value.trim()).err()?;
            Some(Complaint::Malformed(setting.name, value, problem))
        };
        let complaints = variables.into_iter().filter_map(complaint).collect();
        (settings, complaints)
    }

    /// Whether `path` may be used.
    pub fn allows(&self, path: Path) -> bool {
        self.transports.contains(&path)
    }
}
