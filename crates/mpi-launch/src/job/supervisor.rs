//! The launcher's event loop: it serves PMI, and decides when and why the job ends.

use std::collections::HashSet;
use std::io;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::time::{Duration, Instant};

use super::host::{Event, Group, Order};
use super::image::Step;
use super::signals::{self, Meaning, Signals};
use super::{Job, Layout, Process};
use crate::wait::{earliest, input, is_ready, wait};
use crate::{Cause, Failure, Server};

/// How long ranks have to act on a signal that ends the job.
const GRACE: Duration = Duration::from_secs(3);
/// How long processes that nobody waits for have to finish their output.
const LINGER: Duration = Duration::from_secs(1);
/// How long ranks that were told of a death have to return an error and act on it.
const MOURNING: Duration = Duration::from_millis(500);
/// How long the news of a death may lag behind the failures that it causes.
const SETTLE: Duration = Duration::from_millis(200);
/// How long ranks have to say what they wait for.
const INQUIRY: Duration = Duration::from_secs(1);

pub(super) struct Supervisor<'a> {
    job: &'a Job,
    layout: &'a Layout,
    hosts: Group,
    server: Server,
    /// The ranks that have started, and their process IDs.
    started: Vec<(u32, u32)>,
    /// The ranks that have yet to exit or abort.
    running: HashSet<u32>,
    /// Ranks that abort wait to be killed.
    any_aborted: bool,
    /// The first failure, and when it was seen.
    verdict: Option<(Failure, Instant)>,
    /// The deaths that the job has survived, and that have yet to be printed.
    obituaries: Vec<String>,
    /// When to kill whatever is left.
    end: Option<Instant>,
    has_ended: bool,
    timeout: Option<Instant>,
    /// When to stop waiting for answers to an inquiry.
    inquiry: Option<Instant>,
    /// When to suspend this process even if some host has not been told.
    suspension: Option<Instant>,
}

impl<'a> Supervisor<'a> {
    pub(super) fn new(job: &'a Job, layout: &'a Layout, hosts: Group) -> Self {
        let mut server = Server::new(job.programs.iter().map(|program| program.ranks));
        server.set_hosts(&layout.host_of_rank);
        server.set_survival(job.survives);
        Self {
            job,
            layout,
            hosts,
            server,
            started: Vec::new(),
            running: (0..layout.host_of_rank.len() as u32).collect(),
            any_aborted: false,
            verdict: None,
            obituaries: Vec::new(),
            end: None,
            has_ended: false,
            timeout: job
                .timeout
                .and_then(|limit| Instant::now().checked_add(limit)),
            inquiry: None,
            suspension: None,
        }
    }

    /// Returns once every process of the job is gone. Hang reports, and deaths that it survives, go to `print`.
    pub(super) fn run(
        mut self,
        signals: &Signals,
        mut print: impl FnMut(String),
    ) -> Result<(), Failure> {
        while !self.hosts.is_gone() {
            let events = self.sleep(signals)?;
            // Causes before their effects: a signal kills ranks.
            if !self.handle_signals(signals) {
                break;
            }
            for event in events {
                self.handle(event);
            }
            self.obituaries.drain(..).for_each(&mut print);
            self.handle_time(&mut print);
            self.send_replies();
            self.suspend_if_due();
            if !self.has_ended && self.end.is_some_and(|end| end <= Instant::now()) {
                (self.has_ended, self.end, self.timeout, self.inquiry) = (true, None, None, None);
                self.hosts.order(&Order::End);
            }
        }
        self.verdict.map_or(Ok(()), |(failure, _)| Err(failure))
    }

    fn sleep(&mut self, signals: &Signals) -> io::Result<Vec<Event>> {
        let mut fds = vec![input(signals)];
        let (theirs, spans) = self.hosts.watch(&mut fds);
        let deadlines = [
            theirs,
            self.end,
            self.timeout,
            self.inquiry,
            self.suspension,
        ];
        wait(&mut fds, earliest(deadlines))?;
        let ready: Vec<bool> = fds.iter().map(is_ready).collect();
        Ok(self.hosts.pump(&ready, spans))
    }

