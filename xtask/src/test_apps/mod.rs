//! Runs programs, ours and other people's, on the installed MPI.

mod abi;
mod benchmarks;
mod dist;
mod exclusions;
mod fortran;
mod insight;
mod lammps;
mod libfabric;
mod mpi4py;
mod mpich;
mod own_mpi;
mod programs;
mod science;
mod swapping;
mod tools;

use std::num::NonZeroU32;
use std::process::Command;

use anyhow::Result;

use crate::command::limited;
use crate::install::Installation;
use crate::peers;
use crate::suite::{self, Suite};

/// In seconds, for each job that `--time-limit` does not govern.
const TIME_LIMIT: u32 = 300;

#[derive(clap::Args)]
#[group(skip)]
pub(crate) struct Args {
    #[command(flatten)]
    suite: suite::Args,
    /// End each job of an outside suite after this long
    #[arg(long, value_name = "SECONDS", default_value_t = 600)]
    time_limit: u32,
    /// Try one in this many of the random datatypes that MPICH's test lists ask for
    #[arg(long, value_name = "N", default_value = "8")]
    sample: NonZeroU32,
}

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
    let tenon = args.suite.installation()?;
    let mut suite = Suite::new(&args.suite);
    mpi4py::cases(&mut suite, &tenon, args.time_limit);
    abi::cases(&mut suite, &tenon);
    tools::cases(&mut suite, &tenon);
    insight::cases(&mut suite, &tenon);
    swapping::cases(&mut suite, &tenon);
    dist::cases(&mut suite, &tenon);
    fortran::cases(&mut suite, &tenon);
    programs::cases(&mut suite, &tenon)?;
    benchmarks::cases(&mut suite, &tenon, args.time_limit)?;
    libfabric::cases(&mut suite, &tenon, args.time_limit)?;
    own_mpi::cases(&mut suite, &tenon, args.time_limit);
    lammps::cases(&mut suite, &tenon);
    science::cases(&mut suite, &tenon);
    mpich::cases(&mut suite, &tenon, args.time_limit, args.sample)?;
    suite.finish()
}
