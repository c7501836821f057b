//! Running a job on several hosts.
//!
//! The launcher runs a proxy on each other host through ssh, and talks to it over ssh's stdin and
//! stdout. No port is opened, and nothing of the job shows in a command line.

mod hosts;
mod proxy;
mod ssh;
mod tunnel;

use std::ffi::OsString;
use std::time::Duration;

pub use self::hosts::{Hosts, HostsError};
pub use self::proxy::serve_as_proxy;
use self::ssh::Remote;
use super::Job;
use super::local::Local;
use crate::Failure;

/// Hosts, and how to reach them.
#[derive(Clone, Debug)]
pub struct Cluster {
    /// Where ranks go.
    pub hosts: Hosts,
    /// The ssh program and its first arguments. It is given OpenSSH's options.
    pub ssh: Vec<OsString>,
    /// The program and arguments that call [`serve_as_proxy`] on every host.
    pub proxy: Vec<OsString>,
    /// A host that is silent for this long is cut off, and kills its ranks. It gets three times as
    /// long to answer at first.
    pub contact_timeout: Duration,
}

impl Job {
    /// Like [`run`](Self::run), but on `cluster`. Other hosts get this process's environment and
    /// working directory.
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
        let lay_out = |size| cluster.hosts.layout(size);
        job.run_with(lay_out, |name, plan, outputs, file_limit| {
            Ok(if hosts::is_this_host(name) {
                Box::new(Local::start(&plan, outputs, None, file_limit)?)
            } else {
                Box::new(Remote::start(cluster, name, plan, outputs)?)
            })
        })
    }
}