    /// Returns false to stop waiting for hosts that have been told to end.
    fn handle_signals(&mut self, signals: &Signals) -> bool {
        while let Some(received) = signals.take() {
            let meaning = received.meaning();
            for host in self.hosts.members() {
                if meaning != Meaning::Inquire
                    && !(received.from_terminal && host.shares_terminal())
                {
                    host.order(&Order::Signal(received.signal));
                }
            }
            match meaning {
                Meaning::End => {
                    self.fail(Failure::Interrupted(received.signal), GRACE);
                    if self.has_ended {
                        return false;
                    }
                }
                Meaning::Inquire => self.inquire(),
                Meaning::Suspend => self.suspension = Some(Instant::now() + GRACE),
                Meaning::PassOn if received.signal == libc::SIGCONT => self.suspension = None,
                Meaning::PassOn => {}
            }
        }
        true
    }

    fn handle_time(&mut self, print: &mut impl FnMut(String)) {
        let now = Instant::now();
        if self.timeout.take_if(|timeout| *timeout <= now).is_some() && !self.running.is_empty() {
            self.fail(
                Failure::Timeout(self.job.timeout.unwrap_or_default()),
                INQUIRY,
            );
            self.inquire();
        }
        if self
            .inquiry
            .take_if(|end| *end <= Instant::now() || self.server.all_have_answered())
            .is_some()
        {
            self.server
                .explain(|rank| self.layout.host_name(rank))
                .into_iter()
                .for_each(print);
            if matches!(self.verdict, Some((Failure::Timeout(_), _))) {
                self.end_within(Duration::ZERO);
            }
        } else if matches!(self.verdict, Some((Failure::Timeout(_), _))) {
            self.end = self.end.max(self.inquiry);
        }
    }

    /// A host that has not been told would take our silence for a partition.
    fn suspend_if_due(&mut self) {
        let mut all_told = || self.hosts.members().all(|host| host.has_sent_orders());
        if self
            .suspension
            .take_if(|latest| all_told() || *latest <= Instant::now())
            .is_some()
        {
            signals::suspend();
            // In an orphaned process group the stop is discarded, and no SIGCONT comes.
            self.hosts.order(&Order::Signal(libc::SIGCONT));
        }
    }

    fn inquire(&mut self) {
        if self.inquiry.is_none() && !self.has_ended {
            self.server.inquire();
            self.inquiry = Some(Instant::now() + INQUIRY);
        }
    }

    fn handle(&mut self, event: Event) {
        let layout = self.layout;
        let beside =
            |rank: u32, failure| layout.on_host(layout.host_of_rank[rank as usize], failure);
        match event {
            Event::Lost(host, why) => {
                let ranks: Vec<_> = self
                    .layout
                    .ranks_on(host)
                    .filter(|rank| self.running.contains(rank))
                    .collect();
                let lost = Failure::Lost {
                    ranks: ranks.clone(),
                    why,
                };
                match self.can_survive(&ranks) {
                    true => self.bury(&ranks, &layout.on_host(host, lost)),
                    // Even with no rank left, output may be missing.
                    false => self.mourn(&ranks, layout.on_host(host, lost)),
                }
            }
            _ if self.has_ended => {}
            Event::Started(rank, id) => self.handle_start(rank, id),
            Event::Said(rank, bytes) => match self.server.handle_input(rank, &bytes) {
                Ok(()) => {}
                // The rank stays until it is killed, so any death in the meantime is not its doing.
                Err(failure) if matches!(failure.cause(), Some(Cause::Abort { .. })) => {
                    self.running.remove(&rank);
                    self.any_aborted = true;
                    self.fail(beside(rank, failure), SETTLE);
                }
                Err(failure) => self.fail(self.layout.locate(failure), Duration::ZERO),
            },
            Event::Deaf(rank) => {
                let cause = Cause::Protocol("it does not read its replies".into());
                self.fail(beside(rank, cause.of(rank)), Duration::ZERO);
            }
            Event::NotStarted(rank, step, errno) => {
                self.fail(
                    beside(rank, self.not_started(rank, step, errno)),
                    Duration::ZERO,
                );
            }
            Event::Exited(rank, status) => self.handle_exit(rank, ExitStatus::from_raw(status)),
            #[cfg(feature = "ssh")]
            Event::Asks(key) => {
                let reply = format!("cmd={}\n", self.server.get(&key));
                self.hosts.order(&Order::Answer(key, reply));
            }
            #[cfg(feature = "ssh")]
            Event::Unreached(_) => unreachable!("the launcher's tree calls them"),
            Event::Gone => unreachable!("the group keeps it"),
        }
        if self.running.is_empty() {
            self.end_within(if self.any_aborted {
                Duration::ZERO
            } else {
                LINGER
            });
        }
    }

