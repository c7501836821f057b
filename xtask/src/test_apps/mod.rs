//! Runs C programs, ours and other people's, on the installed MPI.

mod abi;
mod benchmarks;
mod dist;
mod exclusions;
mod fortran;
mod lammps;
mod mpi4py;
mod mpich;
mod programs;
mod tools;

use std::process::Command;

use anyhow::Result;

use crate::command::limited;
use crate::install::Installation;
use crate::peers;
use crate::suite::{Args, Suite};

const TIME_LIMIT: u32 = 300;

#[derive(Clone, Copy, Debug)]
enum Launcher {
    Tenon,
    Hydra,
}

impl Launcher {
    fn start(self, tenon: &Installation, ranks: usize) -> Result<Command> {
        let (mpiexec, options) = match self {
            Self::Tenon => (tenon.program("mpiexec"), &[][..]),
            Self::Hydra => (
                peers::MPICH.prefix()?.join("bin/mpiexec"),
                &peers::HYDRA_ON_LOOPBACK[..],
            ),
        };
        let mut command = limited(TIME_LIMIT, mpiexec);
        command.args(options).args(["-n", &ranks.to_string()]);
        Ok(command)
    }
}

/// Tenon's `mpiexec`, which after `seconds` says what each rank waits for and exits with 124.
fn mpiexec(tenon: &Installation, ranks: usize, seconds: u32) -> Command {
    let mut command = Command::new(tenon.program("mpiexec"));
    command.args(["-timeout", &seconds.to_string(), "-n", &ranks.to_string()]);
    command
}

pub(crate) fn run(args: &Args) -> Result<()> {
    let tenon = args.installation()?;
    let mut suite = Suite::new(args);
    mpi4py::cases(&mut suite, &tenon);
    abi::cases(&mut suite, &tenon);
    tools::cases(&mut suite, &tenon);
    dist::cases(&mut suite, &tenon);
    fortran::cases(&mut suite, &tenon);
    programs::cases(&mut suite, &tenon)?;
    benchmarks::cases(&mut suite, &tenon)?;
    lammps::cases(&mut suite, &tenon);
    mpich::cases(&mut suite, &tenon, args.sample)?;
    suite.finish()
}
