//! Running a job.
//!
//! ```text
//! launcher ── supervisor: serves PMI, and decides when and why the job ends
//!    │     └─ relays: one thread for stdout, one for stderr
//!    ├─ reaper: a process that starts the ranks, and kills all that is left at the end
//!    │     └─ ranks, and whatever they start
//!    └─ ssh ┄┄ proxy ── reaper ── ranks, for each other host
//! ```

mod binding;
#[cfg(feature = "ssh")]
mod cluster;
mod files;
mod handover;
mod host;
mod image;
mod layout;
mod lines;
mod local;
mod reaper;
mod relay;
mod signals;
mod supervisor;

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs::File;
use std::io::Write;
use std::path::PathBuf;
use std::time::Duration;
use std::{io, thread};

use rustix::process::Rlimit;

pub use self::binding::Binding;
#[cfg(feature = "ssh")]
pub use self::cluster::{Cluster, Hosts, HostsError, serve_as_proxy};
use self::host::{Host, Outputs, Plan};
use self::layout::Layout;
pub(crate) use self::layout::this_host_name;
use self::local::Local;
use self::relay::Relay;
use self::signals::Signals;
use self::supervisor::Supervisor;
use crate::Failure;

/// A program, and how many ranks run it.
#[derive(Clone, Debug)]
#[must_use]
#[cfg_attr(feature = "ssh", derive(serde::Serialize, serde::Deserialize))]
pub struct Program {
    // Paths are `OsString`s, which serialize even if they are not UTF-8.
    path: OsString,
    args: Vec<OsString>,
    env: BTreeMap<OsString, OsString>,
    directory: Option<OsString>,
    ranks: u32,
}

impl Program {
    /// One rank of `path`. A bare name is looked up in `PATH`, and then in the working directory.
    pub fn new(path: impl Into<PathBuf>) -> Self {
        Self {
            path: path.into().into(),
            args: Vec::new(),
            env: BTreeMap::new(),
            directory: None,
            ranks: 1,
        }
    }

    /// Sets the number of ranks.
    pub fn ranks(mut self, count: u32) -> Self {
        self.ranks = count;
        self
    }

    /// Adds arguments. No shell sees them.
    pub fn args(mut self, args: impl IntoIterator<Item: Into<OsString>>) -> Self {
        self.args.extend(args.into_iter().map(Into::into));
        self
    }

    /// Sets a variable on top of the inherited environment.
    pub fn env(mut self, name: impl Into<OsString>, value: impl Into<OsString>) -> Self {
        self.env.insert(name.into(), value.into());
        self
    }

    /// Sets the working directory, from which a relative program path is then resolved.
    pub fn current_dir(mut self, directory: impl Into<PathBuf>) -> Self {
        self.directory = Some(directory.into().into());
        self
    }
}

/// Ranks that start together and fail together.
///
/// Rank 0 inherits stdin. The ranks' output goes to this process's stdout and stderr in whole lines.
/// No process of the job outlives [`run`](Self::run), or this process if it is killed first.
#[derive(Clone, Debug)]
#[must_use]
pub struct Job {
    programs: Vec<Program>,
    binding: Binding,
    timeout: Option<Duration>,
    label_output: bool,
    forward_signals: bool,
}

impl Job {
    /// A job that runs `program`.
    pub fn new(program: Program) -> Self {
        Self::from_iter([program])
    }

    /// Sets where ranks may run. By default they are not bound.
    pub fn bind(mut self, binding: Binding) -> Self {
        self.binding = binding;
        self
    }

    /// Fails the job if it runs for longer than `limit`, and reports what each rank waits for.
    pub fn timeout(mut self, limit: Duration) -> Self {
        self.timeout = Some(limit);
        self
    }

    /// Starts each line of output with `[rank] `.
    pub fn label_output(mut self, enabled: bool) -> Self {
        self.label_output = enabled;
        self
    }

    /// Passes SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGUSR1, SIGUSR2, SIGTSTP and SIGCONT on to the ranks,
    /// and answers SIGURG with a report of what each rank waits for.
    ///
    /// It blocks them in the calling thread and installs no handler, so it suits a process with no
    /// other threads. Otherwise a fatal signal kills this process, and the job with it.
    pub fn forward_signals(mut self, enabled: bool) -> Self {
        self.forward_signals = enabled;
        self
    }

    /// Runs the job on this host until every rank has exited or one has failed.
    ///
    /// It raises this process's soft limit on open files if the job needs that.
    pub fn run(&self) -> Result<(), Failure> {
        self.run_with(Layout::this_host, |_, plan, outputs, file_limit| {
            Ok(Box::new(Local::start(&plan, outputs, None, file_limit)?))
        })
    }

