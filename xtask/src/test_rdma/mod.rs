//! Runs the RDMA blocks and the MPI on real libibverbs and Soft-RoCE. Each case boots its own VM.

mod blocks;
mod job;
mod scenarios;

use std::process::Command;

use anyhow::{Result, ensure};

use crate::command::Run;
use crate::install::Installation;
use crate::osu::Osu;
use crate::paths;
use crate::suite::{Args, Suite};
use job::Job;

/// In seconds, for one case. It only ends a hang, so it allows for a loaded machine.
const TIME_LIMIT: u32 = 900;

pub(crate) fn run(args: &Args) -> Result<()> {
    let tenon = args.installation()?;
    let mut suite = Suite::new(args);
    suite.case("libibverbs is loaded at run time", || is_not_linked(&tenon));
    osu_cases(&mut suite, &tenon, !args.full);
    blocks::cases(&mut suite, !args.full);
    scenarios::cases(&mut suite, &tenon);
    suite.finish()
}

/// A command whose arguments are run in a new VM, which can write only under the scratch directory.
fn vm() -> Result<Command> {
    let mut command = Command::new(paths::source("tools/with-rxe"));
    command
        .current_dir(paths::scratch("")?)
        .env("WITH_RXE_TIMEOUT", TIME_LIMIT.to_string())
        // Symbolising one takes an emulated CPU many seconds.
        .env_remove("RUST_BACKTRACE");
    Ok(command)
}

fn is_not_linked(tenon: &Installation) -> Result<()> {
    let dynamic = Command::new("readelf")
        .arg("--dynamic")
        .arg(tenon.library())
        .read()?
        .stdout;
    ensure!(
        dynamic.contains("libc.so") && !dynamic.contains("libibverbs"),
        "{dynamic}"
    );
    Ok(())
}

fn osu_cases(suite: &mut Suite, tenon: &Installation, quick: bool) {
    // The largest sizes suit an emulated CPU; `osu_bw` sends 64 messages at a time.
    for (program, smallest, largest, ranks) in [
        ("pt2pt/osu_latency", 1, 1 << 20, 2),
        ("pt2pt/osu_bw", 1, 64 << 10, 2),
        ("collective/osu_allreduce", 4, 512 << 10, 3),
        ("collective/osu_alltoall", 1, 256 << 10, 3),
    ] {
        let sizes = if quick {
            largest / 4..=largest / 2
        } else {
            smallest..=largest
        };
        suite.case(&format!("{program}, {ranks} ranks"), || {
            let osu = Osu::new(tenon, program, sizes)?;
            let outcome = Job::new(tenon, ranks).run(osu.command(1))?;
            osu.check(tenon, ranks, &outcome.stdout)?;
            outcome.expect_some("rdma_bytes_read")?;
            outcome.expect_some("regcache_hits")
        });
    }
}
