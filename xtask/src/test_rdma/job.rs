//! One MPI job over RDMA, and what its ranks' counters show.

use std::ffi::{OsStr, OsString};
use std::process::Command;

use anyhow::{Result, ensure};

use super::vm;
use crate::command::{Printed, Run};
use crate::install::Installation;

pub(super) struct Job<'a> {
    tenon: &'a Installation,
    ranks: usize,
    launches: usize,
    /// Whether ranks should use shared memory too.
    is_mixed: bool,
    /// The words between `env` and `mpiexec`: first settings, then any program that wraps the job.
    before: Vec<OsString>,
}

impl<'a> Job<'a> {
    pub(super) fn new(tenon: &'a Installation, ranks: usize) -> Self {
        Self {
            tenon,
            ranks,
            launches: 1,
            is_mixed: false,
            before: vec!["TENON_STATS=1".into()],
        }
    }

    /// Lets ranks that share a host use shared memory, and expects every rank to.
    pub(super) fn mixed(mut self) -> Self {
        self.is_mixed = true;
        self
    }

    /// Adds `NAME=VALUE` to the environment.
    pub(super) fn set(mut self, setting: &str) -> Self {
        self.before.insert(0, setting.into());
        self
    }

    /// Runs `mpiexec` as the last arguments of another command.
    pub(super) fn under(mut self, words: impl IntoIterator<Item = impl Into<OsString>>) -> Self {
        self.before.extend(words.into_iter().map(Into::into));
        self
    }

    pub(super) fn repeated(mut self, launches: usize) -> Self {
        self.launches = launches;
        let script = format!(r#"for _ in $(seq {launches}); do "$@" || exit; done"#);
        self.under(["sh", "-c", &script, "sh"])
    }

    fn command(&self, program: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Result<Command> {
        let mut command = vm()?;
        let shm = if self.is_mixed { "shm," } else { "" };
        command
            .args(["env", &format!("TENON_TRANSPORTS={shm}rdma")])
            .args(&self.before)
            .arg(self.tenon.program("mpiexec"));
        command.args(["-n", &self.ranks.to_string()]).args(program);
        Ok(command)
    }

    /// Checks for a clean exit, in which every rank used just the transports meant, and left no verbs object.
    pub(super) fn run(
        &self,
        program: impl IntoIterator<Item = impl AsRef<OsStr>>,
    ) -> Result<Outcome> {
        let Printed { stdout, stderr } = self.command(program)?.read()?;
        let only_counters = stderr
            .lines()
            // From the origin in `osu_acc_latency`, whose target does the checking.
            .filter(|line| *line != "SKIPPED: No validations were performed!")
            .all(is_counters);
        ensure!(only_counters, "the job complained:\n{stderr}");
        let outcome = Outcome {
            stdout,
            stderr,
            reports: self.ranks * self.launches,
        };
        outcome.expect_each("rdma_frames_sent", |frames| frames > 0)?;
        outcome.expect_each("shm_frames", |frames| (frames > 0) == self.is_mixed)?;
        outcome.expect_each("verbs_objects_left", |objects| objects == 0)?;
        Ok(outcome)
    }

    /// Checks for a clean exit, and returns the lines that are not counters.
    pub(super) fn warnings(
        &self,
        program: impl IntoIterator<Item = impl AsRef<OsStr>>,
    ) -> Result<Vec<String>> {
        let Printed { stderr, .. } = self.command(program)?.read()?;
        let warnings = stderr.lines().filter(|line| !is_counters(line));
        Ok(warnings.map(Into::into).collect())
    }

    /// Checks that the job fails by itself, and returns the lines of its explanation, less the backtrace.
    pub(super) fn fail(
        &self,
        program: impl IntoIterator<Item = impl AsRef<OsStr>>,
    ) -> Result<Vec<String>> {
        let output = self.command(program)?.output()?;
        let stderr = String::from_utf8_lossy(&output.stderr);
        // The last two are the VM's own: its time limit, and its failure.
        let failed = !matches!(output.status.code(), None | Some(0 | 124 | 125));
        ensure!(failed, "the job ended with {}\n{stderr}", output.status);
        let lines = stderr.lines().filter(|line| !line.starts_with("    at "));
        Ok(lines.map(Into::into).collect())
    }
}

fn is_counters(line: &str) -> bool {
    line.starts_with("tenon: rank ") && line.contains('=')
}

pub(super) struct Outcome {
    pub(super) stdout: String,
    stderr: String,
    /// How many times each counter should have been printed.
    reports: usize,
}

impl Outcome {
    pub(super) fn expect(&self, counter: &str, holds: impl FnOnce(&[u64]) -> bool) -> Result<()> {
        let pairs = self
            .stderr
            .split_whitespace()
            .filter_map(|word| word.split_once('='));
        let values = pairs
            .filter(|&(name, _)| name == counter)
            .map(|(_, value)| value.parse());
        let values: Vec<u64> = values.collect::<Result<_, _>>()?;
        ensure!(
            values.len() == self.reports && holds(&values),
            "unexpected values of {counter}: {values:?}\n{}",
            self.stderr
        );
        Ok(())
    }

    pub(super) fn expect_each(&self, counter: &str, holds: impl Fn(u64) -> bool) -> Result<()> {
        self.expect(counter, |values| values.iter().copied().all(holds))
    }

    /// Checks that the counter is above zero on at least one rank.
    pub(super) fn expect_some(&self, counter: &str) -> Result<()> {
        self.expect(counter, |values| values.iter().any(|&value| value > 0))
    }
}
