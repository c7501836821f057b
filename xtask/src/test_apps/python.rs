//! Python environments with packages from PyPI, in the user's cache.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;

use crate::command::Run;
use crate::paths;

/// An environment with these wheels and nothing that they depend on. The first names it.
pub(super) fn environment(wheels: &[&str]) -> Result<PathBuf> {
    paths::cached(&wheels[0].replace("==", "-"), |environment| {
        Command::new("python3")
            .args(["-m", "venv"])
            .arg(environment)
            .read()?;
        let mut install = pip(environment, "install");
        install
            .arg("--only-binary=:all:")
            .args(wheels)
            .read()
            .map(drop)
    })
}

pub(super) fn pip(environment: &Path, subcommand: &str) -> Command {
    let mut command = Command::new(environment.join("bin/pip"));
    command.args([subcommand, "--no-deps", "--disable-pip-version-check"]);
    command
}
