//! The reaper: the process that is the ranks' parent.
//!
//! A launcher that gets SIGKILL cannot clean up, so a second process does. As a subreaper it
//! inherits every orphan of the job, even one that left its session. The kernel tells it when the
//! launcher dies. It is forked from a process that may have threads, so it never allocates or locks.

use std::io::{self, PipeReader, PipeWriter, Read, Write};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::os::unix::net::UnixStream;

use libc::{SIGCHLD, c_int};
use rustix::fs::{Mode, OFlags};
use rustix::io::{Errno, retry_on_intr};
use rustix::process::{self, Pid, Signal, WaitOptions};

use super::handover;
use super::image::{Image, RankSetup, Stdio, Step};
use super::signals::{self, FORWARDED, Set};

/// Tells the reaper to kill the job.
const END: Signal = Signal::ALARM;

/// What the reaper tells the launcher about a rank, which it knows by its position on this host.
pub(super) enum Report {
    /// With this process ID.
    Started(i32),
    /// With this raw wait status.
    Exited(i32),
    /// With this error number.
    NotStarted(Step, i32),
}

impl Report {
    /// Writes to a pipe that are this small are atomic.
    fn send(self, rank: u32, mut pipe: &PipeWriter) {
        let (kind, number) = match self {
            Self::Started(pid) => (-2, pid),
            Self::Exited(status) => (-1, status),
            Self::NotStarted(step, errno) => (step as i32, errno),
        };
        // A failure means that the launcher is dead, which `END` announces.
        let _ = pipe.write_all(
            [rank as i32, kind, number]
                .map(i32::to_ne_bytes)
                .as_flattened(),
        );
    }

    fn receive(mut pipe: &PipeReader) -> Option<(usize, Self)> {
        let mut words = [[0; 4]; 3];
        pipe.read_exact(words.as_flattened_mut()).ok()?;
        let [rank, kind, number] = words.map(i32::from_ne_bytes);
        let steps = [Step::Prepare, Step::EnterDirectory, Step::Execute];
        let report = match steps.into_iter().find(|&step| step as i32 == kind) {
            Some(step) => Self::NotStarted(step, number),
            None if kind == -2 => Self::Started(number),
            None => Self::Exited(number),
        };
        Some((rank as usize, report))
    }
}

/// The launcher's handle on the reaper. Dropping it kills the job and waits until all of it is gone.
pub(super) struct Reaper {
    pid: Pid,
    channel: UnixStream,
    reports: Option<PipeReader>,
}

impl Reaper {
    /// Starts the reaper, which starts each of `ranks` once [`start_rank`](Self::start_rank) gives
    /// it that rank's descriptors.
    pub(super) fn start(images: &mut [Image], ranks: &[RankSetup]) -> io::Result<Self> {
        let (reports, pipe) = io::pipe()?;
        let (channel, far_end) = UnixStream::pair()?;
        let mut pids = vec![None; ranks.len()];
        let launcher = process::getpid();
        // SAFETY: `run` neither allocates nor locks, and it has one thread. The new process never
        // uses or drops `channel`, which it closes so that it sees the launcher hang up.
        let pid = unobtrusive::with_signals_blocked(|| unsafe {
            fork(|| {
                libc::close(channel.as_raw_fd());
                run(launcher, images, ranks, &mut pids, &far_end, &pipe);
            })
        });
        Ok(Self {
            pid: pid?,
            channel,
            reports: Some(reports),
        })
    }

    /// Returns false if the reaper has given up. Its reports then say why.
    pub(super) fn start_rank(&self, stdio: &Stdio<BorrowedFd<'_>>) -> io::Result<bool> {
        handover::give(&self.channel, stdio)
    }

    /// Blocks for the next report. `None` means that the reaper has exited.
    pub(super) fn next_report(&self) -> Option<(usize, Report)> {
        Report::receive(self.reports.as_ref()?)
    }

    /// Has the reaper kill the job and then exit.
    pub(super) fn end(&self) {
        send(self.pid, END.as_raw());
    }

    /// Sends one of the `FORWARDED` signals to every rank.
    pub(super) fn forward(&self, signal: c_int) {
        send(self.pid, signal);
    }
}

impl AsFd for Reaper {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.reports
            .as_ref()
            .expect("only `drop` takes the pipe")
            .as_fd()
    }
}

impl Drop for Reaper {
    fn drop(&mut self) {
        // Closed first, so that the reaper cannot block on a full pipe.
        self.reports = None;
        // It may still be waiting for a rank's descriptors. This fails only if it has exited.
        let _ = self.channel.shutdown(std::net::Shutdown::Both);
        self.end();
        // An error means that SIGCHLD is ignored, and that the kernel has reaped the reaper.
        let _ = retry_on_intr(|| process::waitpid(Some(self.pid), WaitOptions::empty()));
    }
}

/// Runs `child` in a new process, which then exits.
///
/// # Safety
/// `child` must not allocate, lock or unwind.
unsafe fn fork(child: impl FnOnce()) -> io::Result<Pid> {
    // SAFETY: the caller vouches for all that the new process runs.
    match unsafe { libc::fork() } {
        -1 => Err(io::Error::last_os_error()),
        pid => Ok(Pid::from_raw(pid).unwrap_or_else(|| {
            child();
            // SAFETY: `_exit` has no preconditions.
            unsafe { libc::_exit(0) }
        })),
    }
}

/// Signals a child that has not been reaped, so that its number cannot be another's yet.
fn send(child: Pid, signal: c_int) -> bool {
    Signal::from_named_raw(signal)
        .is_some_and(|signal| process::kill_process(child, signal).is_ok())
}

