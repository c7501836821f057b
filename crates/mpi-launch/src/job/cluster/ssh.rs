//! The launcher's end of a connection to another host.

use std::io::{self, Write};
use std::os::fd::OwnedFd;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::process::CommandExt;
use std::process::{Child, ChildStderr, Command, Stdio};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags};
use rustix::io::Errno;
use rustix::process::{Signal, set_parent_process_death_signal, setsid};

use super::Cluster;
use super::proxy::Request;
use super::tunnel::{STDIN, Tunnel};
use crate::job::host::{Event, Host, Order, Outputs, Plan};
use crate::job::invalid;
use crate::wait::{input, is_ready, wait};

/// Variables that describe this host or this login, and would mislead on another.
const NOT_FORWARDED: [&str; 5] = [
    "HOSTNAME",
    "SSH_AUTH_SOCK",
    "SSH_CLIENT",
    "SSH_CONNECTION",
    "SSH_TTY",
];

pub(super) struct Remote {
    ssh: Child,
    tunnel: Tunnel,
    /// Held until the event loop runs, since the proxy expects heartbeats from then on.
    start: Option<Request>,
    /// ssh's stderr until it closes, and the end of what came from it.
    stderr: Option<ChildStderr>,
    complaints: Vec<u8>,
    /// The last event, held until the host's output has been handed over.
    last: Option<Event>,
}

impl Remote {
    pub(super) fn start(
        cluster: &Cluster,
        host: &str,
        mut plan: Plan,
        outputs: &mut Outputs<'_>,
    ) -> io::Result<Self> {
        let mut ssh = spawn_ssh(cluster, host)?;
        let ((from, to), stderr) = (
            ssh.stdout
                .take()
                .zip(ssh.stdin.take())
                .expect("both are piped"),
            ssh.stderr.take(),
        );
        let tunnel = Tunnel::new(from.into(), to.into(), cluster.contact_timeout)?;
        let mut this = Self {
            ssh,
            tunnel,
            start: None,
            stderr,
            complaints: Vec::new(),
            last: None,
        };
        this.stderr
            .iter()
            .try_for_each(|stderr| rustix::io::ioctl_fionbio(stderr, true))?;

        let mut outputs_per_rank = 0;
        for &(rank, _) in &plan.ranks {
            for (fd, pipe) in (1..).zip(outputs(rank)?) {
                this.tunnel.add_sink((rank, fd), pipe)?;
                outputs_per_rank = fd;
            }
        }
        if plan.ranks[0].0 == 0 {
            this.tunnel.add_source(STDIN, pipe_from_stdin()?);
        }
        for program in &mut plan.programs {
            let inherited = std::env::vars_os()
                .filter(|(name, _)| !NOT_FORWARDED.iter().any(|local| name == local));
            program.env = inherited.chain(std::mem::take(&mut program.env)).collect();
        }
        this.start = Some(Request::Start {
            plan,
            outputs_per_rank,
            timeout: cluster.contact_timeout,
        });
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
        match self.tunnel.is_greeted {
            true => format!("the ssh connection closed{last}"),
            false => format!(
                "ssh must log in without a prompt, and find this same mpiexec at the same path{last}"
            ),
        }
    }

    fn finish(&mut self, last: Event) {
        self.tunnel.close();
        self.last.get_or_insert(last);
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

fn spawn_ssh(cluster: &Cluster, host: &str) -> io::Result<Child> {
    let (program, args) = cluster
        .ssh
        .split_first()
        .ok_or_else(|| invalid("the ssh command is empty".into()))?;
    // This is all that the far shell sees.
    let proxy = shlex::bytes::try_join(cluster.proxy.iter().map(|word| word.as_bytes()))
        .map_err(io::Error::other)?;
    let mut command = Command::new(program);
    command
        .args(args)
        .args(["-T", "-o", "BatchMode=yes", "--", host, "exec"])
        .arg(std::ffi::OsString::from_vec(proxy));
    command
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped());
    // With no terminal, ssh can neither prompt nor be killed by Ctrl-C.
    let detach = || Ok(setsid().and_then(|_| set_parent_process_death_signal(Some(Signal::KILL)))?);
    // SAFETY: the closure only makes system calls.
    unsafe { command.pre_exec(detach) };
    command
        .spawn()
        .map_err(|error| io::Error::new(error.kind(), format!("cannot run {program:?}: {error}")))
}

impl Host for Remote {
    fn watch<'a>(&'a self, fds: &mut Vec<PollFd<'a>>) -> Option<Instant> {
        let deadline = self.tunnel.watch(fds);
        fds.extend(self.stderr.as_ref().map(input));
        if self.last.is_some() && !self.tunnel.has_backlog() {
            Some(Instant::now())
        } else {
            deadline
        }
    }

    fn pump(&mut self, ready: &[bool], events: &mut Vec<Event>) {
        if let Some(start) = self.start.take() {
            self.tunnel.send(start);
        }
        if ready.last() == Some(&true) {
            self.read_complaints();
        }
        let mut received = Vec::new();
        let outcome = self.tunnel.pump(ready, &mut received);
        for event in received {
            match event {
                Event::Gone | Event::Lost(_) => self.finish(event),
                _ => events.push(event),
            }
        }
        if let (Err(error), None) = (outcome, &self.last) {
            self.last = Some(Event::Lost(self.explain(&error)));
        }
        // A failure does not wait for a slow reader.
        if !self.tunnel.has_backlog() || matches!(self.last, Some(Event::Lost(_))) {
            events.extend(self.last.take());
        }
    }

    fn order(&mut self, order: Order) {
        match order {
            // If its ranks have started after all, the end of the connection kills them.
            Order::End if !self.tunnel.is_greeted => self.finish(Event::Gone),
            _ => self.tunnel.send(Request::Order(order)),
        }
    }

    fn has_sent_orders(&self) -> bool {
        self.tunnel.is_flushed()
    }

    fn shares_terminal(&self) -> bool {
        false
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
