//! Holding on to pages as a device would, in order to notice when the process replaces them.
//!
//! `vmsplice` puts references to the pages themselves in a pipe, and `tee` reads through those
//! without using them up. If that shows other bytes than the address does, hardware would have
//! used the wrong ones.

use std::fs::File;
use std::io::{self, Read};
use std::ops::Range;
use std::os::fd::OwnedFd;
use std::os::unix::fs::FileExt;
use std::ptr;

use rustix::io::Errno;
use rustix::mm::{self, Advice, MsyncFlags};
use rustix::pipe::{self, IoSliceRaw, PipeFlags, SpliceFlags};

/// The largest pipe that needs no privilege.
const PIPE_BYTES: usize = 1 << 20;

/// The whole pages around a range, if all are mapped.
pub(super) fn mapped_pages(addr: usize, len: usize) -> Option<Range<usize>> {
    let page = rustix::param::page_size();
    let pages = addr - addr % page..addr.checked_add(len)?.checked_next_multiple_of(page)?;
    let start = ptr::without_provenance_mut(pages.start);
    // SAFETY: an asynchronous `msync` does nothing but check that the range is mapped.
    unsafe { mm::msync(start, pages.len(), MsyncFlags::ASYNC) }
        .ok()
        .map(|()| pages)
}

#[derive(Debug)]
pub(super) struct Pins(Vec<(Range<usize>, OwnedFd)>);

impl Pins {
    pub(super) fn new(pages: Range<usize>, writable: bool) -> Result<Self, Errno> {
        // Untouched memory would pin the shared zero page, which its first write replaces.
        let start = ptr::without_provenance_mut(pages.start);
        // SAFETY: populating changes no byte.
        let populated = unsafe { mm::madvise(start, pages.len(), Advice::LinuxPopulateWrite) };
        if writable && populated.is_err() {
            return Err(Errno::FAULT);
        }
        let parts = pages.clone().step_by(PIPE_BYTES).map(|start| {
            let part = start..pages.end.min(start + PIPE_BYTES);
            let (reader, writer) = pipe_of(part.len())?;
            let source = iovec(&part);
            // SAFETY: the pipe's writing end only reads the memory, and the kernel checks the range.
            let spliced = unsafe { pipe::vmsplice(&writer, &[source], SpliceFlags::NONBLOCK) }?;
            if spliced == part.len() {
                Ok((part, reader))
            } else {
                Err(Errno::FAULT)
            }
        });
        parts.collect::<Result<_, _>>().map(Self)
    }

    /// Whether the pinned pages hold the bytes that are now at these addresses.
    pub(super) fn agree(&self, addr: usize, len: usize) -> bool {
        self.0.iter().all(|(part, reader)| {
            let wanted = part.start.max(addr)..part.end.min(addr + len);
            wanted.is_empty() || compare(part, reader, wanted).unwrap_or(false)
        })
    }
}

fn iovec(range: &Range<usize>) -> IoSliceRaw<'static> {
    // SAFETY: `IoSliceRaw` is laid out as `struct iovec`: an address and a length.
    unsafe { std::mem::transmute::<[usize; 2], IoSliceRaw<'static>>([range.start, range.len()]) }
}

fn pipe_of(bytes: usize) -> Result<(OwnedFd, OwnedFd), Errno> {
    let (reader, writer) = unobtrusive::open(|| pipe::pipe_with(PipeFlags::CLOEXEC))?;
    pipe::fcntl_setpipe_size(&writer, bytes)?;
    Ok((reader, writer))
}

/// Reads the present bytes through the kernel, which fails cleanly if they are unmapped.
fn compare(part: &Range<usize>, pins: &OwnedFd, wanted: Range<usize>) -> io::Result<bool> {
    let (reader, writer) = pipe_of(part.len())?;
    let mut pinned = vec![0; wanted.end - part.start];
    pipe::tee(pins, writer, pinned.len(), SpliceFlags::NONBLOCK)?;
    File::from(reader).read_exact(&mut pinned)?;
    let mut present = vec![0; wanted.len()];
    let memory = unobtrusive::open(|| File::open("/proc/self/mem"))?;
    memory.read_exact_at(&mut present, wanted.start as u64)?;
    Ok(pinned.ends_with(&present))
}
