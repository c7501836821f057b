//! Pages that carry a stamp, which is new whenever they are.

use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::{io, ptr};

pub(crate) const PRIVATE: i32 = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;

pub(crate) fn page() -> usize {
    // SAFETY: the call takes no pointer.
    unsafe { libc::sysconf(libc::_SC_PAGESIZE) as usize }
}

/// Fails the test if a system call returned -1.
#[track_caller]
pub(crate) fn ok<T: TryInto<isize> + Copy>(result: T) -> T {
    assert!(
        result.try_into().ok() != Some(-1),
        "{}",
        io::Error::last_os_error()
    );
    result
}

/// A run of pages. Tests change them only while they hold no reference to them.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Pages {
    pub(crate) start: usize,
    pub(crate) count: usize,
}

impl Pages {
    pub(crate) fn addr(self) -> *mut libc::c_void {
        ptr::with_exposed_provenance_mut(self.start)
    }

    pub(crate) fn len(self) -> usize {
        self.count * page()
    }

    pub(crate) fn part(self, pages: Range<usize>) -> Self {
        Self {
            start: self.start + pages.start * page(),
            count: pages.len(),
        }
    }

    /// Replaces the pages with a mapping of `fd`, or with anonymous ones.
    pub(crate) fn map(self, flags: i32, fd: i32) {
        let rights = libc::PROT_READ | libc::PROT_WRITE;
        // SAFETY: the range belongs to the test.
        ok(unsafe {
            libc::mmap(
                self.addr(),
                self.len(),
                rights,
                flags | libc::MAP_FIXED,
                fd,
                0,
            )
        } as isize);
    }

    pub(crate) fn stamp(self) {
        static NEXT: AtomicU64 = AtomicU64::new(1);
        for index in 0..self.count {
            let word = self.part(index..index + 1).addr().cast::<u64>();
            // SAFETY: the page belongs to the test, and is mapped.
            unsafe { word.write_volatile(NEXT.fetch_add(1, Relaxed)) };
        }
    }
}

/// Stamped pages in a stretch of address space that the kernel gives to nobody else, even while
/// they are unmapped.
pub(crate) struct Arena(pub(crate) Pages);

impl Arena {
    pub(crate) fn new(count: usize) -> Self {
        // Far below the kernel's own choices, which go down from the stack; and clear of the heap,
        // the program and a sanitizer's shadow.
        const BASE: u64 = 0x2000_0000_0000;
        static NEXT: AtomicU64 = AtomicU64::new(0);
        let pages = Pages {
            start: (BASE + ((NEXT.fetch_add(1, Relaxed) % 4096) << 30)) as usize,
            count,
        };
        pages.map(PRIVATE, -1);
        pages.stamp();
        Self(pages)
    }
}

impl std::ops::Deref for Arena {
    type Target = Pages;

    fn deref(&self) -> &Pages {
        &self.0
    }
}

impl Drop for Arena {
    fn drop(&mut self) {
        // SAFETY: the range belongs to the arena.
        unsafe { libc::munmap(self.addr(), self.len()) };
    }
}
