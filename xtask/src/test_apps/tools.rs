//! Builds a program in each way that users do, from an installation that was moved.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Result, ensure};
use mpi_bindgen::Abi;

use super::Launcher;
use crate::command::Run;
use crate::install::Installation;
use crate::paths;
use crate::suite::Suite;

/// A name, the ABI that the result must have, and shell commands that build `hello` with the
/// installation's `bin` on PATH.
type Recipe = (&'static str, Abi, &'static str);

const BY_HAND: [Recipe; 11] = [
    (
        "Open MPI's queries",
        Abi::Mpich,
        r#"eval "$(mpicc --showme:command) $(mpicc --showme:compile) hello.c $(mpicc -showme:link) -o hello""#,
    ),
    (
        "MPICH's queries",
        Abi::Mpich,
        r#"eval "cc $(mpicc -show-compile-info) hello.c $(mpicc -show-link-info) -o hello""#,
    ),
    (
        "other MPIs' names for the compiler",
        Abi::Mpich,
        "! MPICH_CC=false mpicc hello.c && ! OMPI_CXX=false mpicxx -v && I_MPI_CC=false mpicc -cc=gcc hello.c -o hello",
    ),
    (
        "mpicc",
        Abi::Mpich,
        "mpicc -std=c99 -pedantic -Werror -c hello.c && mpicc hello.o -o hello",
    ),
    (
        "mpicc -show",
        Abi::Mpich,
        r#"eval "$(mpicc -show hello.c '-DQUOTED=$a "b"' -o hello)""#,
    ),
    (
        "mpicxx",
        Abi::Mpich,
        "mpicxx -Wall -Werror -x c++ hello.c -o hello",
    ),
    (
        "pkg-config",
        Abi::Mpich,
        r#"eval "cc hello.c -o hello $(pkg-config --cflags --libs mpi-c)""#,
    ),
    (
        "mpicc_abi",
        Abi::Standard,
        "mpicc_abi -std=c99 -pedantic -Werror -c hello.c && mpicc_abi hello.o -o hello",
    ),
    (
        "mpicc -mpi-abi",
        Abi::Standard,
        "mpicc hello.c -mpi-abi -o hello",
    ),
    (
        "mpicxx_abi",
        Abi::Standard,
        "mpicxx_abi -Wall -Werror -x c++ hello.c -o hello",
    ),
    (
        "pkg-config mpi_abi",
        Abi::Standard,
        r#"eval "cc hello.c -o hello $(pkg-config --cflags --libs mpi_abi)""#,
    ),
];

/// These start in a copy of the directory in `xtask/programs` that their name begins with.
const PROJECTS: [Recipe; 4] = [
    (
        "cmake",
        Abi::Mpich,
        "cmake . && make && ctest --output-on-failure --no-tests=error && mv hello_C hello",
    ),
    (
        "cmake with the standard ABI",
        Abi::Standard,
        "cmake . -DMPI_C_COMPILER=mpicc_abi && make hello_C && mv hello_C hello",
    ),
    (
        "autoconf with CC=mpicc",
        Abi::Mpich,
        "autoreconf && ./configure CC=mpicc && make",
    ),
    (
        "autoconf with AX_MPI",
        Abi::Mpich,
        "autoreconf && ./configure --with-search && make",
    ),
];

/// Its build takes minutes. The crate drops the wrapper's RPATH, as it does any MPI's.
const RSMPI: Recipe = (
    "rsmpi",
    Abi::Mpich,
    r#"cargo rustc --target-dir target -- "-Clink-arg=-Wl,-rpath,$PWD/moved here/lib" &&
       mv target/debug/hello hello"#,
);

pub(super) fn cases(suite: &mut Suite, tenon: &Installation) {
    for (name, abi, script) in BY_HAND {
        suite.case(&format!("tools/{name}"), || build(tenon, None, abi, script));
    }
    for (name, abi, script) in PROJECTS.into_iter().chain(suite.full.then_some(RSMPI)) {
        let project = name.split(' ').next();
        suite.case(&format!("tools/{name}"), || {
            build(tenon, project, abi, script)
        });
    }
}

fn build(tenon: &Installation, project: Option<&str>, abi: Abi, script: &str) -> Result<()> {
    let work = tempfile::tempdir()?;
    let moved = Installation {
        prefix: work.path().join("moved here"),
    };
    copy(&tenon.prefix, &moved.prefix)?;
    let programs = paths::source("xtask/programs");
    for source in ["hello.c", "hello.f90"] {
        fs::copy(programs.join(source), work.path().join(source))?;
    }
    if let Some(project) = project {
        copy(&programs.join(project).join("."), work.path())?;
    }
    Command::new("sh")
        .arg("-c")
        .arg(format!(r#"PATH="$PWD/moved here/bin:$PATH"; {script}"#))
        .env("PKG_CONFIG_PATH", moved.prefix.join("lib/pkgconfig"))
        .current_dir(&work)
        .read()?;

    let hello = work.path().join("hello");
    let libraries = Command::new("ldd").arg(&hello).read()?.stdout;
    let library = format!("/lib/{} (", abi.soname());
    let is_ours = |line: &str| line.contains("moved here") && line.contains(&library);
    ensure!(libraries.lines().any(is_ours), "it loads\n{libraries}");
    let said = Launcher::Tenon.start(&moved, 2)?.arg(hello).read()?.stdout;
    ensure!(said.contains("rank 1 of 2 on Tenon"), "{said}");
    Ok(())
}

fn copy(from: &Path, to: &Path) -> Result<()> {
    Command::new("cp").arg("-a").args([from, to]).run()
}
