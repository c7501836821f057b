//! Other MPIs, installed from conda-forge into the user's cache.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result};

use crate::command::Run;
use crate::paths;

/// Pinned conda packages that share a prefix. The first names it.
#[derive(Clone, Copy)]
pub(crate) struct Peer(&'static [&'static str]);

pub(crate) const OPEN_MPI: Peer = Peer(&["openmpi=5.0.11", "ucx=1.22"]);
pub(crate) const MPICH: Peer = Peer(&["mpich=5.0.2"]);
/// Also holds the prebuilt OSU Micro-Benchmarks.
pub(crate) const MVAPICH: Peer = Peer(&["mvapich=4.1"]);
pub(crate) const INTEL_MPI: Peer = Peer(&["impi_rt=2021.17.0"]);

/// Keeps Hydra, the launcher of MPICH and its relatives, on this host's loopback interface.
pub(crate) const HYDRA_ON_LOOPBACK: [&str; 6] = [
    "-launcher",
    "fork",
    "-localhost",
    "127.0.0.1",
    "-hosts",
    "127.0.0.1",
];

impl Peer {
    /// The peer's prefix, installed on first use.
    pub(crate) fn prefix(self) -> Result<PathBuf> {
        paths::cached(&self.0[0].replace('=', "-"), |prefix| {
            Command::new("micromamba").arg("--version").read().context(
                "micromamba installs the other MPIs and must be on PATH; \
                 see https://mamba.readthedocs.io for how to get it",
            )?;
            // It refuses a directory that it did not make.
            fs::remove_dir(prefix)?;
            Command::new("micromamba")
                .args(["create", "--yes", "--quiet", "--override-channels"])
                .args(["--channel", "conda-forge", "--prefix"])
                .arg(prefix)
                .args(self.0)
                .read()
                .map(drop)
        })
    }
}