    fn handle_start(&mut self, rank: u32, id: u32) {
        self.started.push((rank, id));
        if self.started.len() == self.layout.host_of_rank.len() {
            self.started.sort_unstable();
            let process = |(&(rank, id), program): (_, usize)| Process {
                host: self.layout.host_name(rank),
                program: self.job.programs[program].path.as_ref(),
                id,
            };
            let ranks = self.started.iter().zip(self.job.program_of_each_rank());
            (self.job.on_start)(&Vec::from_iter(ranks.map(process)));
        }
    }

    fn handle_exit(&mut self, rank: u32, status: ExitStatus) {
        if !self.running.remove(&rank) {
            return;
        }
        let (has_finalized, can_survive) =
            (self.server.has_finalized(rank), self.can_survive(&[rank]));
        let Err(failure) = self.server.handle_exit(rank, status) else {
            return;
        };
        let failure = self.layout.locate(failure);
        if can_survive {
            return self.bury(&[rank], &failure);
        }
        // Nobody waits for a finalized rank, and the others may be printing their results.
        if has_finalized && !status.success() {
            return self.fail(failure, LINGER);
        }
        // A rank that saw this one's connections close may have failed, and been heard, first.
        let is_effect = |(first, when): &mut (Failure, Instant)| match first.cause() {
            Some(Cause::Abort { .. }) => true,
            Some(Cause::Status(_) | Cause::NotFinalized) => {
                status.signal() == Some(libc::SIGKILL) && when.elapsed() < SETTLE
            }
            _ => false,
        };
        if self.verdict.take_if(is_effect).is_some() {
            self.end = None;
        }
        self.mourn(&[rank], failure);
    }

    fn can_survive(&self, dead: &[u32]) -> bool {
        self.verdict.is_none() && self.server.can_survive(dead)
    }

    fn bury(&mut self, dead: &[u32], failure: &Failure) {
        for &rank in dead {
            self.running.remove(&rank);
            self.server.bury(rank, &failure.to_string());
        }
        (self.obituaries).push(format!("mpiexec: {failure}; the other ranks go on\n"));
    }

    /// Fails the job, once the ranks that listen have been told who is dead.
    fn mourn(&mut self, dead: &[u32], failure: Failure) {
        let mut is_heard = false;
        for &rank in dead {
            self.running.remove(&rank);
            is_heard |= self.server.announce_death(
                rank,
                &self
                    .verdict
                    .as_ref()
                    .map_or(&failure, |(first, _)| first)
                    .to_string(),
            );
        }
        self.fail(failure, if is_heard { MOURNING } else { Duration::ZERO });
    }

    /// Only the first failure counts, and it decides how long the rest of the job has.
    fn fail(&mut self, failure: Failure, time_left: Duration) {
        if self.verdict.is_none() {
            self.verdict = Some((failure, Instant::now()));
            self.timeout = None;
            self.end_within(time_left);
        }
    }

    fn end_within(&mut self, time: Duration) {
        if !self.has_ended {
            self.end = earliest([self.end, Some(Instant::now() + time)]);
        }
    }

    fn send_replies(&mut self) {
        let mut replies = std::iter::from_fn(|| self.server.poll_reply()).peekable();
        while let Some((rank, mut lines)) = replies.next() {
            while let Some((_, line)) = replies.next_if(|&(next, _)| next == rank) {
                lines += &line;
            }
            self.hosts.order(&Order::Tell(rank, lines));
        }
    }

    fn not_started(&self, rank: u32, step: Step, errno: i32) -> Failure {
        let program = self.job.program_of_each_rank().nth(rank as usize);
        let program = &self.job.programs[program.expect("hosts report only the job's ranks")];
        let error = io::Error::from_raw_os_error(errno);
        match step {
            Step::Prepare => {
                io::Error::new(error.kind(), format!("starting rank {rank}: {error}")).into()
            }
            Step::EnterDirectory => {
                Failure::Directory(program.directory.clone().unwrap_or_default().into(), error)
            }
            Step::Execute => Failure::Program(program.path.clone().into(), error),
        }
    }
}
