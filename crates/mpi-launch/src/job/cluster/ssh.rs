//! The calling end of a connection to another host.

use std::cell::Cell;
use std::io::{self, Write};
use std::os::fd::OwnedFd;
use std::process::{Child, ChildStderr};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags};
use rustix::io::Errno;
use rustix::process::Signal;

use super::agent::{self, Agent};
use super::proxy::Request;
use super::tree::{Briefing, Caller};
use super::tunnel::{STDIN, Tunnel};
use crate::job::host::{Event, Order, Share};
use crate::job::relay::Outputs;
use crate::wait::{input, is_ready, wait};

/// Its methods are those of a [`Host`](crate::job::host::Host).
pub(super) struct Remote {
    caller: Caller,
    host: usize,
    agent: Agent,
    ssh: Child,
    tunnel: Tunnel,
    /// The start and the orders after it, held until the proxy has greeted. So a host that has not
    /// answered runs no rank, and somebody else may call it.
    held: Vec<Request>,
    /// What a rank is to read as stdin, held likewise.
    stdin: Option<OwnedFd>,
    /// ssh's stderr until it closes, and the end of what came from it.
    stderr: Option<ChildStderr>,
    complaints: Vec<u8>,
    /// Whether it is gone, but for output that has yet to be handed over.
    has_ended: bool,
    /// How many descriptors the last `watch` added.
    watched: Cell<usize>,
}

impl Remote {
    /// Calls the first of `hosts`, and has it call the others.
    pub(super) fn start(
        caller: Caller,
        briefing: &Briefing,
        hosts: Vec<Share>,
        outputs: &Outputs,
    ) -> io::Result<Self> {
        let (host, reads_stdin) = (hosts[0].host, briefing.plan.is_read_on(&hosts[0]));
        let mut ssh = agent::spawn(briefing, &hosts[0].name)?;
        let (from, to) = (ssh.stdout.take().zip(ssh.stdin.take())).expect("both are piped");
        let mut this = Self {
            caller,
            host,
            agent: briefing.agent,
            tunnel: Tunnel::new(from.into(), to.into(), briefing.timeout)?,
            held: vec![Request::Start(Box::new(briefing.clone()), hosts)],
            stdin: None,
            stderr: ssh.stderr.take(),
            ssh,
            complaints: Vec::new(),
            has_ended: false,
            watched: Cell::new(0),
        };
        if caller == Caller::Proxy {
            // Giving up costs only a call from the launcher.
            this.tunnel.timeouts_to_greet = 1;
        }
        (this.stderr.iter()).try_for_each(|stderr| rustix::io::ioctl_fionbio(stderr, true))?;
        for (stream, pipe) in (1..).zip(outputs.open(None)?) {
            this.tunnel.add_sink(stream, pipe)?;
        }
        if reads_stdin {
            this.stdin = Some(pipe_from_stdin()?);
        }
        Ok(this)
    }

    fn read_complaints(&mut self) {
        let mut bytes = [0; 4096];
        match self
            .stderr
            .as_ref()
            .map(|stderr| rustix::io::read(stderr, &mut bytes))
        {
            Some(Ok(length @ 1..)) => {
                self.complaints
                    .drain(..self.complaints.len().saturating_sub(bytes.len()));
                self.complaints.extend(&bytes[..length]);
            }
            Some(Err(Errno::AGAIN)) => {}
            _ => self.stderr = None,
        }
    }

    fn explain(&mut self, error: &io::Error) -> String {
        match error.kind() {
            io::ErrorKind::UnexpectedEof => {}
            io::ErrorKind::InvalidData => {
                return format!(
                    "{error}: does something that its login script starts print to stdout?"
                );
            }
            _ => return format!("{error}: the host is down or cut off"),
        }
        // ssh may close its stdout before it says why.
        let deadline = Instant::now() + Duration::from_millis(200);
        while let Some(stderr) = self.stderr.as_ref().filter(|_| Instant::now() < deadline) {
            let _ = wait(&mut [input(stderr)], Some(deadline));
            self.read_complaints();
        }
        let complaints = String::from_utf8_lossy(&self.complaints);
        let last = complaints
            .lines()
            .map(str::trim)
            .rfind(|line| !line.is_empty());
        let last = last
            .map(|line| format!(": {}", line.replace(char::is_control, " ")))
            .unwrap_or_default();
        let (agent, duty) = (self.agent.name(), self.agent.duty());
        match self.tunnel.is_greeted {
            true => format!("the {agent} connection closed{last}"),
            false => {
                format!("{agent} must {duty}, and find this same mpiexec at the same path{last}")
            }
        }
    }

