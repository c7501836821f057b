//! Running a job on several hosts.
//!
//! The launcher runs a proxy on a few other hosts through an agent such as ssh, and each of them on a few
//! more. They talk over its stdin and stdout. No port is opened, and nothing of the job shows in a command
//! line.

mod agent;
mod allocation;
mod host_file;
mod hosts;
mod proxy;
mod rank_file;
mod ssh;
mod tree;
mod tunnel;

use std::ffi::OsString;
use std::time::Duration;

pub use self::agent::Agent;
pub use self::allocation::{Allocation, AllocationError};
pub use self::hosts::{Hosts, HostsError};
pub use self::proxy::serve_as_proxy;
pub use self::rank_file::{RankFile, RankFileError};
use self::tree::{Briefing, Caller, Tree};
use super::Job;
use crate::Failure;

/// Variables that describe this host or this login, and would mislead on another.
const NOT_FORWARDED: [&str; 5] = [
    "HOSTNAME",
    "SSH_AUTH_SOCK",
    "SSH_CLIENT",
    "SSH_CONNECTION",
    "SSH_TTY",
];

/// Hosts, and how to reach them.
///
/// ```
/// # use mpi_launch::*;
/// let cluster = Cluster {
///     hosts: "localhost:2".parse()?, // This host needs no ssh.
///     ssh: vec!["ssh".into()],
///     proxy: vec!["/opt/my-launcher".into(), "--proxy".into()],
///     contact_timeout: std::time::Duration::from_secs(10),
/// };
/// Job::new(Program::new("true").ranks(2)).run_on(&cluster)?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug)]
pub struct Cluster {
    /// Where ranks go.
    pub hosts: Hosts,
    /// The ssh program and its first arguments. It is given OpenSSH's options, unless the job has
    /// another [agent](Job::agent).
    pub ssh: Vec<OsString>,
    /// The program and arguments that call [`serve_as_proxy`] on every host.
    pub proxy: Vec<OsString>,
    /// A host that is silent for this long is cut off, and kills its ranks. It gets three times as
    /// long to answer at first.
    pub contact_timeout: Duration,
}

impl Job {
    /// Says what kind of program reaches the other hosts of a cluster.
    pub fn agent(mut self, agent: Agent) -> Self {
        self.agent = agent;
        self
    }

    /// Like [`run`](Self::run), but on `cluster`. Other hosts get this process's environment and
    /// working directory. They are reached through a tree of the job's [fan-out](Self::fan_out), and
    /// from here where they cannot call each other.
    pub fn run_on(&self, cluster: &Cluster) -> Result<(), Failure> {
        // Resolved here, so that a failure names the directory that the host lacks.
        let (mut job, here) = (self.clone(), std::env::current_dir()?);
        for program in &mut job.programs {
            program.directory = Some(
                program
                    .directory
                    .take()
                    .map_or_else(|| here.clone(), |path| here.join(path))
                    .into(),
            );
        }
        job.output.anchor(&here);
        let mut plan = job.plan()?;
        for program in &mut plan.programs {
            let inherited = super::image::inherited_variables().filter(|(name, _)| {
                !NOT_FORWARDED.iter().any(|local| name == local) && !program.withheld.contains(name)
            });
            program.env = inherited.chain(std::mem::take(&mut program.env)).collect();
        }
        let lay_out = |size| cluster.hosts.layout(size);
        job.run_with(lay_out, hosts::is_this_host, |others, outputs, hosts| {
            let briefing = Briefing {
                plan,
                ssh: cluster.ssh.clone(),
                path: std::env::var_os("PATH"),
                proxy: cluster.proxy.clone(),
                timeout: cluster.contact_timeout,
                fan_out: job.fan_out.get(),
                streams: outputs.streams() as u8,
                agent: job.agent,
            };
            hosts.add(Tree::start(
                Caller::Launcher,
                briefing,
                others,
                outputs.clone(),
            )?);
            Ok(())
        })
    }
}
