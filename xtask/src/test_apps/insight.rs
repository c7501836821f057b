//! What shows users their job: the profile, backtraces, debuggers, manual pages and the module file.

use std::fs;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use tempfile::TempDir;

use super::{Launcher, TIME_LIMIT};
use crate::command::{Run, limited};
use crate::install::Installation;
use crate::paths;
use crate::suite::Suite;

pub(super) fn cases(suite: &mut Suite, tenon: &Installation) {
    for (launcher, transport) in [(Launcher::Tenon, "shm"), (Launcher::Hydra, "tcp")] {
        let name = format!("profile/names the slow rank, under {launcher:?} over {transport}");
        suite.case(&name, || slow_rank(tenon, launcher, transport));
    }
    suite.case(
        "profile/a page that cannot be written stops the job at once",
        || {
            let work = build(tenon, "slow_rank.c")?;
            let mut job = Launcher::Tenon.start(tenon, 2)?;
            let output = job
                .args(["-profile", "no/page.html", "./program"])
                .current_dir(&work)
                .output()?;
            has(
                &String::from_utf8_lossy(&output.stderr),
                &["no/page.html\": No such file"],
            )
        },
    );
    suite.case(
        "profile/a wait that can never end is still an error",
        || {
            let (work, mut job) = (build(tenon, "endings.c")?, Launcher::Tenon.start(tenon, 3)?);
            let output = job
                .args(["-profile", "page.html", "./program", "unheard"])
                .current_dir(&work)
                .output()?;
            has(
                &String::from_utf8_lossy(&output.stderr),
                &["MPI_Ssend", "has entered finalize"],
            )
        },
    );
    suite.case("endings/a fatal error shows its caller", || {
        let work = build(tenon, "endings.c")?;
        let output = (Launcher::Tenon
            .start(tenon, 3)?
            .args(["./program", "argument"])
            .current_dir(&work))
        .output()?;
        let (said, line) = (
            String::from_utf8_lossy(&output.stderr),
            line_of("endings.c", "MPI_Send")?,
        );
        ensure!(said.lines().count() == 2, "{said}");
        has(
            &said,
            &[&format!("(MPI_ERR_RANK)\n    at main (endings.c:{line})\n")],
        )
    });
    suite.case("tools/a debugger finds the ranks", || debugger(tenon));
    suite.case("tools/manual pages, completions and the module", || {
        let script = r#"set -e
            for page in mpirun mpicc tenon-run tenon-info tenon-check; do man --warnings -M "$1/share/man" $page; done
            . "$1/share/bash-completion/completions/mpiexec" && complete -p mpiexec
            . /usr/share/modules/init/bash && module use "$1/share/modulefiles" && module load tenon
            command -v mpicc"#;
        let printed = Command::new("bash").args(["-c", script, "bash"]).arg(&tenon.prefix).read()?;
        ensure!(printed.stderr.is_empty(), "{}", printed.stderr);
        let mpicc = format!("{}\n", tenon.program("mpicc").display());
        has(&printed.stdout, &["SYNOPSIS", "--bind-to <PART>", "bynode", " --hostfile --env ", &mpicc])
    });
}

fn has(text: &str, parts: &[&str]) -> Result<()> {
    let missing = parts.iter().find(|part| !text.contains(**part));
    ensure!(missing.is_none(), "no {missing:?} in\n{text}");
    Ok(())
}

/// A directory with `source` compiled as `program`.
fn build(tenon: &Installation, source: &str) -> Result<TempDir> {
    let (work, source) = (
        tempfile::tempdir()?,
        paths::source("xtask/programs").join(source),
    );
    (Command::new(tenon.program("mpicc"))
        .args(["-g", "-O1", "-o", "program"])
        .arg(source)
        .current_dir(&work))
    .read()?;
    Ok(work)
}

fn line_of(source: &str, text: &str) -> Result<usize> {
    let code = fs::read_to_string(paths::source("xtask/programs").join(source))?;
    Ok(1 + code
        .lines()
        .position(|line| line.contains(text))
        .context("no such line")?)
}

fn slow_rank(tenon: &Installation, launcher: Launcher, transport: &str) -> Result<()> {
    let (work, mut job) = (build(tenon, "slow_rank.c")?, launcher.start(tenon, 5)?);
    match launcher {
        Launcher::Tenon => job.args(["-profile", "page.html"]),
        Launcher::Hydra => job.env("TENON_PROFILE", "page.html"),
    };
    let table = job
        .arg("./program")
        .env("TENON_TRANSPORTS", transport)
        .current_dir(&work)
        .read()?
        .stderr;
    let line = line_of("slow_rank.c", "comes late")?;
    let site = format!("computing before MPI_Allreduce in converge (slow_rank.c:{line})");
    has(
        &table,
        &["profile of 5 ranks", "waited most for rank 3 on", &site],
    )?;
    let read = |name| fs::read_to_string(work.path().join(name));
    has(
        &read("page.html")?,
        &[&site, "32 KiB to under 64 KiB", "rank 4 → rank 0: 640 KiB"],
    )?;
    let calls = read("page.trace.json")?.matches("\"MPI_Sendrecv\"").count();
    ensure!(calls == 5 * 20, "the timeline has {calls} exchanges");
    Ok(())
}

/// Does what a parallel debugger does, and checks that the table names the second rank's process.
fn debugger(tenon: &Installation) -> Result<()> {
    let work = build(tenon, "hello.c")?;
    let script = r#"set language c
        starti
        set *(int *) &MPIR_being_debugged = 1
        break *MPIR_Breakpoint
        continue
        set $rank = *(char ***) &MPIR_proctable + 3
        printf "state %d, %d ranks, %s on %s\n", *(int *) &MPIR_debug_state, *(int *) &MPIR_proctable_size, $rank[1], $rank[0]
        print *(int *) &MPIR_i_am_starter + *(int *) &MPIR_partial_attach_ok
        eval "shell until grep -az ^PMI_RANK /proc/%d/environ; do sleep 0.1; done", *(int *) &$rank[2]
        continue"#;
    fs::write(work.path().join("script"), script)?;
    let mut gdb = limited(TIME_LIMIT, "gdb");
    gdb.args(["-nx", "-batch", "-x", "script", "--args"])
        .arg(tenon.program("mpiexec"));
    let printed = gdb
        .args(["-H", "localhost:2", "./program"])
        .current_dir(&work)
        .read()?;
    has(
        &printed.stdout,
        &[
            "state 1, 2 ranks, ./program on localhost",
            "PMI_RANK=1",
            "rank 1 of 2",
        ],
    )
}
