//! Starts an MPI job.
//!
//! `scan` turns a command line into our own `options`, by the table of `dialects`. `job` makes a job of
//! those, with the `policy` for placing ranks and their `hosts`.

mod dialects;
mod hosts;
mod job;
mod mpir;
mod options;
mod policy;
mod scan;

use std::ffi::OsString;
use std::fmt::Display;
use std::io::{self, Write};
use std::path::Path;
use std::process::ExitCode;

use clap::CommandFactory;
use clap::error::ErrorKind;
use mpi_launch::{Allocation, Failure, Job, SPAWN_FLAG, Spawn};

/// The only argument of the `mpiexec` that serves another host's.
const PROXY_FLAG: &str = "--proxy";

type Result<T, E = clap::Error> = std::result::Result<T, E>;

/// A fault of the command line.
fn refuse(problem: impl Display) -> clap::Error {
    options::Section::command().error(ErrorKind::InvalidValue, problem)
}

/// Prints a line. The job and its exit status must survive a closed stderr.
fn say(text: impl Display) {
    let _ = io::stderr().write_all(format!("mpiexec: {text}\n").as_bytes());
}

fn report_pid(channel: &Path) -> io::Result<()> {
    let line = format!("{}\n", std::process::id());
    match channel.to_str() {
        Some("-") => io::stdout().write_all(line.as_bytes()),
        Some("+") => io::stderr().write_all(line.as_bytes()),
        _ => std::fs::write(channel, line),
    }
}

fn run(args: &[OsString]) -> Result<(), Failure> {
    let line = scan::scan(args).unwrap_or_else(|error| error.exit());
    let launches = !line.job.do_not_launch;
    line.job.report_pid.as_deref().map_or(Ok(()), report_pid)?;
    let (job, cluster) = job::build(line).unwrap_or_else(|error| error.exit());
    let job = job.forward_signals(true);
    match cluster {
        _ if !launches => Ok(()),
        Some(cluster) => job.run_on(&cluster),
        None => job.run(),
    }
}

fn run_spawned(job: Job, hosts: Option<&str>) -> Result<(), Failure> {
    let job = job.forward_signals(true);
    let Some(hosts) = hosts else { return job.run() };
    let allocation = Allocation::from_env().ok().flatten();
    let (cluster, agent) = hosts::usual_cluster(
        hosts.parse().map_err(io::Error::other)?,
        allocation.as_ref(),
    )?;
    job.agent(agent).run_on(&cluster)
}

fn main() -> ExitCode {
    let args: Vec<_> = std::env::args_os().skip(1).collect();
    let outcome = if args == [PROXY_FLAG] {
        mpi_launch::serve_as_proxy().map_err(Into::into)
    } else if args == [SPAWN_FLAG] {
        Spawn::serve(run_spawned).map_err(Into::into)
    } else {
        run(&args)
    };
    outcome.map_or_else(
        |failure| {
            say(&failure);
            failure.exit_code().into()
        },
        |()| ExitCode::SUCCESS,
    )
}
