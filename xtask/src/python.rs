//! Programs from PyPI, each in a Python environment of its own in the user's cache.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;

use crate::command::Run;
use crate::paths;

pub(crate) const MPI4PY: &str = "mpi4py==4.1.2";

/// A Python that has mpi4py's wheel, and what its tests use. `MPI4PY_LIBMPI` chooses the MPI.
pub(crate) fn with_mpi4py() -> Result<PathBuf> {
    let wheels = [MPI4PY, "numpy==2.2.6", "cffi==2.0.0", "pycparser==2.23"];
    Ok(environment(&wheels)?.join("bin/python"))
}

/// LAMMPS's `lmp`, which finds `libmpi.so.12` by `LD_LIBRARY_PATH`.
pub(crate) fn lammps() -> Result<PathBuf> {
    Ok(environment(&["lammps==2025.7.22.4.0"])?.join("bin/lmp"))
}

pub(crate) fn pip(python: &Path, subcommand: &str) -> Command {
    let mut command = Command::new(python);
    command.args([
        "-m",
        "pip",
        subcommand,
        "--no-deps",
        "--disable-pip-version-check",
    ]);
    command
}

/// An environment with these wheels and nothing that they depend on. The first names it.
fn environment(wheels: &[&str]) -> Result<PathBuf> {
    paths::cached(&wheels[0].replace("==", "-"), |environment| {
        Command::new("python3")
            .args(["-m", "venv"])
            .arg(environment)
            .read()?;
        let mut install = pip(&environment.join("bin/python"), "install");
        install
            .arg("--only-binary=:all:")
            .args(wheels)
            .read()
            .map(drop)
    })
}
