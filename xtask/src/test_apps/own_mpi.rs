//! A `libmpi` that a user builds around their own transport and algorithm, outside the checkout.

use std::fs;
use std::os::unix::fs::symlink;
use std::process::Command;

use anyhow::{Result, ensure};

use super::{abi, mpiexec};
use crate::command::{Run, cargo};
use crate::install::Installation;
use crate::paths;
use crate::prebuilt::{Benchmark, Osu};
use crate::suite::Suite;

const RANKS: usize = 3;

pub(super) fn cases(suite: &mut Suite, tenon: &Installation, seconds: u32) {
    suite.case("own-mpi/osu_allreduce", || {
        let project = tempfile::tempdir()?;
        let own = Installation {
            prefix: project.path().into(),
        };
        build(&own)?;
        check_symbols(&own, tenon)?;
        Osu::new("collective/osu_allreduce", 4..=128 << 10).run(&own, RANKS, |words| {
            let printed = mpiexec(tenon, RANKS, seconds).args(words).read()?;
            let users = printed.stderr.matches("both parts were used").count();
            ensure!(
                users == RANKS,
                "{users} ranks used the parts: {}",
                printed.stderr
            );
            Ok(printed.stdout)
        })
    });
}

/// Builds the project in the prefix of `own`, and puts its library under `lib`.
fn build(own: &Installation) -> Result<()> {
    let sources = [
        paths::source("xtask/programs/own_mpi/."),
        paths::source("Cargo.lock"),
    ];
    Command::new("cp")
        .arg("-r")
        .args(sources)
        .arg(&own.prefix)
        .read()?;
    symlink(paths::source(""), own.prefix.join("tenon"))?;
    let target = paths::scratch("own-mpi")?;
    cargo("build")
        .current_dir(&own.prefix)
        .arg("--target-dir")
        .arg(&target)
        .read()?;
    let lib = paths::created(own.prefix.join("lib"))?;
    fs::copy(target.join("debug/libmpi.so"), own.library())?;
    // The name that MVAPICH's programs look for.
    Ok(symlink(own.library(), lib.join("libmpi.so.0"))?)
}

fn check_symbols(own: &Installation, tenon: &Installation) -> Result<()> {
    let (ours, stock) = (
        abi::exports(&own.library())?,
        abi::exports(&tenon.library())?,
    );
    let lacking: Vec<_> = stock.difference(&ours).collect();
    ensure!(lacking.is_empty(), "it does not export {lacking:?}");
    let mut readelf = Command::new("readelf");
    let table = readelf
        .args(["--dynamic", "--dyn-syms", "--wide"])
        .arg(own.library())
        .read()?
        .stdout;
    ensure!(
        table.contains("soname: [libmpi.so.12]"),
        "it has the wrong soname"
    );
    let is_weak_alias = |line: &str| line.ends_with(" MPI_Send") && line.contains(" WEAK ");
    ensure!(table.lines().any(is_weak_alias), "MPI_Send is not weak");
    Ok(())
}
