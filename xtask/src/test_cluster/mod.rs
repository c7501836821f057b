//! Runs jobs on four hosts that are network namespaces, through sshd, Slurm, Hydra and Open MPI's launcher.

mod cluster;
mod failures;
mod launchers;
mod network;
mod open_mpi;
mod running;
mod slurm;
mod spawning;
mod tree;

use std::env;
use std::path::Path;
use std::process::Command;

use anyhow::{Result, ensure};

use self::cluster::Cluster;
use crate::command::Run;
use crate::install::Installation;
use crate::peers;
use crate::suite::{Args, Suite};

/// Holds the installation's prefix, in the copy of this program that runs inside the namespaces.
const INSIDE: &str = "XTASK_CLUSTER_PREFIX";

pub(crate) fn run(args: &Args) -> Result<()> {
    let hydra = peers::MPICH.prefix()?.join("bin/mpiexec");
    let mpirun = peers::OPEN_MPI.prefix()?.join("bin/mpirun");
    let Some(prefix) = env::var_os(INSIDE) else {
        ensure!(
            rustix::process::geteuid().is_root(),
            "making hosts needs root"
        );
        for daemon in ["/usr/sbin/sshd", "/usr/sbin/slurmd", "/usr/sbin/slurmctld"] {
            ensure!(
                Path::new(daemon).exists(),
                "{daemon} is missing: install openssh-server, slurmd, slurmctld and slurm-client"
            );
        }
        // When the first process of a PID namespace exits, every daemon and host goes with it.
        return Command::new("unshare")
            .args([
                "--net",
                "--mount",
                "--uts",
                "--pid",
                "--kill-child",
                "--mount-proc",
            ])
            .arg(env::current_exe()?)
            .args(env::args_os().skip(1))
            .env(INSIDE, args.installation()?.prefix)
            .run();
    };
    let cluster = Cluster::start(Installation {
        prefix: prefix.into(),
    })?;
    let mut suite = Suite::new(args);
    launchers::cases(&mut suite, &cluster, &hydra);
    slurm::cases(&mut suite, &cluster);
    open_mpi::cases(&mut suite, &cluster, &mpirun);
    tree::cases(&mut suite, &cluster);
    spawning::cases(&mut suite, &cluster);
    network::cases(&mut suite, &cluster);
    failures::cases(&mut suite, &cluster);
    suite.finish()
}
