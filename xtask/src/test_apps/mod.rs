//! Runs C programs, ours and other people's, on the installed MPI.

mod abi;
mod dist;
mod fortran;
mod loader;
mod mpi4py;
mod mpich;
mod programs;
mod python;
mod tools;

use std::process::Command;

use anyhow::Result;

use crate::command::{Run, limited};
use crate::install::Installation;
use crate::osu::Osu;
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
    abi::cases(&mut suite, &tenon);
    tools::cases(&mut suite, &tenon);
    dist::cases(&mut suite, &tenon);
    fortran::cases(&mut suite, &tenon);
    programs::cases(&mut suite, &tenon)?;
    osu_cases(&mut suite, &tenon, !args.full);
    mpich::cases(&mut suite, &tenon)?;
    mpi4py::cases(&mut suite, &tenon);
    suite.finish()
}

fn osu_cases(suite: &mut Suite, tenon: &Installation, quick: bool) {
    let many: &[usize] = if quick { &[3] } else { &[2, 3, 7] };
    let programs = [
        ("pt2pt/osu_latency", 1..=4 << 20, &[2][..]),
        ("pt2pt/osu_bw", 1..=4 << 20, &[2]),
        ("collective/osu_allreduce", 4..=1 << 20, many),
        ("collective/osu_alltoall", 1..=1 << 20, many),
    ];
    for (program, sizes, jobs) in programs {
        let sizes = if quick {
            *sizes.start()..=128 << 10
        } else {
            sizes
        };
        for launcher in [Launcher::Tenon, Launcher::Hydra] {
            for &ranks in jobs {
                suite.case(
                    &format!("{program}, {ranks} ranks, {launcher:?}'s mpiexec"),
                    || {
                        let osu = Osu::new(tenon, program, sizes.clone())?;
                        let printed = launcher.start(tenon, ranks)?.args(osu.command(2)).read()?;
                        osu.check(tenon, ranks, &printed.stdout)
                    },
                );
            }
        }
    }
}
