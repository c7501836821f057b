//! The tests and examples of the crates that use a device, without MPI.

use std::path::PathBuf;
use std::process::{Command, Stdio};

use anyhow::{Result, bail, ensure};
use cargo_metadata::Message;

use super::vm;
use crate::command::{Run, cargo};
use crate::suite::Suite;

/// Each has a test target named `verbs`.
const PACKAGES: [&str; 4] = ["rdma-device", "regcache", "qp-pool", "mpi-transports"];

/// Each example's package, and its name. Given `verbs`, an example uses the real device.
const EXAMPLES: [(&str, &str); 4] = [
    ("rdma-device", "shared_log"),
    ("regcache", "kv"),
    ("qp-pool", "key_value"),
    ("qp-pool", "tokio_echo"),
];

pub(super) fn cases(suite: &mut Suite) {
    let full = suite.full;
    // The first is the conformance suite.
    for package in &PACKAGES[..if full { PACKAGES.len() } else { 1 }] {
        suite.case(&format!("blocks/{package}, tests"), || {
            // Some of the tests fork, or cut a link that the others would be using.
            let printed = vm()?
                .arg(build(package, "verbs")?)
                .arg("--test-threads=1")
                .read()?;
            ensure!(!printed.stdout.contains(" 0 passed"), "{}", printed.stdout);
            Ok(())
        });
    }
    for (package, example) in EXAMPLES.into_iter().filter(|_| full) {
        suite.case(&format!("blocks/{package}, example {example}"), || {
            let program = build(package, example)?;
            Command::new(&program).read()?;
            vm()?.arg(program).arg("verbs").read().map(drop)
        });
    }
}

/// Builds them all, since one set of features means one build of `ibverbs-sys`, and returns one.
fn build(package: &str, target: &str) -> Result<PathBuf> {
    let messages = cargo("build")
        .args(PACKAGES.map(|package| format!("--package={package}")))
        .args(["--all-features", "--test=verbs", "--examples", "--quiet"])
        .arg("--message-format=json-render-diagnostics")
        .stderr(Stdio::inherit())
        .read()?;
    for message in Message::parse_stream(messages.stdout.as_bytes()) {
        if let Message::CompilerArtifact(built) = message?
            && built
                .manifest_path
                .ends_with(format!("{package}/Cargo.toml"))
            && built.target.name == target
            && let Some(program) = built.executable
        {
            return Ok(program.into());
        }
    }
    bail!("{package} has no target named {target}")
}
