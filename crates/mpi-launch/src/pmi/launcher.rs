//! The one connection that a launched process has to its launcher.

use std::io::{self, Write};
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;
use std::sync::OnceLock;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags};
use rustix::io::retry_on_intr;
use rustix::net::SendFlags;

use super::wire;
use crate::Cause;
use crate::failure::failing_status;
use crate::pmix::Connection;
use crate::wait::wait;

/// Never closed, so that the number in `PMI_FD` cannot come to mean something else, and so that
/// any thread can abort.
pub(super) static LAUNCHER: OnceLock<Launcher> = OnceLock::new();

#[derive(Debug)]
pub(super) struct Launcher {
    pub(super) socket: UnixStream,
    pub(super) rank: u32,
    pub(super) size: u32,
    /// Whether the launcher is a [`Job`](crate::Job).
    pub(super) is_ours: bool,
    /// The process that took the connection.
    pub(super) process: u32,
    /// The process that has yet to finalize, or 0. A forked child is not that process.
    pub(super) unfinalized: AtomicU32,
}

/// Slurm takes an exit with status 0 for success, and leaves the other ranks waiting. This runs
/// after the exit handlers and static destructors in which programs finalize, and its priority puts it
/// after the rest of its own library's.
#[used]
#[unsafe(link_section = ".fini_array.00200")]
static AT_EXIT: extern "C" fn() = {
    extern "C" fn check_finalized() {
        let is_unfinalized = |launcher: &Launcher| {
            !launcher.is_ours && launcher.unfinalized.load(Relaxed) == std::process::id()
        };
        let is_set = |name| std::env::var_os(name).is_some();
        if LAUNCHER.get().is_some_and(is_unfinalized) && is_set("PMI_JOBID")
            || Connection::get().is_some_and(Connection::is_unfinalized) && is_set("SLURM_STEP_ID")
        {
            // SAFETY: a null stream means all of them, which `exit` is about to flush anyway.
            unsafe { libc::fflush(std::ptr::null_mut()) };
            abort(1, &format!("it {}", Cause::NotFinalized));
        }
    }
    check_finalized
};

impl Launcher {
    pub(super) fn send(&self, request: &str) -> io::Result<()> {
        // Slurm takes each read for one request, so one sent right after `barrier_in`, which has no
        // prompt reply, could be lost. No event says that a socket's queue has emptied.
        while !self.is_ours && self.has_unread_request() {
            std::thread::sleep(Duration::from_micros(100));
        }
        let line = format!("cmd={request}\n");
        let mut rest = line.as_bytes();
        while !rest.is_empty() {
            // If the launcher is dead, a plain write would kill a C program with SIGPIPE.
            rest = &rest
                [retry_on_intr(|| rustix::net::send(&self.socket, rest, SendFlags::NOSIGNAL))?..];
        }
        Ok(())
    }

    pub(super) fn note_finalized(&self) {
        self.unfinalized.store(0, Relaxed);
    }

    fn has_unread_request(&self) -> bool {
        let mut queued: libc::c_int = 0;
        // SAFETY: this request writes one `int`, or nothing.
        unsafe { libc::ioctl(self.socket.as_raw_fd(), libc::TIOCOUTQ, &mut queued) };
        queued > 0
    }
}

/// Ends the whole job with exit status `code`, and has `reason` printed with this process's rank.
///
/// Any thread may call it at any time. It runs no destructor or exit handler, so flush buffered
/// output first. A `code` whose low byte is 0 becomes 1.
pub fn abort(code: i32, reason: &str) -> ! {
    abort_from(code, reason, &[])
}

/// As [`abort`], and a line for each of the `frames` of a backtrace follows the reason.
pub fn abort_from(code: i32, reason: &str, frames: &[String]) -> ! {
    let lines = [reason]
        .into_iter()
        .chain(frames.iter().map(String::as_str));
    let reason = &Vec::from_iter(lines).join(wire::FRAME_MARK);
    let status = i32::from(failing_status(code));
    let print = |text: String| _ = io::stderr().write_all(format!("{text}\n").as_bytes());
    let cause = Cause::Abort {
        code,
        reason: wire::show_frames(reason),
    };
    let tell = |rank| {
        print(format!(
            "{}: {}",
            crate::job::this_host_name(),
            cause.clone().of(rank)
        ))
    };
    if let Some(launcher) = LAUNCHER.get() {
        let request = if launcher.is_ours {
            format!("abort exitcode={code} message={}", wire::one_line(reason))
        } else {
            tell(launcher.rank);
            format!("abort exitcode={status}")
        };
        match launcher.send(&request) {
            // Waits to be killed. If this process left first, its peers or its launcher would take
            // that for a crash, and report it instead.
            Ok(()) => drop(wait(
                &mut [PollFd::new(&launcher.socket, PollFlags::RDHUP)],
                Some(Instant::now() + Duration::from_secs(5)),
            )),
            Err(_) if launcher.is_ours => tell(launcher.rank),
            Err(_) => {}
        }
    } else if let Some(server) = Connection::get() {
        tell(server.rank());
        server.abort(status);
    } else {
        print(cause.to_string());
    }
    // SAFETY: `_exit` has no preconditions.
    unsafe { libc::_exit(status) }
}
