//! Memory straight from the kernel.

use std::io;
use std::ptr::{self, NonNull};

use rustix::mm::{self, Advice, MapFlags, ProtFlags};

use crate::span::Span;

/// Zeroed, private, page-aligned memory that takes no room until it is touched.
pub(crate) struct Mapping(NonNull<[u8]>);

// SAFETY: a mapping is plain memory that any thread may unmap, and this type never touches it.
unsafe impl Send for Mapping {}
// SAFETY: a shared reference gives out only raw pointers.
unsafe impl Sync for Mapping {}

impl Mapping {
    pub(crate) fn new(len: usize) -> io::Result<Self> {
        let rights = ProtFlags::READ | ProtFlags::WRITE;
        // SAFETY: the kernel picks an unused address.
        let start = unsafe { mm::mmap_anonymous(ptr::null_mut(), len, rights, MapFlags::PRIVATE) }?;
        let start = NonNull::new(start.cast()).ok_or(io::ErrorKind::AddrNotAvailable)?;
        Ok(Self(NonNull::slice_from_raw_parts(start, len)))
    }

    /// A mapping that is never backed by huge pages, and that a forked child finds zeroed.
    pub(crate) fn sparse_and_wiped_on_fork(len: usize) -> io::Result<Self> {
        let mapping = Self::new(len)?;
        let start = mapping.bytes().cast();
        // SAFETY: the mapping is ours, and neither advice changes what this process reads.
        unsafe {
            // Fails only on a kernel that has no transparent huge pages.
            let _ = mm::madvise(start, len, Advice::LinuxNoHugepage);
            mm::madvise(start, len, Advice::LinuxWipeOnFork)?;
        }
        Ok(mapping)
    }

    #[inline]
    pub(crate) fn bytes(&self) -> *mut [u8] {
        self.0.as_ptr()
    }

    pub(crate) fn span(&self) -> Span {
        let start = self.bytes().expose_provenance();
        Span {
            start,
            end: start + self.0.len(),
        }
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: the mapping is ours, and nothing borrows it any more.
        let _ = unsafe { mm::munmap(self.bytes().cast(), self.0.len()) };
    }
}
