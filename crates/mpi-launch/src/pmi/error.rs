use std::io;

/// Why a call to the launcher failed.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The process is one of many, started by a launcher that does not offer PMI-1.
    #[error(
        "this process is one of several ({evidence}), but its launcher offers no PMI-1 connection: {advice}"
    )]
    ForeignLauncher {
        /// The environment variable that shows it.
        evidence: String,
        /// How to start the job instead.
        advice: &'static str,
    },
    /// A launcher's environment variable is missing or malformed.
    #[error("the launcher set {name} to {value:?}, which is not valid")]
    Environment {
        /// The variable.
        name: &'static str,
        /// Its value, empty if it is unset.
        value: String,
    },
    /// A launcher serves each rank once.
    #[error("this process has already connected to its launcher")]
    AlreadyConnected,
    /// The key is empty, too long, or has a character that PMI cannot carry.
    #[error("the key {key:?} is not 1 to {limit} letters, digits or characters of \"-_.:/\"")]
    BadKey {
        /// The key.
        key: String,
        /// The launcher's limit.
        limit: usize,
    },
    /// No rank put this key before the last barrier.
    #[error("no rank has published the key {0:?}")]
    NoSuchKey(String),
    /// The launcher refused a request, or its reply made no sense.
    #[error("unexpected reply from the launcher: {0}")]
    Reply(String),
    /// The launcher speaks PMIx, and its library cannot be used.
    #[error(
        "cannot load PMIx, which this job's launcher speaks: {0}. Put the directory of libpmix.so.2 in LD_LIBRARY_PATH, or use `srun --mpi=pmi2` or Tenon's `mpiexec`"
    )]
    NoPmix(String),
    /// A function of PMIx failed.
    #[error("{0} failed: {1}")]
    Pmix(&'static str, String),
    /// The launcher is gone.
    #[error("lost the connection to the launcher: {0}")]
    Io(#[from] io::Error),
}
