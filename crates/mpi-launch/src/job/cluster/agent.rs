//! The programs that start a proxy on another host.

use std::ffi::OsString;
use std::io;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};

use rustix::process::{Signal, set_parent_process_death_signal, setsid};

use super::tree::Briefing;
use crate::job::invalid;

/// What kind of program [`Cluster::ssh`](crate::Cluster::ssh) is.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub enum Agent {
    /// OpenSSH, or a program that takes its options.
    #[default]
    Ssh,
    /// A program that takes a host and a shell command, and no options.
    Rsh,
    /// Slurm's `srun`, inside an allocation. Each host gets a step of its own.
    Srun,
}

/// The step has one task, which may use all that the job has on its host, beside any other step.
/// Without `--unbuffered`, Slurm would hold the proxy's bytes back until a line ends.
const SRUN_OPTIONS: &str = "--nodes=1 --ntasks=1 --ntasks-per-node=1 --whole --overlap --cpu-bind=none \
                            --mpi=none --unbuffered --quiet --input=all --export=ALL";

/// `srun` takes these for options. They describe the job's tasks, which the step's one task is not.
const SRUN_VARIABLES: [&str; 12] = [
    "SLURM_CPUS_PER_TASK",
    "SLURM_DISTRIBUTION",
    "SLURM_GPUS_PER_TASK",
    "SLURM_HOSTFILE",
    "SLURM_LABELIO",
    "SLURM_NTASKS_PER_CORE",
    "SLURM_NTASKS_PER_GPU",
    "SLURM_NTASKS_PER_SOCKET",
    "SLURM_STDERRMODE",
    "SLURM_STDOUTMODE",
    "SLURM_TRES_PER_TASK",
    "SRUN_CPUS_PER_TASK",
];

impl Agent {
    /// The usual name of its program.
    pub fn name(self) -> &'static str {
        match self {
            Self::Ssh => "ssh",
            Self::Rsh => "rsh",
            Self::Srun => "srun",
        }
    }

    /// What it must do for a proxy to start.
    pub(super) fn duty(self) -> &'static str {
        match self {
            Self::Ssh | Self::Rsh => "log in without a prompt",
            Self::Srun => "start a step on that host",
        }
    }
}

/// Starts the agent for `host`, with all three streams piped.
pub(super) fn spawn(briefing: &Briefing, host: &str) -> io::Result<Child> {
    let (program, args) =
        (briefing.ssh.split_first()).ok_or_else(|| invalid("the ssh command is empty".into()))?;
    // This is all that the far shell sees.
    let quoted = shlex::bytes::try_join(briefing.proxy.iter().map(|word| word.as_bytes()));
    let quoted = OsString::from_vec(quoted.map_err(io::Error::other)?);
    let mut command = Command::new(program);
    command
        .envs(briefing.path.iter().map(|path| ("PATH", path)))
        .args(args);
    match briefing.agent {
        Agent::Ssh => command
            .args(["-T", "-o", "BatchMode=yes", "--", host, "exec"])
            .arg(quoted),
        Agent::Rsh => command.args([host, "exec"]).arg(quoted),
        Agent::Srun => (SRUN_VARIABLES
            .iter()
            .fold(&mut command, Command::env_remove))
        .args(SRUN_OPTIONS.split_whitespace())
        .arg(format!("--nodelist={host}"))
        .args(&briefing.proxy),
    };
    command
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped());
    // With no terminal, it can neither prompt nor be killed by Ctrl-C.
    let detach = || Ok(setsid().and_then(|_| set_parent_process_death_signal(Some(Signal::KILL)))?);
    // SAFETY: the closure only makes system calls.
    unsafe { command.pre_exec(detach) };
    (command.spawn())
        .map_err(|error| io::Error::new(error.kind(), format!("cannot run {program:?}: {error}")))
}
