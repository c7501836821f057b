//! A flag that can be waited for.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::{Mutex, OnceLock, PoisonError};

use rustix::event::{EventfdFlags, eventfd};

/// Its descriptor is made on first use, since a thousand devices would otherwise exhaust the
/// process's.
#[derive(Debug, Default)]
pub(super) struct Signal {
    count: Mutex<usize>,
    fd: OnceLock<OwnedFd>,
}

impl Signal {
    pub(super) fn raise(&self) {
        let mut count = self.count.lock().unwrap_or_else(PoisonError::into_inner);
        *count += 1;
        if let Some(fd) = self.fd.get() {
            // Fails only if the counter would overflow, and then it is readable already.
            let _ = rustix::io::write(fd, &1u64.to_ne_bytes());
        }
    }

    /// Returns how often it had been raised.
    pub(super) fn lower(&self) -> usize {
        let mut count = self.count.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(fd) = self.fd.get().filter(|_| *count > 0) {
            // Fails only if it is not readable, which is the aim.
            let _ = rustix::io::read(fd, &mut [0; 8]);
        }
        std::mem::take(&mut count)
    }
}

impl AsFd for Signal {
    fn as_fd(&self) -> BorrowedFd<'_> {
        let count = self.count.lock().unwrap_or_else(PoisonError::into_inner);
        let make = || {
            eventfd(
                (*count > 0).into(),
                EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK,
            )
            .expect("the process has a free descriptor")
        };
        self.fd.get_or_init(|| unobtrusive::open(make)).as_fd()
    }
}
