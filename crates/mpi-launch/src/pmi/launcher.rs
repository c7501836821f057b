//! The one connection that a launched process has to its launcher.

use std::io::{self, Write};
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;
use std::sync::OnceLock;
use std::time::{Duration, Instant};

use rustix::io::retry_on_intr;
use rustix::net::SendFlags;

use super::wire;
use crate::Cause;
use crate::failure::failing_status;
use crate::wait::{input, wait};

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
}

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
    let status = i32::from(failing_status(code));
    let print = |text: String| _ = io::stderr().write_all(format!("{text}\n").as_bytes());
    let cause = Cause::Abort {
        code,
        reason: reason.into(),
    };
    match LAUNCHER.get() {
        None => print(cause.to_string()),
        Some(launcher) if launcher.is_ours => {
            if launcher
                .send(&format!(
                    "abort exitcode={code} message={}",
                    wire::one_line(reason)
                ))
                .is_err()
            {
                print(cause.of(launcher.rank).to_string());
            }
        }
        Some(launcher) => {
            print(cause.of(launcher.rank).to_string());
            if launcher.send(&format!("abort exitcode={status}")).is_ok() {
                // Other launchers report a crash if they see the exit before the request.
                let _ = wait(
                    &mut [input(&launcher.socket)],
                    Some(Instant::now() + Duration::from_secs(1)),
                );
            }
        }
    }
    // SAFETY: `_exit` has no preconditions.
    unsafe { libc::_exit(status) }
}
