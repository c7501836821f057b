//! The ways in which an address comes to hold other pages.

use libc::{MREMAP_DONTUNMAP, MREMAP_FIXED, MREMAP_MAYMOVE};

use super::memory::{Arena, PRIVATE, Pages, ok};

#[derive(Clone, Copy, Debug)]
pub(crate) enum Change {
    Unmap,
    MapOver,
    Discard,
    FreeLazily,
    MoveAway,
    MoveAwayLeavingEmpty,
    MoveOver,
    /// The one that userfaultfd does not report.
    AttachOver,
}

impl Change {
    pub(crate) const ALL: [Self; 8] = [
        Self::Unmap,
        Self::MapOver,
        Self::Discard,
        Self::FreeLazily,
        Self::MoveAway,
        Self::MoveAwayLeavingEmpty,
        Self::MoveOver,
        Self::AttachOver,
    ];

    /// Leaves new, private, stamped pages in the place of `pages`.
    pub(crate) fn apply(self, pages: Pages) {
        let (addr, len) = (pages.addr(), pages.len());
        // SAFETY: the range belongs to the test. Raw system calls show that no hook is involved.
        unsafe {
            match self {
                Self::Unmap => _ = ok(libc::syscall(libc::SYS_munmap, addr, len)),
                Self::Discard => _ = ok(libc::madvise(addr, len, libc::MADV_DONTNEED)),
                Self::FreeLazily => _ = ok(libc::madvise(addr, len, libc::MADV_FREE)),
                Self::MapOver => {}
                Self::MoveAway => relocate(pages, *Arena::new(pages.count), 0),
                Self::MoveAwayLeavingEmpty => {
                    relocate(pages, *Arena::new(pages.count), MREMAP_DONTUNMAP);
                }
                Self::MoveOver => relocate(*Arena::new(pages.count), pages, 0),
                Self::AttachOver => _ = ok(libc::shmdt(attach_over(pages))),
            }
        }
        if matches!(
            self,
            Self::Unmap | Self::MapOver | Self::MoveAway | Self::AttachOver
        ) {
            pages.map(PRIVATE, -1);
        }
        pages.stamp();
    }
}

/// Moves page by page, since one call may not span mappings.
fn relocate(from: Pages, to: Pages, flags: i32) {
    for index in 0..from.count {
        let (from, to) = (from.part(index..index + 1), to.part(index..index + 1));
        let flags = MREMAP_MAYMOVE | MREMAP_FIXED | flags;
        // SAFETY: both ranges belong to the test.
        ok(unsafe { libc::mremap(from.addr(), from.len(), to.len(), flags, to.addr()) } as isize);
    }
}

/// Puts a nameless System V segment in the place of `pages`.
pub(crate) fn attach_over(pages: Pages) -> *mut libc::c_void {
    // SAFETY: the range belongs to the test.
    unsafe {
        let segment = ok(libc::shmget(libc::IPC_PRIVATE, pages.len(), 0o600));
        let attached = libc::shmat(segment, pages.addr(), libc::SHM_REMAP) as isize;
        ok(libc::shmctl(segment, libc::IPC_RMID, std::ptr::null_mut()));
        ok(attached);
    }
    pages.addr()
}