    fn finish(&mut self) {
        self.tunnel.close();
        self.has_ended = true;
    }

    fn give_up(&mut self, error: &io::Error) -> Event {
        match (
            self.caller,
            std::mem::take(&mut self.held).into_iter().next(),
        ) {
            (Caller::Proxy, Some(Request::Start(_, hosts))) => Event::Unreached(hosts),
            _ => Event::Lost(self.host, self.explain(error)),
        }
    }
}

/// Others may read our stdin too, so a read can block even after a poll. A thread takes that risk,
/// until the returned end is closed.
fn pipe_from_stdin() -> io::Result<OwnedFd> {
    let (reader, mut writer) = io::pipe()?;
    let mut copy = move || -> io::Result<()> {
        let (stdin, mut bytes) = (rustix::stdio::stdin(), vec![0; 64 * 1024]);
        loop {
            let mut fds = [input(&stdin), PollFd::new(&writer, PollFlags::empty())];
            wait(&mut fds, None)?;
            if is_ready(&fds[1]) {
                return Ok(());
            }
            match rustix::io::read(stdin, &mut bytes) {
                Ok(0) => return Ok(()),
                Err(Errno::AGAIN) => {}
                length => writer.write_all(&bytes[..length?])?,
            }
        }
    };
    // The thread must take no signal. With SIGTTIN blocked, a background job's stdin just ends.
    unobtrusive::spawn("stdin", move || drop(copy()))?;
    Ok(reader.into())
}

impl Remote {
    pub(super) fn watch<'a>(&'a self, fds: &mut Vec<PollFd<'a>>) -> Option<Instant> {
        let (before, deadline) = (fds.len(), self.tunnel.watch(fds));
        fds.extend(self.stderr.as_ref().map(input));
        self.watched.set(fds.len() - before);
        if self.has_ended && !self.tunnel.has_backlog() {
            Some(Instant::now())
        } else {
            deadline
        }
    }

    pub(super) fn watched(&self) -> usize {
        self.watched.get()
    }

    pub(super) fn pump(&mut self, ready: &[bool], events: &mut Vec<Event>) {
        if ready.last() == Some(&true) {
            self.read_complaints();
        }
        let mut received = Vec::new();
        let outcome = self.tunnel.pump(ready, &mut received);
        for event in received {
            match event {
                Event::Gone => self.finish(),
                _ => events.push(event),
            }
        }
        match outcome {
            _ if self.has_ended => {
                events.extend((!self.tunnel.has_backlog()).then_some(Event::Gone))
            }
            // A failure does not wait for a slow reader.
            Err(error) => events.extend([self.give_up(&error), Event::Gone]),
            Ok(()) if self.tunnel.is_greeted => {
                self.held
                    .drain(..)
                    .for_each(|request| self.tunnel.send(request));
                (self.stdin.take().into_iter()).for_each(|fd| self.tunnel.add_source(STDIN, fd));
            }
            Ok(()) => {}
        }
    }

    pub(super) fn order(&mut self, order: &Order) {
        match order {
            _ if self.held.is_empty() => self.tunnel.send(Request::Order(order.clone())),
            Order::End => self.finish(),
            _ => self.held.push(Request::Order(order.clone())),
        }
    }

    pub(super) fn has_sent_orders(&self) -> bool {
        self.tunnel.is_flushed()
    }
}

impl Drop for Remote {
    fn drop(&mut self) {
        // It leads a process group, with any helper that it started.
        let _ = rustix::process::kill_process_group(
            rustix::process::Pid::from_child(&self.ssh),
            Signal::KILL,
        );
        let _ = self.ssh.wait();
    }
}
