//! How the race is built and started for each MPI.

use std::fmt;
use std::path::PathBuf;
use std::process::Command;

use anyhow::Result;
use clap::ValueEnum;

use crate::command::{Run, limited};
use crate::install::Installation;
use crate::{paths, peers};

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub(super) enum Library {
    Tenon,
    /// Open MPI with its own shared-memory transport
    OmpiOb1,
    /// Open MPI over UCX
    OmpiUcx,
    Mpich,
    Mvapich,
    /// Intel MPI
    Intel,
}

impl fmt::Display for Library {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        super::write_name(self, f)
    }
}

/// The race, built for one library.
pub(super) struct Racer {
    pub(super) library: Library,
    prefix: PathBuf,
    program: PathBuf,
}

impl Racer {
    pub(super) fn build(
        library: Library,
        tenon: impl Fn() -> Result<Installation>,
    ) -> Result<Self> {
        let prefix = match library {
            Library::Tenon => tenon()?.prefix,
            Library::OmpiOb1 | Library::OmpiUcx => peers::OPEN_MPI.prefix()?,
            Library::Mpich => peers::MPICH.prefix()?,
            Library::Mvapich => peers::MVAPICH.prefix()?,
            Library::Intel => peers::INTEL_MPI.prefix()?,
        };
        let headers = match library {
            // Intel's runtime package has no header, and it follows MPICH's ABI.
            Library::Intel => peers::MPICH.prefix()?.join("include"),
            _ => prefix.join("include"),
        };
        let program = paths::scratch("compare")?.join(library.to_string());
        Command::new("cc")
            .args(["-O2", "-o"])
            .arg(&program)
            .arg(paths::source("benches/compare/race.c"))
            .arg("-I")
            .arg(headers)
            .arg("-L")
            .arg(prefix.join("lib"))
            .args(["-lmpi", "-Xlinker", "-rpath", "-Xlinker"])
            .arg(prefix.join("lib"))
            .read()?;
        Ok(Self {
            library,
            prefix,
            program,
        })
    }

    /// Starts two ranks, with the library set up for shared memory on one host.
    pub(super) fn launch(&self) -> Command {
        let mut command = limited(300, self.prefix.join("bin/mpiexec"));
        command.env("UCX_TLS", "self,sm");
        match self.library {
            Library::Tenon => &mut command,
            Library::OmpiOb1 => open_mpi(&mut command, "ob1"),
            // Open MPI declines UCX on a host without an RDMA device unless told otherwise.
            Library::OmpiUcx => open_mpi(&mut command, "ucx")
                .args(["--mca", "pml_ucx_tls", "any"])
                .args(["--mca", "pml_ucx_devices", "any"]),
            Library::Mpich | Library::Mvapich => command
                .args(peers::HYDRA_ON_LOOPBACK)
                .args(["-bind-to", "core"])
                .env("MPIR_CVAR_CH4_NETMOD", "ucx"),
            Library::Intel => command
                .args(peers::HYDRA_ON_LOOPBACK)
                .env("I_MPI_ROOT", &self.prefix)
                .env("I_MPI_FABRICS", "shm"),
        };
        command.args(["-n", "2"]).arg(&self.program);
        command
    }
}

fn open_mpi<'a>(command: &'a mut Command, messaging_layer: &str) -> &'a mut Command {
    command
        .args(["--allow-run-as-root", "--host", "localhost:2"])
        .args(["--mca", "btl", "self,sm"])
        .args(["--mca", "pml", messaging_layer])
}
