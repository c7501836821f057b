//! LAMMPS from its PyPI wheel, which must compute on Tenon what it computes on MPICH.

use std::path::PathBuf;
use std::process::Command;

use anyhow::{Result, ensure};

use super::Launcher;
use crate::command::Run;
use crate::install::Installation;
use crate::loader::Loader;
use crate::suite::Suite;
use crate::{paths, peers, python};

/// Three for each of the input's six reports.
const ENERGIES: usize = 18;

/// Relative. Two MPIs may add in different orders, and the motion magnifies the last bit.
const TOLERANCE: f64 = 1e-10;

pub(super) fn cases(suite: &mut Suite, tenon: &Installation) {
    let counts: &[usize] = if suite.full { &[2, 3, 4] } else { &[2] };
    for &ranks in counts {
        suite.case(&format!("lammps/{ranks} ranks"), || {
            let mpich = peers::MPICH.prefix()?.join("lib/libmpi.so.12");
            let theirs = energies(Launcher::Hydra.start(tenon, ranks)?, mpich, ranks)?;
            for transport in ["shm", "tcp"] {
                let mut job = Launcher::Tenon.start(tenon, ranks)?;
                job.env("TENON_TRANSPORTS", transport);
                let ours = energies(job, tenon.library(), ranks)?;
                let close = |(a, b): (&f64, &f64)| (a - b).abs() <= TOLERANCE * b.abs();
                ensure!(
                    ours.iter().zip(&theirs).all(close),
                    "over {transport}: {ours:?}\non MPICH: {theirs:?}"
                );
            }
            Ok(())
        });
    }
}

fn energies(mut job: Command, library: PathBuf, ranks: usize) -> Result<Vec<f64>> {
    let loader = Loader::new(library)?;
    let printed = job
        .args(loader.wrapper())
        .arg(python::lammps()?)
        .args(["-log", "none", "-nocite", "-in"])
        .arg(paths::source("xtask/programs/lammps/salt.lmp"))
        .read()?
        .stdout;
    loader.check(ranks)?;
    let reports = printed
        .lines()
        .filter_map(|line| line.strip_prefix("energies "));
    let energies = reports.flat_map(str::split_whitespace).map(str::parse);
    let energies = energies.collect::<Result<Vec<_>, _>>()?;
    ensure!(
        energies.len() == ENERGIES && printed.contains(&format!(" on {ranks} procs ")),
        "{printed}"
    );
    Ok(energies)
}
