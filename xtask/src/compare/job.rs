//! Running jobs, each within a time limit.

use std::io::{BufRead, BufReader, ErrorKind, Write};
use std::net::{TcpListener, TcpStream};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};
use std::{fmt, fs, thread};

use anyhow::{Context, Result, anyhow, ensure};
use rustix::event::{PollFd, PollFlags, poll};
use rustix::process::{Pid, PidfdFlags, Signal, kill_process, pidfd_open};
use tempfile::NamedTempFile;

/// A job gave no answer within this time.
#[derive(Debug)]
pub(super) struct Hang(Duration);

impl fmt::Display for Hang {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "no answer in {:?}", self.0)
    }
}

impl std::error::Error for Hang {}

/// A running launcher. Dropping it ends its job.
pub(super) struct Launcher {
    child: Child,
    output: NamedTempFile,
    limit: Duration,
}

impl Launcher {
    fn start(command: &mut Command, limit: Duration) -> Result<Self> {
        let output = NamedTempFile::new()?;
        command.stdin(Stdio::null());
        command.stdout(output.as_file().try_clone()?);
        command.stderr(output.as_file().try_clone()?);
        let child = command.spawn();
        Ok(Self {
            child: child.with_context(|| format!("cannot start {command:?}"))?,
            output,
            limit,
        })
    }

    /// Runs a job to its end, and returns how long that took and what it printed.
    pub(super) fn run(command: &mut Command, limit: Duration) -> Result<(Duration, String)> {
        let start = Instant::now();
        let mut launcher = Self::start(command, limit)?;
        let status = launcher.wait(limit)?.ok_or(Hang(limit))?;
        let elapsed = start.elapsed();
        ensure!(status.success(), launcher.failure());
        Ok((elapsed, launcher.printed()))
    }

    fn wait(&mut self, limit: Duration) -> Result<Option<ExitStatus>> {
        if self.child.try_wait()?.is_none() {
            let exit = pidfd_open(Pid::from_child(&self.child), PidfdFlags::empty())?;
            let limit = limit.try_into()?;
            poll(&mut [PollFd::new(&exit, PollFlags::IN)], Some(&limit))?;
        }
        Ok(self.child.try_wait()?)
    }

    fn printed(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.output).unwrap_or_default()).into_owned()
    }

    /// The first words of a job that has failed.
    fn failure(&mut self) -> anyhow::Error {
        let status = self.wait(self.limit).ok().flatten();
        let printed = self.printed();
        let mut lines = printed.lines();
        match (
            lines.find(|line| line.contains(char::is_alphabetic)),
            status,
        ) {
            (Some(line), _) => anyhow!("{:.200}", line.trim()),
            (None, Some(status)) => anyhow!("ended with {status}"),
            (None, None) => Hang(self.limit).into(),
        }
    }
}

impl Drop for Launcher {
    fn drop(&mut self) {
        // Asked first, so that it ends its ranks.
        for signal in [Signal::TERM, Signal::KILL] {
            if let Ok(None) = self.child.try_wait() {
                _ = kill_process(Pid::from_child(&self.child), signal);
                _ = self.wait(Duration::from_secs(3));
            }
        }
    }
}

/// A job of the race's program, whose ranks sleep until they are given an order.
pub(super) struct Job {
    ranks: Vec<BufReader<TcpStream>>,
    launcher: Launcher,
}

impl Job {
    /// Starts `command`, and tells its ranks to call `host`, which is this one.
    pub(super) fn start(
        mut command: Command,
        host: &str,
        size: u32,
        limit: Duration,
    ) -> Result<Self> {
        let listener = TcpListener::bind((host, 0))
            .with_context(|| format!("cannot listen on {host}, which must be this host"))?;
        listener.set_nonblocking(true)?;
        let address = listener.local_addr()?;
        command.args(["-d", &format!("{}:{}", address.ip(), address.port())]);
        let mut launcher = Launcher::start(&mut command, limit)?;
        let patience = limit * size.div_ceil(8);
        let start = Instant::now();
        let mut ranks = Vec::new();
        while ranks.len() < size as usize {
            match listener.accept() {
                Ok((rank, _)) => {
                    rank.set_read_timeout(Some(limit))?;
                    ranks.push(BufReader::new(rank));
                }
                Err(error) if error.kind() == ErrorKind::WouldBlock => {
                    ensure!(launcher.child.try_wait()?.is_none(), launcher.failure());
                    ensure!(start.elapsed() < patience, Hang(patience));
                    thread::sleep(Duration::from_millis(2));
                }
                Err(error) => return Err(error.into()),
            }
        }
        Ok(Self { ranks, launcher })
    }

    /// Gives every rank the order, and returns the greatest of each number in their answers.
    pub(super) fn ask(&mut self, order: &str) -> Result<Vec<f64>> {
        let order = format!("{order}\n");
        for rank in &mut self.ranks {
            let sent = rank.get_mut().write_all(order.as_bytes());
            ensure!(sent.is_ok(), self.launcher.failure());
        }
        let mut greatest = Vec::<f64>::new();
        for rank in &mut self.ranks {
            let mut answer = String::new();
            if let Err(error) = rank.read_line(&mut answer) {
                ensure!(
                    error.kind() != ErrorKind::WouldBlock,
                    Hang(self.launcher.limit)
                );
            }
            ensure!(answer.ends_with('\n'), self.launcher.failure());
            for (index, number) in answer.split_whitespace().enumerate() {
                greatest.resize(greatest.len().max(index + 1), 0.0);
                greatest[index] = greatest[index].max(number.parse()?);
            }
        }
        Ok(greatest)
    }

    /// Lets the ranks finalize, so that they leave nothing behind.
    pub(super) fn finish(mut self) {
        self.ranks.clear();
        _ = self.launcher.wait(self.launcher.limit);
    }
}
