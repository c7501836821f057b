//! Ownership of libibverbs's objects, and its ways of reporting errors.

use std::ffi::c_int;
use std::os::fd::BorrowedFd;
use std::ptr::NonNull;
use std::{fmt, io, mem, process};

use crate::counters::Tracked;
use crate::{Error, Result};

type Destroy<T> = unsafe extern "C" fn(*mut T) -> c_int;

/// A pointer to a verbs object, destroyed on drop if it is ours.
///
/// A struct lists its `Object` before the handles on the object's parents, which then outlive it.
pub(super) struct Object<T> {
    pointer: NonNull<T>,
    owner: Option<Owner<T>>,
}

struct Owner<T> {
    destroy: Destroy<T>,
    process: u32,
    live: Tracked,
}

// SAFETY: libibverbs allows any thread to use any object, at the same time.
unsafe impl<T> Send for Object<T> {}
// SAFETY: a shared reference gives out only the pointer, and libibverbs is thread-safe.
unsafe impl<T> Sync for Object<T> {}

impl<T> Object<T> {
    /// Takes what a creating call has just returned; null means that `errno` has the error.
    ///
    /// # Safety
    ///
    /// `pointer` must be null or a new object that `destroy` destroys, whose parents outlive it.
    pub(super) unsafe fn new(
        action: &'static str,
        pointer: *mut T,
        destroy: Destroy<T>,
        live: impl FnOnce() -> Tracked,
    ) -> Result<Self> {
        let pointer = NonNull::new(pointer).ok_or_else(|| last_error(action))?;
        Ok(Self {
            pointer,
            owner: Some(Owner {
                destroy,
                process: process::id(),
                live: live(),
            }),
        })
    }

    /// # Safety
    ///
    /// The object must outlive the result.
    pub(super) unsafe fn borrowed(pointer: NonNull<T>) -> Self {
        Self {
            pointer,
            owner: None,
        }
    }

    /// Valid for as long as `self`.
    #[inline]
    pub(super) fn as_ptr(&self) -> *mut T {
        self.pointer.as_ptr()
    }
}

impl<T> fmt::Debug for Object<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.pointer.fmt(f)
    }
}

impl<T> Drop for Object<T> {
    fn drop(&mut self) {
        let Some(Owner {
            destroy,
            process,
            live,
        }) = self.owner.take()
        else {
            return;
        };
        // A forked child shares the kernel's objects with its parent, and must leave them alone.
        // SAFETY: the object is ours, and nothing uses it after this.
        if process != process::id() || unsafe { destroy(self.as_ptr()) } != 0 {
            mem::forget(live);
        }
    }
}

pub(super) fn last_error(action: &'static str) -> Error {
    Error::Os {
        action,
        errno: io::Error::last_os_error().raw_os_error().unwrap_or(0),
    }
}

/// For calls that return their error number. Some drivers negate it.
#[inline]
pub(super) fn check(action: &'static str, status: c_int) -> Result<()> {
    match status {
        0 => Ok(()),
        errno => Err(Error::Os {
            action,
            errno: errno.abs(),
        }),
    }
}

/// For calls that read an event, and set `errno`. Returns whether there was one.
pub(super) fn fetched(action: &'static str, status: c_int) -> Result<bool> {
    match status {
        0 => Ok(true),
        _ if io::Error::last_os_error().kind() == io::ErrorKind::WouldBlock => Ok(false),
        _ => Err(last_error(action)),
    }
}

pub(super) fn set_nonblocking(fd: BorrowedFd<'_>) -> Result<()> {
    rustix::io::ioctl_fionbio(fd, true)
        .map_err(|errno| Error::os("stop a descriptor from blocking", errno))
}

/// One of the driver's fast-path functions.
pub(super) fn operation<F>(function: Option<F>) -> Result<F> {
    function.ok_or(Error::Invalid("the device's driver lacks an operation"))
}
