//! A build without verbs.

use crate::raw::Launcher;
use crate::{Error, Result};

pub(crate) type Network = mpi_transports::NoNetwork;

pub(crate) fn open(_: &mut Launcher) -> Result<Network> {
    let cause = "this build has no verbs support; rebuild it with the `ibverbs` feature";
    Err(Error::startup("use RDMA")(cause))
}

pub(crate) fn stats(_: &Network) -> impl FnOnce() -> Vec<String> + use<> {
    Vec::new
}
