//! Packs the MPI as a tarball. Nothing in an installation names its own place, so it works
//! wherever it is unpacked.

use std::env::consts::{ARCH, OS};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use cargo_metadata::MetadataCommand;

use crate::command::Run;
use crate::install::{Installation, Options};
use crate::paths;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Where the tarball goes [default: target/xtask/dist]
    #[arg(long, value_name = "DIR")]
    output: Option<PathBuf>,
    #[command(flatten)]
    options: Options,
}

pub(crate) fn run(args: &Args) -> Result<()> {
    let output = args.output.clone();
    let output = output.map_or_else(|| paths::scratch("dist"), paths::created)?;
    let prefix = tempfile::tempdir()?;
    let tenon = Installation::build(prefix.path(), &args.options)?;
    println!("{}", pack(&tenon, &output)?.display());
    Ok(())
}

/// Writes `tenon-VERSION-ARCH-linux.tar.gz` in `output`. It holds one directory of that name.
pub(crate) fn pack(tenon: &Installation, output: &Path) -> Result<PathBuf> {
    let name = format!("tenon-{}-{ARCH}-{OS}", version()?);
    let tarball = std::path::absolute(output)?.join(format!("{name}.tar.gz"));
    Command::new("tar")
        .args(["--create", "--gzip", "--sort=name", "--file"])
        .arg(&tarball)
        // Whoever built it, and under whatever umask, everyone can use it.
        .args([
            "--owner=0",
            "--group=0",
            "--numeric-owner",
            "--mode=a+rX,go-w",
        ])
        // `S` leaves the targets of links alone.
        .arg(format!("--transform=s,^,{name}/,S"))
        .arg("--directory")
        .arg(&tenon.prefix)
        .args(["bin", "include", "lib", "share", "--directory"])
        .arg(paths::source(""))
        .args(["README.md", "docs", "LICENSE-APACHE", "LICENSE-MIT"])
        .run()?;
    Ok(tarball)
}

/// The version that the library reports.
fn version() -> Result<String> {
    let mut command = MetadataCommand::new();
    let workspace = command.current_dir(paths::source("")).no_deps().exec()?;
    let library = workspace.packages.iter().find(|p| p.name == "mpi-abi");
    Ok(library.context("no package mpi-abi")?.version.to_string())
}
