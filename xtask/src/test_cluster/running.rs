//! Jobs that are meddled with while they run, or that are meant to fail.

use std::fs;
use std::io::{BufRead, BufReader, read_to_string};
use std::process::{Child, ChildStdout, Command, Stdio};

use anyhow::{Context, Result, ensure};
use rustix::process::{Pid, Signal, kill_process};

use super::cluster::Cluster;

pub(super) struct Running {
    launcher: Child,
    stdout: BufReader<ChildStdout>,
    /// In rank order, for a job begun by [`Running::until_released`].
    pub(super) ranks: Vec<Pid>,
}

/// How a job ended.
#[derive(Debug)]
pub(super) struct Ended {
    pub(super) code: Option<i32>,
    pub(super) stdout: String,
    pub(super) stderr: String,
}

impl Running {
    pub(super) fn start(command: &mut Command) -> Result<Self> {
        let mut launcher = command
            .stdin(Stdio::null())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()?;
        let stdout = BufReader::new(launcher.stdout.take().context("stdout is piped")?);
        Ok(Self {
            launcher,
            stdout,
            ranks: Vec::new(),
        })
    }

    /// Eight ranks that have initialized, and that communicate until [`Running::release`].
    pub(super) fn until_released(cluster: &Cluster, options: &str) -> Result<Self> {
        fs::remove_file(cluster.path("released")).ok();
        let mut this =
            Self::start(&mut cluster.mpiexec(&format!("{options} ./job until released")))?;
        let mut lines: Vec<_> = (&mut this.stdout)
            .lines()
            .take(8)
            .collect::<Result<_, _>>()?;
        lines.sort();
        this.ranks = lines
            .iter()
            .filter_map(|line| Pid::from_raw(line.split_once(' ')?.1.parse().ok()?))
            .collect();
        ensure!(
            this.ranks.len() == 8,
            "the job did not start: {:?}",
            this.finish()?
        );
        Ok(this)
    }

    /// Lets the ranks validate their communication and end.
    pub(super) fn release(self, cluster: &Cluster) -> Result<Ended> {
        fs::write(cluster.path("released"), "")?;
        self.finish()
    }

    pub(super) fn signal(&self, signal: Signal) -> Result<()> {
        Ok(kill_process(Pid::from_child(&self.launcher), signal)?)
    }

    pub(super) fn finish(mut self) -> Result<Ended> {
        let stdout = read_to_string(&mut self.stdout)?;
        let stderr = read_to_string(self.launcher.stderr.take().context("stderr is piped")?)?;
        Ok(Ended {
            code: self.launcher.wait()?.code(),
            stdout,
            stderr,
        })
    }
}

/// A case that fails halfway must not leave its job to the next.
impl Drop for Running {
    fn drop(&mut self) {
        self.launcher
            .kill()
            .and_then(|()| self.launcher.wait())
            .ok();
    }
}

impl Ended {
    pub(super) fn of(command: &mut Command) -> Result<Self> {
        Running::start(command)?.finish()
    }

    pub(super) fn printed(&self, stdout: &str) -> Result<()> {
        ensure!(
            self.code == Some(0) && self.stdout == stdout && self.stderr.is_empty(),
            "expected {stdout:?}: {self:?}"
        );
        Ok(())
    }

    /// Checks the status, and that stderr is one line of the launcher's that starts with `message`.
    pub(super) fn failed(&self, code: i32, message: &str) -> Result<()> {
        let is_told = self.stderr.starts_with(&format!("mpiexec: {message}"))
            && self.stderr.lines().count() == 1;
        ensure!(
            self.code == Some(code) && is_told,
            "expected status {code} and {message:?}: {self:?}"
        );
        Ok(())
    }

    /// Checks that the job failed, and that stderr has each of `parts`.
    pub(super) fn complained(&self, parts: &[&str]) -> Result<()> {
        let missing = parts.iter().find(|part| !self.stderr.contains(**part));
        ensure!(
            self.code != Some(0) && missing.is_none(),
            "expected a failure with {missing:?}: {self:?}"
        );
        Ok(())
    }
}
