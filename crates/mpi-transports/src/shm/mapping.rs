//! A shared mapping of part of a file.

use std::fs::File;
use std::io;
use std::ptr::{self, NonNull};

use rustix::mm::{MapFlags, ProtFlags, mmap, munmap};
use rustix::param::page_size;

pub(super) struct Mapping {
    pages: NonNull<[u8]>,
    /// The bytes asked for, within `pages`.
    pub(super) bytes: NonNull<[u8]>,
}

// SAFETY: it only hands out raw pointers, and any thread may unmap.
unsafe impl Send for Mapping {}
// SAFETY: as above.
unsafe impl Sync for Mapping {}

impl Mapping {
    /// Maps `len` bytes from `offset`, neither of which need be aligned.
    pub(super) fn new(file: &File, offset: u64, len: usize) -> io::Result<Self> {
        let slack = offset as usize % page_size();
        let mapped = slack.saturating_add(len).max(1);
        let access = ProtFlags::READ | ProtFlags::WRITE;
        // SAFETY: the kernel picks a free address, so nothing is replaced.
        let start = unsafe {
            mmap(
                ptr::null_mut(),
                mapped,
                access,
                MapFlags::SHARED,
                file,
                offset - slack as u64,
            )
        }?;
        let slice = |from: usize, len| {
            let start =
                NonNull::new(start.cast::<u8>().wrapping_add(from)).expect("a mapped address");
            NonNull::slice_from_raw_parts(start, len)
        };
        Ok(Self {
            pages: slice(0, mapped),
            bytes: slice(slack, len),
        })
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: these pages are ours, and pointers into them may not outlive us.
        let _ = unsafe { munmap(self.pages.as_ptr().cast(), self.pages.len()) };
    }
}
