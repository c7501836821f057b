//! The hosts, and the ways to start a job on them.

use std::ffi::OsStr;
use std::path::PathBuf;
use std::process::Command;
use std::time::{Duration, Instant};
use std::{env, fs, thread};

use anyhow::{Result, bail, ensure};
use tempfile::TempDir;

use crate::command::{Run, limited};
use crate::install::Installation;
use crate::paths;

/// Two ranks to a host. `job.c` has rank 5 fail, which is on node3.
pub(super) const EIGHT_RANKS: &str = "-hosts node1,node2,node3,node4 -ppn 2";
pub(super) const VALIDATED: &str = "validated on node1 node1 node2 node2 node3 node3 node4 node4\n";

pub(super) struct Cluster {
    pub(super) tenon: Installation,
    directory: TempDir,
}

impl Cluster {
    pub(super) fn start(tenon: Installation) -> Result<Self> {
        ensure!(
            std::process::id() == 1,
            "refusing to reconfigure the network outside the suite's own namespaces"
        );
        let this = Self {
            tenon,
            directory: tempfile::tempdir()?,
        };
        fs::create_dir(this.path("tmp"))?;
        this.compile("xtask/programs/cluster/job.c", "job")?;
        this.set_up("hosts.sh")?;
        Ok(this)
    }

    pub(super) fn compile(&self, source: &str, program: &str) -> Result<()> {
        let mut compile = self.command(self.tenon.program("mpicc"));
        compile.args(["-O2", "-o", program]);
        compile.arg(paths::source(source)).read().map(drop)
    }

    pub(super) fn set_up(&self, script: &str) -> Result<()> {
        let script = paths::source("xtask/programs/cluster").join(script);
        self.command("bash").arg(script).read().map(drop)
    }

    pub(super) fn path(&self, name: &str) -> PathBuf {
        self.directory.path().join(name)
    }

    /// A command on the head host that has a time limit.
    pub(super) fn command(&self, program: impl AsRef<OsStr>) -> Command {
        self.furnish(limited(60, program))
    }

    /// Tenon's `mpiexec` itself, so that it can be signalled.
    pub(super) fn mpiexec(&self, options: &str) -> Command {
        let mut command = self.furnish(Command::new(self.tenon.program("mpiexec")));
        command
            .args(["-timeout", "60"])
            .args(options.split_whitespace());
        command
    }

    /// `job.c` with `args`, on all four hosts.
    pub(super) fn job(&self, args: &str) -> Command {
        self.mpiexec(&format!("{EIGHT_RANKS} ./job {args}"))
    }

    fn furnish(&self, mut command: Command) -> Command {
        let mut path = self.path("bin").into_os_string();
        path.extend([":".into(), env::var_os("PATH").unwrap_or_default()]);
        command.current_dir(&self.directory).env("PATH", path);
        command
            .env("TMPDIR", self.path("tmp"))
            .env("SLURM_CONF", self.path("slurm.conf"));
        command
    }

    /// Isolated ports of a bridge reach only the bridge's own host, which is the head.
    pub(super) fn isolate_hosts(&self, isolated: bool) -> Result<()> {
        let state = if isolated { "on" } else { "off" };
        let ports = ["node1", "node2", "node3", "node4"];
        ports.into_iter().try_for_each(|port| {
            self.command("bridge")
                .args(["link", "set", "dev", port, "isolated", state])
                .run()
        })
    }

    /// Checks that within `limit` no process or file of a job is left on any host.
    pub(super) fn is_clean_within(&self, limit: Duration) -> Result<()> {
        let start = Instant::now();
        while let [first, ..] = &job_processes()?[..] {
            ensure!(start.elapsed() < limit, "a process is left: {first}");
            thread::sleep(Duration::from_millis(10));
        }
        for directory in [self.path("tmp"), "/dev/shm".into()] {
            if let Some(file) = fs::read_dir(directory)?.next() {
                bail!("a file is left: {}", file?.path().display());
            }
        }
        Ok(())
    }
}

/// The status lines of live ranks, launchers and their helpers. All hosts share one `/proc`.
fn job_processes() -> Result<Vec<String>> {
    let lines = fs::read_dir("/proc")?
        .filter_map(|entry| fs::read_to_string(entry.ok()?.path().join("stat")).ok());
    let is_ours = |line: &String| {
        ["(job)", "(mpiexec)", "(tenon-keeper)", "(ssh)"]
            .iter()
            .any(|name| line.contains(name))
    };
    Ok(lines
        .filter(|line| is_ours(line) && !line.contains(") Z "))
        .collect())
}
