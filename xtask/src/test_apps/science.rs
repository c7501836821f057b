//! Prebuilt science packages from conda-forge, which must do on Tenon what they do on the MPICH they came with.

use std::ffi::OsString;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};

use super::{Launcher, TIME_LIMIT};
use crate::command::{Run, limited};
use crate::install::Installation;
use crate::loader::Loader;
use crate::suite::Suite;
use crate::{paths, peers, python};

/// Relative. Two MPIs may add in different orders.
const TOLERANCE: f64 = 1e-10;

pub(super) fn cases(suite: &mut Suite, tenon: &Installation) {
    let counts: &[usize] = if suite.full { &[2, 3] } else { &[2] };
    for &ranks in counts {
        suite.case(&format!("science/files on {ranks} ranks"), || {
            files(tenon, ranks)
        });
        if suite.full {
            suite.case(&format!("science/CP2K on {ranks} ranks"), || {
                let (ours, theirs) = (energy(Some(tenon), ranks)?, energy(None, ranks)?);
                ensure!(
                    (ours - theirs).abs() <= TOLERANCE * theirs.abs(),
                    "{ours}, and on MPICH {theirs}"
                );
                Ok(())
            });
        }
    }
    if suite.full {
        suite.case("science/OpenFOAM on 2 ranks", || {
            let (ours, theirs) = (courant_number(Some(tenon))?, courant_number(None)?);
            ensure!(
                (ours - theirs).abs() <= TOLERANCE * theirs,
                "{ours}, and on MPICH {theirs}"
            );
            Ok(())
        });
    }
    suite.case("science/MPIPoolExecutor", || {
        let mut job = Launcher::Tenon.start(tenon, 1)?;
        job.env("MPI4PY_LIBMPI", tenon.library());
        job.arg(python::with_mpi4py()?)
            .arg(paths::source("xtask/programs/science/pool.py"));
        let printed = job.read()?.stdout;
        ensure!(printed == "328350\n", "{printed}");
        Ok(())
    });
}

/// Runs `words` in `directory`, on Tenon or else on the MPICH under `prefix`, and returns what it printed.
fn run(
    tenon: Option<&Installation>,
    prefix: &Path,
    ranks: usize,
    directory: &Path,
    words: &[OsString],
) -> Result<String> {
    let prepare = |job: &mut Command| {
        _ = job
            .current_dir(directory)
            .envs([("OMP_NUM_THREADS", "1"), ("OPENBLAS_NUM_THREADS", "1")])
    };
    let Some(tenon) = tenon else {
        let mut job = limited(TIME_LIMIT, prefix.join("bin/mpiexec"));
        prepare(
            job.args(peers::HYDRA_ON_LOOPBACK)
                .args(["-n", &ranks.to_string()])
                .env("UCX_TLS", "self,sm"),
        );
        return Ok(job.args(words).read()?.stdout);
    };
    let (loader, mut job) = (
        Loader::new(tenon.library())?,
        Launcher::Tenon.start(tenon, ranks)?,
    );
    prepare(job.args(loader.logger()).arg(tenon.program("tenon-run")));
    let printed = job.args(words).read()?.stdout;
    loader.check(ranks).map(|()| printed)
}

/// Each MPI writes files with h5py, netCDF4, PnetCDF and PETSc, and the other reads them.
fn files(tenon: &Installation, ranks: usize) -> Result<()> {
    let prefix = peers::FILE_FORMATS.prefix()?;
    let (python, script) = (
        prefix.join("bin/python"),
        paths::source("xtask/programs/science/files.py"),
    );
    for (writer, reader) in [(Some(tenon), None), (None, Some(tenon))] {
        let work = tempfile::tempdir()?;
        for (mpi, action) in [(writer, "write"), (reader, "read")] {
            let words = [
                (&python).into(),
                "-m".into(),
                "mpi4py".into(),
                (&script).into(),
                action.into(),
                ".".into(),
            ];
            run(mpi, &prefix, ranks, work.path(), &words)?;
        }
    }
    Ok(())
}

fn energy(tenon: Option<&Installation>, ranks: usize) -> Result<f64> {
    let (prefix, work) = (peers::CP2K.prefix()?, tempfile::tempdir()?);
    // It needs a newer C library than some hosts have.
    let system = prefix.join("x86_64-conda-linux-gnu/sysroot/lib64");
    let words = [
        "env".into(),
        OsString::from_iter([
            "CP2K_DATA_DIR=".into(),
            prefix.join("share/cp2k/data").into_os_string(),
        ]),
        system.join("ld-linux-x86-64.so.2").into(),
        "--library-path".into(),
        system.into(),
        prefix.join("bin/cp2k.psmp").into(),
        paths::source("xtask/programs/science/water.inp").into(),
    ];
    let printed = run(tenon, &prefix, ranks, work.path(), &words)?;
    let line = printed
        .lines()
        .find(|line| line.contains("ENERGY| Total FORCE_EVAL"));
    let energy = line.and_then(|line| line.split_whitespace().last()?.parse().ok());
    energy.with_context(|| format!("no energy in {printed}"))
}

/// The mean at the last step of a flow.
fn courant_number(tenon: Option<&Installation>) -> Result<f64> {
    let (prefix, work) = (peers::OPENFOAM.prefix()?, tempfile::tempdir()?);
    // The package looks for its MPI layer under another name than it has, and so fails on MPICH too.
    Command::new("ln")
        .args(["-sfn", "mpich-3.3"])
        .arg(prefix.join("lib/sys-mpich"))
        .run()?;
    let case = paths::source("xtask/programs/science/cavity/.");
    Command::new("cp")
        .arg("-r")
        .args([&case, work.path()])
        .run()?;
    let home = OsString::from_iter(["WM_PROJECT_DIR=".into(), prefix.clone().into_os_string()]);
    let words = |tool| {
        [
            "env".into(),
            home.clone(),
            prefix.join("bin").join(tool).into(),
            "-parallel".into(),
        ]
    };
    for tool in ["blockMesh", "decomposePar"] {
        Command::new("env")
            .args(&words(tool)[1..3])
            .current_dir(&work)
            .read()?;
    }
    let printed = run(tenon, &prefix, 2, work.path(), &words("icoFoam"))?;
    let mut means = printed
        .lines()
        .filter_map(|line| line.strip_prefix("Courant Number mean: "));
    let mean = means
        .next_back()
        .and_then(|rest| rest.split(' ').next()?.parse().ok());
    mean.with_context(|| format!("no Courant number in {printed}"))
}
