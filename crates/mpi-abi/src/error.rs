//! What a call returns when it fails, and the error class of each failure below this layer.

use std::ffi::c_int;
use std::fmt;

use collectives::InvalidCall;
use mpi_facade::ErrorKind;

use crate::abi::*;
use crate::arg::Arg;
use crate::chapters::codes;
use crate::chapters::comm::Comm;
use crate::chapters::errors::{Handled, Recipient};

pub(crate) type Result<T = (), E = Error> = std::result::Result<T, E>;

/// Boxed, so that success is a null pointer in a register.
pub(crate) struct Error(pub(crate) Box<Fault>);

#[derive(Clone)]
pub(crate) struct Fault {
    pub(crate) class: c_int,
    pub(crate) message: String,
    /// Whose handler gets the error, if that is not an object among the call's arguments.
    pub(crate) recipient: Option<Recipient>,
}

impl Error {
    #[cold]
    #[inline(never)]
    pub(crate) fn new(class: c_int, message: impl fmt::Display) -> Self {
        Self(Box::new(Fault {
            class,
            message: message.to_string(),
            recipient: None,
        }))
    }

    #[cold]
    pub(crate) fn on(mut self, comm: &Comm) -> Self {
        self.0.recipient = Some(Recipient::of(comm));
        self
    }

    /// Sends the error to the handler of `object`, if that is live.
    #[cold]
    pub(crate) fn at(mut self, object: impl Handled) -> Self {
        self.0.recipient = Recipient::find(Arg::new("object", object)).ok();
        self
    }

    /// The failure, if any, of a `callback` of the program's that returned `code`.
    pub(crate) fn from_callback(code: c_int, callback: &str) -> Result {
        if code == MPI_SUCCESS {
            return Ok(());
        }
        // A code that the program added stands for itself, as its classes do.
        let class = codes::look_up(code).map(|(class, _)| match code {
            ..=MPI_ERR_LASTCODE => class,
            _ => code,
        });
        let class = class.filter(|&class| class != MPI_SUCCESS);
        let message = format_args!("{callback} returned {code}");
        Err(Self::new(class.unwrap_or(MPI_ERR_OTHER), message))
    }
}

impl From<mpi_facade::Error> for Error {
    #[cold]
    fn from(error: mpi_facade::Error) -> Self {
        let class = match error.kind() {
            ErrorKind::Rank { .. } => MPI_ERR_RANK,
            ErrorKind::Argument(_) => MPI_ERR_ARG,
            ErrorKind::Truncated { .. } => MPI_ERR_TRUNCATE,
            ErrorKind::PeerFailed { .. } => MPI_ERR_PROC_ABORTED,
            ErrorKind::Mismatch(mismatch) if mismatch.truncated() => MPI_ERR_TRUNCATE,
            ErrorKind::Mismatch(_) => MPI_ERR_NOT_SAME,
            ErrorKind::Collective(InvalidCall::Root { .. }) => MPI_ERR_ROOT,
            ErrorKind::Collective(InvalidCall::InPlace) => MPI_ERR_BUFFER,
            ErrorKind::Collective(InvalidCall::OutOfMemory { .. }) => MPI_ERR_NO_MEM,
            ErrorKind::Collective(InvalidCall::OwnEdges { .. }) => MPI_ERR_TOPOLOGY,
            ErrorKind::Collective(_) => MPI_ERR_COUNT,
            ErrorKind::Group(error) => group_class(error),
            ErrorKind::Window(error) => crate::chapters::window::error_class(error),
            ErrorKind::Unsupported(_) => MPI_ERR_UNSUPPORTED_OPERATION,
            _ => MPI_ERR_OTHER,
        };
        Self::new(class, error)
    }
}

impl From<mpi_group::Error> for Error {
    fn from(error: mpi_group::Error) -> Self {
        Self::new(group_class(&error), error)
    }
}

fn group_class(error: &mpi_group::Error) -> c_int {
    use mpi_group::Error::*;
    match error {
        RankOutOfRange { .. } | DuplicateRank(_) => MPI_ERR_RANK,
        AxisOutOfRange { .. } | EmptyAxis(_) | GridTooLarge(_) | Indivisible { .. } => MPI_ERR_DIMS,
        _ => MPI_ERR_ARG,
    }
}
