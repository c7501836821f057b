//! Running a job.
//!
//! ```text
//! launcher ── supervisor: serves PMI, and decides when and why the job ends
//!    │     └─ relays: one thread for stdout, one for stderr
//!    ├─ reaper: a process that starts the ranks, and kills all that is left at the end
//!    │     └─ ranks, and whatever they start
//!    └─ ssh ┄┄ proxy: answers the gets that it can, for each of a few other hosts
//!                ├─ relays, reaper and ranks, as above
//!                └─ ssh ┄┄ proxy, for each of a few more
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
mod output;
mod reaper;
mod relay;
mod signals;
mod spawn;
mod supervisor;

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs::File;
use std::io::Write;
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{io, thread};

use mpi_affinity::Placement;

pub use self::binding::Binding;
#[cfg(feature = "ssh")]
pub use self::cluster::{
    Agent, Allocation, AllocationError, Cluster, Hosts, HostsError, RankFile, RankFileError,
    serve_as_proxy,
};
use self::host::{Group, Plan, Share};
use self::layout::Layout;
pub(crate) use self::layout::this_host_name;
use self::local::Local;
pub use self::output::Output;
use self::output::Sink;
use self::relay::{Outputs, Relay};
use self::signals::Signals;
pub use self::spawn::{Children, SPAWN_FLAG, Spawn, SpawnFailure};
use self::supervisor::Supervisor;
use crate::Failure;

/// The most ranks of a job. The launcher keeps a few hundred bytes for each, so a mistyped count could take
/// all memory.
pub const MAX_RANKS: u32 = 1 << 22;

/// A program, and how many ranks run it.
///
/// ```
/// # use mpi_launch::*;
/// let check = Program::new("sh").args(["-c", r#"test "$COLOUR in $PWD" = "red in /""#]);
/// Job::new(check.env("COLOUR", "red").current_dir("/").ranks(2)).run()?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug)]
#[must_use]
#[cfg_attr(feature = "ssh", derive(serde::Serialize, serde::Deserialize))]
pub struct Program {
    // Paths are `OsString`s, which serialize even if they are not UTF-8.
    path: OsString,
    args: Vec<OsString>,
    env: BTreeMap<OsString, OsString>,
    withheld: Vec<OsString>,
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
            withheld: Vec::new(),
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

    /// Keeps these variables of this process from the ranks on other hosts.
    pub fn withhold(mut self, names: impl IntoIterator<Item: Into<OsString>>) -> Self {
        self.withheld.extend(names.into_iter().map(Into::into));
        self
    }

    /// Sets the working directory, from which a relative program path is then resolved.
    pub fn current_dir(mut self, directory: impl Into<PathBuf>) -> Self {
        self.directory = Some(directory.into().into());
        self
    }
}

/// A rank that has been started.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Process<'a> {
    /// Its host, as the job's list names it.
    pub host: &'a str,
    /// Its program, as that was given.
    pub program: &'a Path,
    /// Its process ID there.
    pub id: u32,
}

