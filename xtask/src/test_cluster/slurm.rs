//! Jobs under Slurm: from `srun` with each of its interfaces, and from `mpiexec` in an allocation.

use std::cell::LazyCell;
use std::fs;
use std::time::Duration;

use anyhow::{anyhow, ensure};

use super::cluster::{Cluster, VALIDATED};
use super::running::Ended;
use crate::suite::Suite;

pub(super) fn cases(suite: &mut Suite, cluster: &Cluster) {
    let slurm = LazyCell::new(|| cluster.set_up("slurm.sh"));
    let run = |line: &str| {
        (slurm.as_ref()).map_err(|error| anyhow!("cannot start Slurm: {error:#}"))?;
        // Nothing can fall back to ssh.
        let path = format!("{}:/usr/bin", cluster.tenon.prefix.join("bin").display());
        let ended = Ended::of(cluster.command("sh").args(["-c", line]).env("PATH", path))?;
        ensure!(ended.code != Some(124), "the job hung: {ended:?}");
        Ok(ended)
    };
    for interface in ["pmi2", "pmix"] {
        let srun = |mode| run(&format!("srun -Q --mpi={interface} -N4 -n8 ./job {mode}"));
        suite.case(&format!("slurm/{interface}/8 ranks on 4 hosts"), || {
            srun("validate")?.printed(VALIDATED)
        });
        suite.case(
            &format!("slurm/{interface}/an address is fetched inside a barrier"),
            || srun("late")?.printed("answered\n"),
        );
        suite.case(
            &format!("slurm/{interface}/an exit without finalize ends the job"),
            || srun("leave")?.complained(&["node3: rank 5", "exited without finalizing"]),
        );
    }
    suite.case("slurm/without PMI, the flag is named", || {
        run("srun --mpi=none -N4 -n8 ./job validate")?.complained(&["srun --mpi=pmi2"])
    });

    suite.case("slurm/mpiexec fills an allocation, one job after another", || {
        run("salloc -Q -N4 -n8 sh -c 'mpiexec ./job validate && mpiexec -fan-out 1 ./job validate'")?
            .printed(&VALIDATED.repeat(2))
    });
    suite.case("slurm/mpiexec in a batch script", || {
        run("sbatch -Q -W -N4 -n8 -o batch.out --wrap 'mpiexec ./job validate' && cat batch.out")?.printed(VALIDATED)
    });
    suite.case("slurm/every byte passes through srun", || {
        fs::write(
            cluster.path("bytes"),
            Vec::from_iter((0..3_000_000u32).map(|at| (at % 257) as u8)),
        )?;
        run("salloc -Q -N2 mpiexec cat <bytes | cmp - bytes")?.printed("")
    });
    suite.case(
        "slurm/a death in an allocation ends the job and its steps",
        || {
            run("salloc -Q -N4 -n8 mpiexec ./job leave")?
                .failed(1, "node3: rank 5 exited without finalizing")?;
            cluster.is_clean_within(Duration::from_secs(15))
        },
    );
}
