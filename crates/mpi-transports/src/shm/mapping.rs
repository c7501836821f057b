//! A shared mapping of part of a file.

use std::fs::File;
use std::io;
use std::ptr::{self, NonNull};

use rustix::mm::{MapFlags, ProtFlags, mmap, mmap_anonymous, munmap};
use rustix::param::page_size;

pub(super) struct Mapping {
    pages: NonNull<[u8]>,
    /// The bytes asked for, within `pages`.
    pub(super) bytes: NonNull<[u8]>,
}

// SAFETY: it only hands out raw pointers, and any thread may unmap.
unsafe impl Send for Mapping {}
// SAFETY: a shared reference only copies those pointers.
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

    /// Maps whole pages at a multiple of the largest power of two in `len`, up to 1 GiB, so that a
    /// block in them is as aligned in every process. If address space is short, any address does.
    pub(super) fn aligned(file: &File, offset: u64, len: usize) -> io::Result<Self> {
        let align = 1 << len.checked_ilog2().unwrap_or(0).min(30);
        let (none, private) = (ProtFlags::empty(), MapFlags::PRIVATE);
        // SAFETY: the kernel picks a free address, so nothing is replaced.
        let Ok(room) = (unsafe { mmap_anonymous(ptr::null_mut(), len + align, none, private) })
        else {
            return Self::new(file, offset, len);
        };
        let before = room.addr().wrapping_neg() % align;
        let start = room.wrapping_byte_add(before);
        let pages = NonNull::new(ptr::slice_from_raw_parts_mut(start.cast(), len));
        let pages = pages.expect("a mapped address");
        let bytes = pages;
        let mapping = Self { pages, bytes };
        let access = ProtFlags::READ | ProtFlags::WRITE;
        let in_place = MapFlags::SHARED | MapFlags::FIXED;
        // SAFETY: all three ranges are in the room that was just made, which nothing uses.
        unsafe {
            let _ = munmap(room, before);
            let _ = munmap(start.wrapping_byte_add(len), align - before);
            mmap(start, len, access, in_place, file, offset)?;
        }
        Ok(mapping)
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: these pages are ours, and pointers into them may not outlive us.
        let _ = unsafe { munmap(self.pages.as_ptr().cast(), self.pages.len()) };
    }
}
