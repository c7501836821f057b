//! System V shared memory, which is the one kind that `ulimit -f` does not count as a file.

use std::os::unix::fs::MetadataExt;
use std::ptr::{self, NonNull};
use std::{fs, io};

use bytemuck::{Pod, Zeroable};
use rustix::io::Errno;
use rustix::mm::{Advice, madvise};
use rustix::param::page_size;

/// From `linux/shm.h`.
const SHM_NORESERVE: libc::c_int = 0o10000;

/// Names a segment to other processes.
#[derive(Clone, Copy, PartialEq, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Handle {
    id: i64,
    /// The IPC namespace in which `id` has its meaning.
    namespace: u64,
}

impl Handle {
    pub(super) const NONE: Self = Self {
        id: -1,
        namespace: 0,
    };
}

/// A segment, mapped. It vanishes when the last process lets go of it or dies.
pub(super) struct Attachment {
    pub(super) handle: Handle,
    pub(super) bytes: NonNull<[u8]>,
}

// SAFETY: it only hands out raw pointers, and any thread may detach.
unsafe impl Send for Attachment {}
// SAFETY: shared references change nothing in it.
unsafe impl Sync for Attachment {}

fn namespace() -> io::Result<u64> {
    Ok(fs::metadata("/proc/thread-self/ns/ipc")?.ino())
}

fn explain(len: usize, error: io::Error) -> io::Error {
    let cause = format!(
        "the limit on file sizes (`ulimit -f`) is below the {} KiB of this host's segment, and \
         System V memory cannot take its place: {error}",
        len.div_ceil(1024)
    );
    io::Error::new(error.kind(), cause)
}

impl Attachment {
    pub(super) fn create(len: usize) -> io::Result<Self> {
        let namespace = namespace()?;
        // SAFETY: the call takes no pointer.
        let id = unsafe { libc::shmget(libc::IPC_PRIVATE, len, 0o600 | SHM_NORESERVE) };
        if id < 0 {
            return Err(explain(len, io::Error::last_os_error()));
        }
        let handle = Handle {
            id: id.into(),
            namespace,
        };
        let attachment = Self::map(handle, len);
        // Linux lets others attach to a removed segment for as long as anyone is attached.
        // SAFETY: removal takes no buffer.
        unsafe { libc::shmctl(id, libc::IPC_RMID, ptr::null_mut()) };
        attachment
    }

    /// Attaches to a segment that was created with this `len`.
    pub(super) fn attach(handle: Handle, len: usize) -> io::Result<Self> {
        if handle.namespace != namespace()? {
            let cause = io::Error::other("the members are in different IPC namespaces");
            return Err(explain(len, cause));
        }
        Self::map(handle, len)
    }

    fn map(handle: Handle, len: usize) -> io::Result<Self> {
        // SAFETY: the kernel picks a free address, so nothing is replaced.
        let start = unsafe { libc::shmat(handle.id as libc::c_int, ptr::null(), 0) };
        let start = NonNull::new(start.cast()).filter(|start| start.addr().get() != usize::MAX);
        let start = start.ok_or_else(|| explain(len, io::Error::last_os_error()))?;
        let bytes = NonNull::slice_from_raw_parts(start, len);
        Ok(Self { handle, bytes })
    }

    /// Gives pages to a range, so that touching it cannot fail.
    pub(super) fn populate(&self, offset: usize, len: usize) -> io::Result<()> {
        let slack = offset % page_size();
        let start = self.bytes.as_ptr().wrapping_byte_add(offset - slack);
        // SAFETY: populating changes no byte.
        match unsafe { madvise(start.cast(), slack + len, Advice::LinuxPopulateWrite) } {
            // Before Linux 5.14 the pages come only when they are touched.
            Ok(()) | Err(Errno::INVAL) => Ok(()),
            Err(error) => Err(error.into()),
        }
    }
}

impl Drop for Attachment {
    fn drop(&mut self) {
        // SAFETY: we attached at this address, and pointers into the segment may not outlive us.
        unsafe { libc::shmdt(self.bytes.as_ptr().cast()) };
    }
}
