//! What a call returns when it fails, and the error class of each failure below this layer.

use std::ffi::c_int;
use std::fmt;

use collectives::InvalidCall;
use mpi_facade::ErrorKind;

use crate::abi::*;
use crate::chapters::comm::Comm;

pub(crate) type Result<T = (), E = Error> = std::result::Result<T, E>;

/// Boxed, so that success is a null pointer in a register.
pub(crate) struct Error(pub(crate) Box<Fault>);

#[derive(Clone)]
pub(crate) struct Fault {
    pub(crate) class: c_int,
    pub(crate) message: String,
    /// Whose handler gets the error, if that is not a communicator among the call's arguments.
    pub(crate) comm: Option<Comm>,
}

impl Error {
    #[cold]
    #[inline(never)]
    pub(crate) fn new(class: c_int, message: impl fmt::Display) -> Self {
        Self(Box::new(Fault {
            class,
            message: message.to_string(),
            comm: None,
        }))
    }

    #[cold]
    pub(crate) fn on(mut self, comm: &Comm) -> Self {
        self.0.comm = Some(comm.clone());
        self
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
