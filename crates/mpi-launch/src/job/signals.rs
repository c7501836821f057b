//! Receiving signals without a handler.

use std::fs::File;
use std::io::{self, Read};
use std::os::fd::{AsFd, BorrowedFd, FromRawFd};
use std::{mem, ptr};

use libc::{SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, c_int};

/// The signals that go on to the ranks.
pub(super) const FORWARDED: [c_int; 6] = [SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGUSR1, SIGUSR2];

/// A set of signals.
pub(super) struct Set(libc::sigset_t);

impl Set {
    pub(super) fn of(signals: impl IntoIterator<Item = c_int>) -> Self {
        // SAFETY: all zeros is the empty set.
        let mut set = unsafe { mem::zeroed() };
        for signal in signals {
            // SAFETY: `set` is initialized, and a number that is not a signal is refused.
            unsafe { libc::sigaddset(&mut set, signal) };
        }
        Self(set)
    }

    /// Changes this thread's mask as `how` says, and returns the old one.
    pub(super) fn mask(&self, how: c_int) -> Self {
        let mut old = Self::of([]);
        // SAFETY: both sets are initialized.
        unsafe { libc::pthread_sigmask(how, &self.0, &mut old.0) };
        old
    }

    /// Sleeps until one of these signals, which must be blocked, arrives.
    pub(super) fn wait(&self) -> c_int {
        // SAFETY: the set is initialized, and the details are optional.
        unsafe { libc::sigwaitinfo(&self.0, ptr::null_mut()) }
    }
}

/// Gives `signal` its default action.
pub(super) fn reset(signal: c_int) {
    // SAFETY: the default action runs none of our code.
    unsafe { libc::signal(signal, libc::SIG_DFL) };
}

fn is_ignored(signal: c_int) -> bool {
    // SAFETY: all zeros is a valid `sigaction`, and a null new action only queries.
    unsafe {
        let mut action: libc::sigaction = mem::zeroed();
        libc::sigaction(signal, ptr::null(), &mut action);
        action.sa_sigaction == libc::SIG_IGN
    }
}

/// A signal that was sent to the launcher.
pub(super) struct Received {
    pub(super) signal: c_int,
    /// The terminal sends its signals to the whole process group, the ranks included.
    pub(super) reached_ranks: bool,
}

impl Received {
    pub(super) fn ends_job(&self) -> bool {
        !matches!(self.signal, SIGUSR1 | SIGUSR2)
    }
}

/// Diverts signals from this thread to a descriptor, until dropped.
pub(super) struct Signals {
    queue: File,
    old_mask: Set,
}

impl Signals {
    /// Takes the `FORWARDED` signals if `enabled`. Ignored ones stay ignored, as `nohup` needs.
    pub(super) fn intercept(enabled: bool) -> io::Result<Self> {
        let set = Set::of(
            FORWARDED
                .into_iter()
                .filter(|&signal| enabled && !is_ignored(signal)),
        );
        // SAFETY: the set is initialized, and a descriptor that `signalfd` returns is ours.
        let queue = unsafe {
            match libc::signalfd(-1, &set.0, libc::SFD_CLOEXEC | libc::SFD_NONBLOCK) {
                -1 => return Err(io::Error::last_os_error()),
                fd => File::from_raw_fd(fd),
            }
        };
        Ok(Self {
            queue,
            old_mask: set.mask(libc::SIG_BLOCK),
        })
    }

    pub(super) fn take(&self) -> Option<Received> {
        let mut bytes = [0; size_of::<libc::signalfd_siginfo>()];
        (&self.queue).read_exact(&mut bytes).ok()?;
        // SAFETY: the structure holds only integers.
        let info: libc::signalfd_siginfo = unsafe { mem::transmute(bytes) };
        let signal = info.ssi_signo as c_int;
        let reached_ranks = info.ssi_code == libc::SI_KERNEL && matches!(signal, SIGINT | SIGQUIT);
        Some(Received {
            signal,
            reached_ranks,
        })
    }
}

impl AsFd for Signals {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.queue.as_fd()
    }
}

impl Drop for Signals {
    fn drop(&mut self) {
        // These were meant for the job, and must not kill us before its outcome is told.
        while self.take().is_some() {}
        self.old_mask.mask(libc::SIG_SETMASK);
    }
}
