//! Builds a program in each way that users do, from an installation that was moved.

use std::path::Path;
use std::process::Command;

use anyhow::{Result, ensure};

use super::Launcher;
use crate::command::Run;
use crate::install::Installation;
use crate::paths;
use crate::suite::Suite;

/// Shell commands that build `hello` from `hello.c`, with the installation's `bin` on PATH.
const BUILDS: [(&str, &str); 4] = [
    (
        "mpicc",
        "mpicc -std=c99 -pedantic -Werror -c hello.c && mpicc hello.o -o hello",
    ),
    (
        "mpicc -show",
        r#"eval "$(mpicc -show hello.c '-DQUOTED=$a "b"' -o hello)""#,
    ),
    ("mpicxx", "mpicxx -Wall -Werror -x c++ hello.c -o hello"),
    (
        "pkg-config",
        r#"eval "cc hello.c -o hello $(pkg-config --cflags --libs mpi-c)""#,
    ),
];

pub(super) fn cases(suite: &mut Suite, tenon: &Installation) {
    for (name, script) in BUILDS {
        suite.case(&format!("tools/{name}"), || {
            let work = tempfile::tempdir()?;
            let moved = Installation {
                prefix: work.path().join("moved here"),
            };
            copy(&tenon.prefix, &moved.prefix)?;
            copy(&paths::source("xtask/programs/hello.c"), work.path())?;
            Command::new("sh")
                .args([
                    "-c",
                    &format!(r#"PATH="$PWD/moved here/bin:$PATH"; {script}"#),
                ])
                .env("PKG_CONFIG_PATH", moved.prefix.join("lib/pkgconfig"))
                .current_dir(&work)
                .read()?;
            let printed = Launcher::Tenon
                .start(&moved, 2)?
                .arg(work.path().join("hello"))
                .read()?;
            ensure!(
                printed.stdout.contains("rank 1 of 2 on Tenon"),
                "{}",
                printed.stdout
            );
            Ok(())
        });
    }
}

fn copy(from: &Path, to: &Path) -> Result<()> {
    Command::new("cp").arg("-a").args([from, to]).run()
}