/// Asks for `signal` when `parent` dies. Returns whether it is still alive.
fn follow(parent: Pid, signal: Signal) -> bool {
    process::set_parent_process_death_signal(Some(signal)).is_ok()
        && process::getppid() == Some(parent)
}

/// The reaper's life.
///
/// # Safety
/// The process must have one thread.
unsafe fn run(
    launcher: Pid,
    images: &mut [Image],
    ranks: &[RankSetup],
    pids: &mut [Option<Pid>],
    channel: &UnixStream,
    pipe: &PipeWriter,
) {
    let reaper = process::getpid();
    if !follow(launcher, END) {
        return;
    }
    // QEMU's emulation of a process refuses this. The ranks still end there, but not their orphans.
    let _ = process::set_child_subreaper(Some(reaper));
    // A name of its own keeps it out of `killall mpiexec`.
    let _ = rustix::thread::set_name(c"tenon-keeper");
    signals::reset(SIGCHLD);

    for (index, setup) in ranks.iter().enumerate() {
        let not_started = |step, error: io::Error| {
            Report::NotStarted(step, error.raw_os_error().unwrap_or(0)).send(index as u32, pipe);
        };
        let started = handover::take(channel)
            .map_err(Into::into)
            .and_then(|stdio| {
                let become_rank = || {
                    if follow(reaper, Signal::KILL) {
                        Report::Started(process::getpid().as_raw_pid()).send(index as u32, pipe);
                        // Rust programs ignore SIGPIPE, and the rank would inherit that.
                        signals::reset(libc::SIGPIPE);
                        Set::of([]).mask(libc::SIG_SETMASK);
                        // SAFETY: a forked process has one thread, and `fork` exits after this.
                        let (step, error) = unsafe { images[setup.program].exec(setup, &stdio) };
                        not_started(step, error);
                    }
                };
                // SAFETY: `become_rank` neither allocates nor locks.
                unsafe { fork(become_rank) }
            });
        match started {
            Ok(child) => pids[index] = Some(child),
            Err(error) => {
                not_started(Step::Prepare, error);
                return kill_descendants(pids);
            }
        }
    }
    // The ranks stay in the launcher's process group, where the terminal and job control reach
    // them. The reaper leaves it, to survive a SIGKILL to the group.
    let _ = process::setpgid(None, None);
    // SAFETY: the owners of the other descriptors are never used or dropped in this process.
    unsafe { close_all_but(pipe.as_raw_fd()) };

    let awaited = Set::of(FORWARDED.into_iter().chain([SIGCHLD, END.as_raw()]));
    loop {
        match awaited.wait() {
            SIGCHLD if reap(pids, pipe) == Err(Errno::CHILD) => return,
            SIGCHLD => {}
            signal if signal == END.as_raw() => return kill_descendants(pids),
            signal => pids
                .iter()
                .flatten()
                .for_each(|&rank| _ = send(rank, signal)),
        }
    }
}

/// Reaps the children that have exited, and reports those that are ranks.
fn reap(ranks: &mut [Option<Pid>], pipe: &PipeWriter) -> rustix::io::Result<()> {
    while let Some((child, status)) = process::wait(WaitOptions::NOHANG)? {
        if let Some(rank) = ranks.iter().position(|&pid| pid == Some(child)) {
            ranks[rank] = None;
            Report::Exited(status.as_raw()).send(rank as u32, pipe);
        }
    }
    Ok(())
}

/// Kills generation after generation: each death makes its orphans our children.
fn kill_descendants(ranks: &[Option<Pid>]) {
    let mut dying = ranks
        .iter()
        .flatten()
        .filter(|&&rank| send(rank, libc::SIGKILL))
        .count();
    loop {
        for _ in 0..dying {
            let _ = process::wait(WaitOptions::empty());
        }
        dying = kill_children().unwrap_or(0);
        if dying == 0 {
            return;
        }
    }
}

/// Kills this process's children, and counts them.
fn kill_children() -> rustix::io::Result<usize> {
    let list = rustix::fs::open(c"/proc/thread-self/children", OFlags::RDONLY, Mode::empty())?;
    let mut text = [0; 4096];
    let length = rustix::io::read(list, &mut text)?;
    // Each number ends in a space. Any that do not fit are found in the next round.
    let numbers = str::from_utf8(&text[..length])
        .unwrap_or_default()
        .split_inclusive(' ');
    let pids = numbers.filter_map(|number| Pid::from_raw(number.strip_suffix(' ')?.parse().ok()?));
    // Under another PID namespace's /proc the numbers would be strangers'.
    let still_there = process::WaitIdOptions::EXITED
        | process::WaitIdOptions::NOHANG
        | process::WaitIdOptions::NOWAIT;
    let children =
        pids.filter(|&pid| process::waitid(process::WaitId::Pid(pid), still_there).is_ok());
    Ok(children.filter(|&child| send(child, libc::SIGKILL)).count())
}

/// Lets go of the launcher's descriptors, so that those who wait for one to close are not held up.
///
/// # Safety
/// Nothing may use or close the other descriptors afterwards.
unsafe fn close_all_but(kept: c_int) {
    for (first, last) in [(0, kept - 1), (kept + 1, c_int::MAX)] {
        // SAFETY: the caller has given these up.
        if unsafe { libc::syscall(libc::SYS_close_range, first, last, 0) } == -1 {
            // Before Linux 5.9.
            let limit = process::getrlimit(process::Resource::Nofile).current;
            let limit = limit
                .and_then(|limit| c_int::try_from(limit).ok())
                .unwrap_or(last);
            // SAFETY: the caller has given these up.
            (first..=last.min(limit)).for_each(|fd| _ = unsafe { libc::close(fd) });
        }
    }
}