    /// `lay_out` takes the number of ranks. `start` takes a host's name, its plan, the maker of its
    /// ranks' pipes, and the limit on open files for them to inherit.
    fn run_with(
        &self,
        lay_out: impl FnOnce(u32) -> Layout,
        start: impl Fn(&str, Plan, &mut Outputs<'_>, Rlimit) -> io::Result<Box<dyn Host>>,
    ) -> Result<(), Failure> {
        let size = self.size()?;
        let outcome = unobtrusive::open(|| {
            let file_limit = files::make_room(size, Relay::count())?;
            let layout = lay_out(size);
            let mut relays = Relay::for_stdout_and_stderr(size as usize, self.label_output);
            let mut outputs = |rank: u32| {
                let pipes = relays.iter_mut().map(|relay| relay.open(rank as usize));
                pipes.collect()
            };
            let hosts = (layout.host_names.iter().zip(self.plans(&layout)))
                .map(|(name, plan)| start(name, plan, &mut outputs, file_limit))
                .collect::<io::Result<_>>()?;
            self.supervise(&layout, hosts, relays)
        });
        outcome.map_err(|failure| match failure {
            Failure::Launcher(error) => files::explain(error, size).into(),
            other => other,
        })
    }

    /// Each host's part of the job.
    fn plans(&self, layout: &Layout) -> Vec<Plan> {
        let empty = |_| Plan {
            programs: self.programs.clone(),
            job_size: layout.host_of_rank.len() as u32,
            ranks: Vec::new(),
            binding: self.binding,
        };
        let mut plans: Vec<_> = layout.host_names.iter().map(empty).collect();
        let ranks = (0..).zip(self.program_of_each_rank());
        for (rank, &host) in ranks.zip(&layout.host_of_rank) {
            plans[host].ranks.push(rank);
        }
        plans
    }

    fn supervise(
        &self,
        layout: &Layout,
        hosts: Vec<Box<dyn Host>>,
        mut relays: Vec<Relay>,
    ) -> Result<(), Failure> {
        let stderr = relays.last_mut().expect("stderr has a relay");
        let reports = &File::from(stderr.open(layout.host_of_rank.len())?);
        let (job_over, end_job) = io::pipe()?;
        let job_over = &job_over;
        thread::scope(|scope| {
            let signals = Signals::intercept(self.forward_signals)?;
            let (mut threads, mut printers) = (Vec::new(), Vec::new());
            for relay in relays {
                threads
                    .push(thread::Builder::new().spawn_scoped(scope, move || relay.run(job_over))?);
            }
            let print = |report: String| {
                printers.push(scope.spawn(move || (&*reports).write_all(report.as_bytes())))
            };
            let outcome = Supervisor::new(self, layout, hosts).run(&signals, print);
            // The job is gone. If its output is stuck behind a reader, signals can now end us.
            drop(signals);
            printers
                .into_iter()
                .for_each(|printer| drop(printer.join()));
            drop(end_job);
            let relayed = threads
                .into_iter()
                .map(|thread| thread.join().expect("relays do not panic"));
            let mid_line: Vec<bool> = relayed
                .collect::<io::Result<_>>()
                .map_err(Failure::Output)?;
            if outcome.is_err() && mid_line.last() == Some(&true) {
                // The caller is about to tell of the failure on stderr.
                let _ = io::stderr().write_all(b"\n");
            }
            outcome
        })
    }

    fn size(&self) -> io::Result<u32> {
        let mut counts = self.programs.iter().map(|program| program.ranks);
        if self.programs.is_empty() || counts.clone().any(|count| count == 0) {
            return Err(invalid("each program needs at least one rank".into()));
        }
        counts
            .try_fold(0, u32::checked_add)
            .ok_or_else(|| invalid("too many ranks".into()))
    }

    fn program_of_each_rank(&self) -> impl Iterator<Item = usize> {
        let programs = self.programs.iter().enumerate();
        programs.flat_map(|(index, program)| std::iter::repeat_n(index, program.ranks as usize))
    }
}

/// A job of several programs, as in `mpiexec A : B`. Ranks are numbered in the programs' order.
impl FromIterator<Program> for Job {
    fn from_iter<I: IntoIterator<Item = Program>>(programs: I) -> Self {
        Self {
            programs: programs.into_iter().collect(),
            binding: Binding::None,
            timeout: None,
            label_output: false,
            forward_signals: false,
        }
    }
}

fn invalid(problem: String) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidInput, problem)
}
