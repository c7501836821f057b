//! Other MPIs and programs that were built for them, installed from conda-forge into the user's cache.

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

/// Packages that write files in parallel, as built for the MPICH that comes with them.
pub(crate) const FILE_FORMATS: Peer = Peer(&[
    "petsc4py=3.24.5",
    "mpich=4.3.2",
    "mpi4py=4.1.2",
    "h5py=3.16.0=mpi_mpich*",
    "netcdf4=1.7.4=mpi_mpich*",
    "libpnetcdf=1.14.1=mpi_mpich*",
]);
pub(crate) const OPENFOAM: Peer = Peer(&["openfoam=2412"]);
pub(crate) const CP2K: Peer = Peer(&[
    "cp2k=2026.1",
    "mpich=5.0.2",
    "cp2k=*=mpi_mpich*",
    "sysroot_linux-64=2.39",
    // It aborts at start-up with 7.1, which its package allows.
    "libxc=7.0",
]);

/// Keeps Hydra, the launcher of MPICH and its relatives, on this host's loopback interface.
pub(crate) const HYDRA_ON_LOOPBACK: [&str; 6] = [
    "-launcher",
    "fork",
    "-localhost",
    "127.0.0.1",
    "-hosts",
    "127.0.0.1",
];

/// Does the same for the ports that a program opens on Tenon.
pub(crate) const PORTS_ON_LOOPBACK: [(&str, &str); 1] = [("TENON_TCP_IFACE", "127.0.0.1")];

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
