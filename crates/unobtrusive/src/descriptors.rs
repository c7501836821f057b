//! Keeping new descriptors off the numbers of the standard streams.
//!
//! Moving a descriptor after it is opened would be too late for a thread that prints at that
//! moment, and impossible inside a C library. So placeholders take the free numbers first. They are
//! `O_PATH` descriptors, on which reads, writes and polls fail as they do on closed ones.

use std::fs::OpenOptions;
use std::os::fd::{AsRawFd, IntoRawFd, RawFd};
use std::os::unix::fs::OpenOptionsExt;
use std::sync::{Mutex, MutexGuard, PoisonError};

const STREAMS: [RawFd; 3] = [0, 1, 2];

/// Runs `open`, during which no new descriptor of this process can become 0, 1 or 2.
///
/// Calls may nest, and overlap on several threads.
pub fn open<T>(open: impl FnOnce() -> T) -> T {
    let _reservation = (!streams_are_open()).then(Reservation::new);
    open()
}

/// A placeholder counts as closed, since the thread that put it there may remove it at any time.
fn streams_are_open() -> bool {
    let mut streams = STREAMS.map(|fd| libc::pollfd {
        fd,
        events: 0,
        revents: 0,
    });
    // SAFETY: the pointer and the count describe `streams`.
    let status = unsafe { libc::poll(streams.as_mut_ptr(), streams.len() as _, 0) };
    status >= 0 && streams.iter().all(|s| s.revents & libc::POLLNVAL == 0)
}

struct Placeholders {
    reservations: usize,
    /// By descriptor number.
    placed: [bool; STREAMS.len()],
}

fn placeholders() -> MutexGuard<'static, Placeholders> {
    static PLACEHOLDERS: Mutex<Placeholders> = Mutex::new(Placeholders {
        reservations: 0,
        placed: [false; STREAMS.len()],
    });
    PLACEHOLDERS.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The placeholders stay for as long as any of these lives.
struct Reservation;

impl Reservation {
    fn new() -> Self {
        let mut placeholders = placeholders();
        placeholders.reservations += 1;
        let mut options = OpenOptions::new();
        options.read(true).custom_flags(libc::O_PATH);
        // This fails only for want of descriptors or memory, which the caller is about to find out.
        while let Ok(root) = options.open("/")
            && STREAMS.contains(&root.as_raw_fd())
        {
            placeholders.placed[root.into_raw_fd() as usize] = true;
        }
        Self
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        let mut placeholders = placeholders();
        placeholders.reservations -= 1;
        if placeholders.reservations > 0 {
            return;
        }
        for (fd, placed) in STREAMS.into_iter().zip(&mut placeholders.placed) {
            // The program may have put a real stream there since, with `dup2`.
            if std::mem::take(placed) && is_placeholder(fd) {
                // SAFETY: it was opened above, and nothing else owns it.
                unsafe { libc::close(fd) };
            }
        }
    }
}

fn is_placeholder(fd: RawFd) -> bool {
    // SAFETY: the call only reads the descriptor's flags, and fails if it is closed.
    let flags = unsafe { libc::fcntl(fd, libc::F_GETFL) };
    flags >= 0 && flags & libc::O_PATH != 0
}
