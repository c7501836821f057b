//! mpi4py's own test suite.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use anyhow::Result;

use super::{mpiexec, python};
use crate::command::Run;
use crate::install::Installation;
use crate::loader::Loader;
use crate::paths;
use crate::suite::Suite;

const MPI4PY: &str = "mpi4py==4.1.2";
const WHEELS: [&str; 2] = [MPI4PY, "numpy==2.2.6"];

pub(super) fn cases(suite: &mut Suite, tenon: &Installation) {
    let seconds = suite.time_limit;
    let mut jobs = Vec::new();
    for ranks in [3, 2, 1] {
        for transport in ["shm", "tcp"] {
            let name = format!("mpi4py/wheel, {ranks} ranks, {transport}");
            jobs.push((name, (ranks, transport)));
        }
    }
    jobs.retain(|_| suite.full);
    suite.side_by_side(jobs, |(ranks, transport)| {
        let loader = Loader::new(tenon.library())?;
        mpiexec(tenon, ranks, seconds)
            .env("TENON_TRANSPORTS", transport)
            .env("MPI4PY_LIBMPI", tenon.library())
            .args(loader.wrapper())
            .arg(python::environment(&WHEELS)?.join("bin/python"))
            .arg(source()?.join("test/main.py"))
            .args(["--verbose", "--failfast", "--no-builddir", "--xfile"])
            .arg(paths::source("xtask/exclusions/mpi4py.txt"))
            .read()?;
        loader.check(ranks)
    });
}

/// The source distribution, which holds the tests.
fn source() -> Result<PathBuf> {
    let name = MPI4PY.replace("==", "-");
    paths::cached(&format!("{name}-source"), |source| {
        python::pip(&python::environment(&WHEELS)?, "download")
            .args(["--no-binary=mpi4py", MPI4PY])
            .current_dir(source)
            .read()?;
        let archive = source.join(name + ".tar.gz");
        Command::new("tar")
            .args(["--extract", "--strip-components=1", "--file"])
            .arg(&archive)
            .current_dir(source)
            .read()?;
        Ok(fs::remove_file(archive)?)
    })
}
