//! A build without verbs.

use eager_rndv::Peer;

use crate::settings::Settings;

pub(crate) type Rdma = mpi_transports::NoNetwork;

const ABSENT: &str = "this build has no verbs support; rebuild it with the `ibverbs` feature";

pub(super) fn open(_: Peer, _: &Settings) -> Result<(Rdma, Vec<u8>), String> {
    Err(ABSENT.into())
}

pub(super) fn add_peer(_: &mut Rdma, _: Peer, _: &[u8]) -> Result<(), &'static str> {
    Err(ABSENT)
}

pub(super) fn stats(_: &Rdma) -> impl FnOnce() -> Vec<String> + use<> {
    Vec::new
}
