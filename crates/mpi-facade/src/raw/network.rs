//! The transport between hosts.

use super::Launcher;
use crate::{Error, Result};

pub(super) type Network = mpi_transports::NoNetwork;

pub(super) fn open(_: &mut Launcher) -> Result<Network> {
    Err(Error::startup("use RDMA")(
        "this build has no verbs support; rebuild with the `ibverbs` feature",
    ))
}

/// Its counters, to be called once it is dropped.
pub(super) fn stats(_: &Network) -> impl FnOnce() -> Vec<String> + use<> {
    Vec::new
}