/// Ranks that start together and fail together.
///
/// Rank 0 inherits stdin. The ranks' output goes to this process's stdout and stderr in whole lines.
/// No process of the job outlives [`run`](Self::run), or this process if it is killed first.
#[derive(Clone, Debug)]
#[must_use]
pub struct Job {
    programs: Vec<Program>,
    placement: Placement,
    reports_bindings: bool,
    timeout: Option<Duration>,
    output: Output,
    reader: Option<u32>,
    on_start: fn(&[Process<'_>]),
    forward_signals: bool,
    survives: bool,
    fan_out: NonZeroUsize,
    #[cfg(feature = "ssh")]
    agent: Agent,
}

impl Job {
    /// A job that runs `program`.
    pub fn new(program: Program) -> Self {
        Self::from_iter([program])
    }

    /// Sets where ranks may run. By default each gets its own share of this process's cores, if there are enough.
    ///
    /// ```
    /// # use mpi_launch::*;
    /// Job::new(Program::new("true").ranks(2)).bind(Binding::Core).run()?;
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn bind(mut self, placement: impl Into<Placement>) -> Self {
        self.placement = placement.into();
        self
    }

    /// Prints each rank's host and CPUs to stderr.
    pub fn report_bindings(mut self, enabled: bool) -> Self {
        self.reports_bindings = enabled;
        self
    }

    /// Sets what becomes of the ranks' output.
    pub fn output(mut self, output: Output) -> Self {
        self.output = output;
        self
    }

    /// Gives stdin to another rank than 0, or to none.
    pub fn stdin(mut self, rank: Option<u32>) -> Self {
        self.reader = rank;
        self
    }

    /// Calls `announce` once every rank has a process, and before any passes its first barrier.
    pub fn on_start(mut self, announce: fn(&[Process<'_>])) -> Self {
        self.on_start = announce;
        self
    }

    /// Fails the job if it runs for longer than `limit`, and reports what each rank waits for.
    ///
    /// ```
    /// # use mpi_launch::*;
    /// let job = Job::new(Program::new("sleep").args(["1000"]));
    /// let failure = job.timeout(std::time::Duration::from_millis(10)).run().unwrap_err();
    /// assert!(matches!(failure, Failure::Timeout(_)));
    /// ```
    pub fn timeout(mut self, limit: Duration) -> Self {
        self.timeout = Some(limit);
        self
    }

    /// Starts each line of output with `[rank] `.
    ///
    /// ```
    /// # use mpi_launch::*;
    /// // Prints "[0] hello" and "[1] hello".
    /// Job::new(Program::new("echo").args(["hello"]).ranks(2)).label_output(true).run()?;
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn label_output(mut self, enabled: bool) -> Self {
        self.output.prefix = if enabled { "[%r] " } else { "" }.into();
        self
    }

    /// Lets the other ranks go on when one dies between its start-up and its finalize, or its host is lost.
    /// They are [told](crate::Notice::Death), and barriers no longer wait for it. The job still fails if a
    /// rank aborts, or if none is left.
    pub fn survive(mut self, enabled: bool) -> Self {
        self.survives = enabled;
        self
    }

    /// Sets how many other hosts each host of a cluster calls, which is 32 by default.
    pub fn fan_out(mut self, hosts: NonZeroUsize) -> Self {
        self.fan_out = hosts;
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
        // Refused before anything is made for each rank.
        files::needed(self.size()? as usize, self.output.streams())?;
        self.run_with(Layout::this_host, |_| true, |_, _, _| Ok(()))
    }

    /// `lay_out` takes the number of ranks, and `is_here` a host's name. `call` starts the others.
    fn run_with(
        &self,
        lay_out: impl FnOnce(u32) -> Layout,
        is_here: impl Fn(&str) -> bool,
        call: impl FnOnce(Vec<Share>, &Outputs, &mut Group) -> io::Result<()>,
    ) -> Result<(), Failure> {
        let size = self.size()?;
        if size > MAX_RANKS {
            return Err(invalid(format!("a job has at most {MAX_RANKS} ranks")).into());
        }
        if let Some(reader) = self.reader.filter(|&reader| reader >= size) {
            return Err(invalid(format!("stdin cannot go to rank {reader} of {size}")).into());
        }
        let outcome = unobtrusive::open(|| {
            let (layout, streams) = (lay_out(size), self.output.sinks()?);
            let (here, elsewhere): (Vec<_>, Vec<_>) = (self.shares(&layout).into_iter())
                .partition(|share| is_here(&layout.host_names[share.host]));
            let ranks_here = here.iter().map(|share| share.ranks.len()).sum();
            let file_limit = files::make_room(ranks_here, elsewhere.len(), streams.len())?;
            let plan = self.plan()?;
            let (outputs, relays) = Outputs::new(streams, &plan.output)?;
            let mut hosts = Group::default();
            call(elsewhere, &outputs, &mut hosts)?;
            for share in here {
                hosts.add(Local::start(&plan, &share, &outputs, None, file_limit)?);
            }
            self.supervise(&layout, hosts, outputs, relays)
        });
        outcome.map_err(|failure| match failure {
            Failure::Launcher(error) => files::explain(error, size).into(),
            other => other,
        })
    }

    fn plan(&self) -> io::Result<Plan> {
        Ok(Plan {
            programs: self.programs.clone(),
            job_size: self.size()?,
            placement: self.placement.clone(),
            reports_bindings: self.reports_bindings,
            output: self.output.clone(),
            reader: self.reader,
        })
    }

    fn shares(&self, layout: &Layout) -> Vec<Share> {
        let empty = |host: usize| Share {
            host,
            #[cfg(feature = "ssh")]
            name: layout.host_names[host].clone(),
            ranks: Vec::new(),
        };
        let mut shares: Vec<_> = (0..layout.host_names.len()).map(empty).collect();
        let ranks = (0..).zip(self.program_of_each_rank());
        for (rank, &host) in ranks.zip(&layout.host_of_rank) {
            shares[host].ranks.push(rank);
        }
        shares
    }

    fn supervise(
        &self,
        layout: &Layout,
        hosts: Group,
        outputs: Outputs,
        relays: Vec<Relay<Sink>>,
    ) -> Result<(), Failure> {
        let reports = &File::from(outputs.open_stderr()?);
        thread::scope(|scope| {
            let signals = Signals::intercept(self.forward_signals)?;
            let (mut threads, mut printers) = (Vec::new(), Vec::new());
            for relay in relays {
                threads.push(thread::Builder::new().spawn_scoped(scope, move || relay.run())?);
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
            drop(outputs);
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
///
/// ```
/// # use mpi_launch::*;
/// let is_rank = |rank| Program::new("sh").args(["-c", &format!("test $PMI_RANK = {rank}")]);
/// Job::from_iter([is_rank(0), is_rank(1)]).run()?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
impl FromIterator<Program> for Job {
    fn from_iter<I: IntoIterator<Item = Program>>(programs: I) -> Self {
        Self {
            programs: programs.into_iter().collect(),
            placement: Placement::default(),
            reports_bindings: false,
            timeout: None,
            output: Output::default(),
            reader: Some(0),
            on_start: |_| {},
            forward_signals: false,
            survives: false,
            fan_out: NonZeroUsize::new(32).expect("it is not zero"),
            #[cfg(feature = "ssh")]
            agent: Agent::default(),
        }
    }
}

fn invalid(problem: String) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidInput, problem)
}
