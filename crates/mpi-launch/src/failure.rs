//! Why a job failed.

use std::ffi::CStr;
use std::path::PathBuf;
use std::time::Duration;
use std::{fmt, io};

/// The first thing that went wrong in a job. It displays as one line, and any backtrace.
///
/// ```
/// # use mpi_launch::*;
/// let failure = Job::new(Program::new("sh").args(["-c", "exit 3"])).run().unwrap_err();
/// assert!(matches!(failure.cause(), Some(Cause::Status(3))));
/// assert_eq!(failure.exit_code(), 3);
/// ```
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Failure {
    /// A failure on the named host.
    #[error("{0}: {1}")]
    On(String, Box<Failure>),
    /// A host could not be reached, or no longer answers for its ranks.
    #[error("no contact with {}: {why}", RankList(ranks))]
    Lost {
        /// Its ranks that had not exited.
        ranks: Vec<u32>,
        /// What was seen.
        why: String,
    },
    /// A rank failed.
    #[error("rank {rank} {cause}")]
    Rank {
        /// The rank that failed first.
        rank: u32,
        /// What happened to it.
        cause: Cause,
    },
    /// A program could not be run.
    #[error("cannot run {0:?}: {1}")]
    Program(PathBuf, io::Error),
    /// A program's working directory could not be entered.
    #[error("cannot enter the directory {0:?}: {1}")]
    Directory(PathBuf, io::Error),
    /// The job outlasted its timeout.
    #[error("the job did not end within its timeout of {0:?}")]
    Timeout(Duration),
    /// The launcher received this signal and passed it on.
    #[error("the job was ended by {}", SignalName(*.0))]
    Interrupted(i32),
    /// The ranks' output could not be written.
    #[error("cannot write the job's output: {0}")]
    Output(io::Error),
    /// The launcher itself failed, or refused the job.
    #[error("cannot run the job: {0}")]
    Launcher(#[from] io::Error),
}

/// How a rank failed.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Cause {
    /// This signal killed it.
    #[error("was killed by {}", SignalName(*.0))]
    Signal(i32),
    /// It exited with this non-zero status.
    #[error("exited with status {0}")]
    Status(i32),
    /// It called [`abort`](crate::abort).
    #[error("aborted the job with code {code}: {reason}")]
    Abort {
        /// The exit code that it asked for.
        code: i32,
        /// The reason that it gave, and a line for each frame of any [backtrace](crate::abort_from).
        reason: String,
    },
    /// It initialized, and exited with status 0 without finalizing.
    #[error("exited without finalizing MPI")]
    NotFinalized,
    /// It exited with status 0 without initializing, in a job whose other ranks need it.
    #[error("exited without initializing MPI, while other ranks wait for it")]
    NotInitialized,
    /// It finalized without entering a barrier that other ranks are in.
    #[error("finalized while other ranks wait for it in the launcher's barrier")]
    SkippedBarrier,
    /// It does not speak PMI-1.
    #[error("broke the PMI-1 protocol: {0}")]
    Protocol(String),
}

impl Cause {
    pub(crate) fn of(self, rank: u32) -> Failure {
        Failure::Rank { rank, cause: self }
    }
}

impl Failure {
    /// What happened to the rank, if a rank failed.
    pub fn cause(&self) -> Option<&Cause> {
        match self {
            Self::On(_, failure) => failure.cause(),
            Self::Rank { cause, .. } => Some(cause),
            _ => None,
        }
    }

    /// The status that a launcher should exit with, by the shell's conventions. Never 0.
    pub fn exit_code(&self) -> u8 {
        failing_status(match self {
            Self::On(_, failure) => failure.exit_code().into(),
            Self::Rank {
                cause: Cause::Signal(signal),
                ..
            }
            | Self::Interrupted(signal) => 128 + signal,
            Self::Rank {
                cause: Cause::Status(code) | Cause::Abort { code, .. },
                ..
            } => *code,
            Self::Timeout(_) => 124,
            Self::Program(_, error) if error.kind() == io::ErrorKind::NotFound => 127,
            Self::Program(..) => 126,
            _ => 1,
        })
    }
}

/// An exit status keeps only the low byte of `code`, which must not read as success.
pub(crate) fn failing_status(code: i32) -> u8 {
    (code as u8).max(1)
}

struct SignalName(i32);

impl fmt::Display for SignalName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // SAFETY: for any number, `strsignal` returns a C string that is static or this thread's own.
        let name = unsafe { CStr::from_ptr(libc::strsignal(self.0)) };
        write!(f, "signal {} ({})", self.0, name.to_string_lossy())
    }
}

/// Ascending ranks, as in `ranks 0-3, 8`.
pub(crate) struct RankList<'a>(pub(crate) &'a [u32]);

impl fmt::Display for RankList<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let runs = self.0.chunk_by(|a, b| a + 1 == *b).map(|run| match run {
            [first, .., last] => format!("{first}-{last}"),
            _ => run[0].to_string(),
        });
        match self.0 {
            [] => f.write_str("the host"),
            [rank] => write!(f, "rank {rank}"),
            _ => write!(f, "ranks {}", runs.collect::<Vec<_>>().join(", ")),
        }
    }
}
