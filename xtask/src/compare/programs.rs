//! Programs that were built elsewhere, which time themselves.

use std::ffi::OsString;
use std::fs;
use std::os::unix::fs::symlink;
use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result};

use super::job::Launcher;
use super::library::{Library, Racer};
use crate::loader::Loader;
use crate::paths;
use crate::prebuilt::{Benchmark, Osu};
use crate::python;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Program {
    /// An OSU program that prints microseconds.
    OsuTime(&'static str),
    /// An OSU program that prints MB/s.
    OsuBandwidth(&'static str),
    Lammps,
    Mpi4py,
}

impl Program {
    /// Open MPI has its own ABI, for which only mpi4py's wheel has a build.
    pub(super) fn loads_on(self, library: Library) -> bool {
        match library {
            Library::Rust | Library::Ring => false,
            Library::OmpiOb1 | Library::OmpiUcx => self == Self::Mpi4py,
            _ => true,
        }
    }

    /// The executable, installed on first use.
    pub(super) fn path(self) -> Result<PathBuf> {
        match self {
            Self::OsuTime(name) | Self::OsuBandwidth(name) => Osu::new(name, 1..=1).program(),
            Self::Lammps => python::lammps(),
            Self::Mpi4py => python::with_mpi4py(),
        }
    }

    /// Seconds for an operation, a message or a step, on two ranks under `mpiexec`.
    pub(super) fn time(
        self,
        racer: &Racer,
        mut mpiexec: Command,
        size: u64,
        limit: Duration,
    ) -> Result<f64> {
        let library = fs::canonicalize(racer.prefix.join("lib/libmpi.so"))?;
        let loader = Loader::new(library.clone())?;
        // MVAPICH's programs and library have another name for the same ABI.
        let aliases = tempfile::tempdir()?;
        for name in ["libmpi.so.0", "libmpi.so.12"] {
            symlink(&library, aliases.path().join(name))?;
        }
        let mut search = OsString::from("LD_LIBRARY_PATH=");
        search.push(std::env::join_paths([
            &racer.prefix.join("lib"),
            aliases.path(),
        ])?);
        mpiexec.args(loader.wrapper()).arg(search);
        mpiexec.arg("OMP_NUM_THREADS=1");

        match self {
            Self::OsuTime(_) | Self::OsuBandwidth(_) => {
                let copy = loader.copy_of(&self.path()?)?.pop();
                let per_iteration = if let Self::OsuTime(_) = self { 1 } else { 64 };
                let iterations = ((256 << 20) / size.max(10_000) / per_iteration).max(4);
                mpiexec.args(copy).args(["-m", &format!("{size}:{size}")]);
                mpiexec.args(["-i", &iterations.to_string()]);
                mpiexec.args(["-x", &iterations.div_ceil(4).to_string()])
            }
            Self::Lammps => mpiexec
                .arg(self.path()?)
                .args(["-log", "none", "-nocite", "-in"])
                .arg(paths::source("xtask/programs/lammps/salt.lmp")),
            Self::Mpi4py => mpiexec
                .arg(OsString::from_iter([
                    "MPI4PY_LIBMPI=".into(),
                    library.into_os_string(),
                ]))
                .arg(self.path()?)
                .arg(paths::source("benches/compare/relax.py")),
        };
        let (_, printed) = Launcher::run(&mut mpiexec, limit)?;
        loader.check(2)?;
        let after = |label: &str| -> Option<f64> {
            let rest = printed.lines().find_map(|line| line.strip_prefix(label))?;
            rest.split_whitespace().next()?.parse().ok()
        };
        let seconds = match self {
            Self::OsuTime(_) => after(&format!("{size} ")).map(|micros| micros * 1e-6),
            Self::OsuBandwidth(_) => {
                after(&format!("{size} ")).map(|rate| size as f64 * 1e-6 / rate)
            }
            Self::Lammps => after("Loop time of "),
            Self::Mpi4py => after("seconds a step: "),
        };
        seconds.context("it printed no time")
    }
}
