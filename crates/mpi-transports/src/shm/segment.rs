//! The layout of a host's segment.
//!
//! ```text
//! heap top │ a control block per member │ a ring per ordered pair │ a shuttle per pair │ heap …
//! ```
//!
//! The file is sparse. Pages are reserved before they are first touched, so
//! that a shortage is an error and not a signal. Where a limit on file sizes leaves no room for
//! the part before the heap, that part lies in [System V memory](super::system_v).

use std::fs::File;
use std::io;
use std::ptr::NonNull;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use rustix::fs::{FallocateFlags, MemfdFlags, fallocate, memfd_create};
use rustix::io::retry_on_intr;
use rustix::param::page_size;
use rustix::process::{Resource, getrlimit};

use super::mapping::Mapping;
use super::ring::{Line, Ring, Slot};
use super::sync::{AtomicU32, AtomicU64};
use super::system_v::{Attachment, Handle};
use super::wake::SleepFlag;

/// What one member's outgoing data areas take together, within these bounds each. Its shuttles
/// take half as much, within the same bounds.
const DATA_PER_MEMBER: usize = 2 << 20;
const DATA_PER_RING: (usize, usize) = (16 << 10, 512 << 10);
const SLOTS_PER_RING: (usize, usize) = (64, 256);

/// Keeps fields with different writers off each other's prefetched lines.
const APART: usize = 128;

/// A read fault maps this much around it. A hole after each shuttle keeps other pairs' pages out.
const FAULT_AROUND: usize = 64 << 10;

#[derive(Clone, Copy)]
struct Layout {
    members: usize,
    slots: usize,
    lines: usize,
    shuttle_lines: usize,
    control_bytes: usize,
    /// A control block holds the sleep flag, the core, the list of senders, and from here on
    /// the `freed` word of each incoming ring.
    freed_at: usize,
    rings_at: usize,
}

impl Layout {
    fn new(members: usize) -> Self {
        let share = DATA_PER_MEMBER / members.next_power_of_two();
        let data = share.clamp(DATA_PER_RING.0, DATA_PER_RING.1);
        let freed_at = APART + (4 * (members + 1)).next_multiple_of(APART);
        let control_bytes = freed_at + members * size_of::<Line>();
        Self {
            members,
            slots: (data / 512).clamp(SLOTS_PER_RING.0, SLOTS_PER_RING.1),
            lines: data / size_of::<Line>(),
            shuttle_lines: (share / 2).clamp(DATA_PER_RING.0, DATA_PER_RING.1) / size_of::<Line>(),
            control_bytes,
            freed_at,
            rings_at: (APART + members * control_bytes).next_multiple_of(page_size()),
        }
    }

    fn control(&self, member: usize) -> usize {
        APART + member * self.control_bytes
    }

    fn ring_bytes(&self) -> usize {
        self.slots * size_of::<Slot>() + self.lines * size_of::<Line>()
    }

    fn ring(&self, from: usize, to: usize) -> usize {
        self.rings_at + (to * self.members + from) * self.ring_bytes()
    }

    fn shuttle_bytes(&self) -> usize {
        self.shuttle_lines * size_of::<Line>()
    }

    fn shuttle(&self, a: usize, b: usize) -> usize {
        let (low, high) = (a.min(b), a.max(b));
        let pair = high * (high - 1) / 2 + low;
        self.ring(0, self.members) + pair * (self.shuttle_bytes() + FAULT_AROUND)
    }

    fn heap(&self) -> usize {
        self.shuttle(0, self.members).next_multiple_of(page_size())
    }
}

/// The part of the segment where a member learns that there is something to do.
#[derive(Clone, Copy)]
pub(super) struct ControlBlock<'a> {
    pub(super) sleep: &'a SleepFlag,
    /// One more than the core that the member was last seen on; zero if it never said.
    pub(super) core: &'a AtomicU32,
    sender_count: &'a AtomicU32,
    /// One more than each member that has opened a ring to this one, in that
    /// order; then zeros, of which there is always one.
    senders: &'a [AtomicU32],
}

impl ControlBlock<'_> {
    pub(super) fn introduce(&self, sender: usize) {
        let position = self.sender_count.fetch_add(1, Relaxed);
        self.senders[position as usize].store(sender as u32 + 1, Release);
    }

    #[inline]
    pub(super) fn sender(&self, position: usize) -> Option<usize> {
        (self.senders[position].load(Acquire) as usize).checked_sub(1)
    }
}

pub(super) struct Segment {
    pub(super) file: File,
    rings: Rings,
    layout: Layout,
}

/// Where everything but the heap lies.
enum Rings {
    InFile(Mapping),
    /// The file holds the heap alone.
    SystemV(Attachment),
}

impl Rings {
    fn bytes(&self) -> NonNull<[u8]> {
        match self {
            Self::InFile(mapping) => mapping.bytes,
            Self::SystemV(attachment) => attachment.bytes,
        }
    }
}

/// How long a file may grow. Going past that raises SIGXFSZ, which kills the process.
pub(super) fn file_limit() -> u64 {
    getrlimit(Resource::Fsize).current.unwrap_or(u64::MAX)
}

fn allocate(file: &File, offset: usize, len: usize) -> io::Result<()> {
    Ok(retry_on_intr(|| {
        fallocate(file, FallocateFlags::empty(), offset as u64, len as u64)
    })?)
}

impl Segment {
    pub(super) fn create(members: usize) -> io::Result<Self> {
        let layout = Layout::new(members);
        let len = layout.heap();
        let file = unobtrusive::open(|| memfd_create("tenon", MemfdFlags::CLOEXEC))?;
        let file = File::from(file);
        let rings = if len as u64 <= file_limit() {
            file.set_len(len as u64)?;
            Rings::InFile(Mapping::new(&file, 0, len)?)
        } else {
            Rings::SystemV(Attachment::create(len)?)
        };
        let segment = Self {
            file,
            rings,
            layout,
        };
        segment.reserve(0, layout.rings_at)?;
        Ok(segment)
    }

    /// Opens what another member has created, given its file and its [`system_v`](Self::system_v).
    pub(super) fn open(file: File, system_v: Option<Handle>, members: usize) -> io::Result<Self> {
        let layout = Layout::new(members);
        let rings = match system_v {
            None => Rings::InFile(Mapping::new(&file, 0, layout.heap())?),
            Some(handle) => Rings::SystemV(Attachment::attach(handle, layout.heap())?),
        };
        Ok(Self {
            file,
            rings,
            layout,
        })
    }

    pub(super) fn system_v(&self) -> Option<Handle> {
        match &self.rings {
            Rings::InFile(_) => None,
            Rings::SystemV(attachment) => Some(attachment.handle),
        }
    }

    fn reserve(&self, offset: usize, len: usize) -> io::Result<()> {
        match &self.rings {
            Rings::InFile(_) => allocate(&self.file, offset, len),
            Rings::SystemV(attachment) => attachment.populate(offset, len),
        }
    }

    /// # Safety
    /// The layout must put `len` values of `T`, a type of atomics and cells, at `offset`.
    unsafe fn slice<T>(&self, offset: usize, len: usize) -> &[T] {
        let bytes = self.rings.bytes();
        assert!(offset + len * size_of::<T>() <= bytes.len());
        // SAFETY: in bounds, aligned by the layout, and valid whatever others store.
        unsafe { std::slice::from_raw_parts(bytes.byte_add(offset).cast().as_ptr(), len) }
    }

    pub(super) fn control(&self, member: usize) -> ControlBlock<'_> {
        let at = self.layout.control(member);
        // SAFETY: this is the layout of a control block.
        let (sleep, core, senders) = unsafe {
            (
                self.slice(at, 1),
                self.slice(at + size_of::<SleepFlag>(), 1),
                self.slice(at + APART, self.layout.members + 1),
            )
        };
        ControlBlock {
            sleep: &sleep[0],
            core: &core[0],
            sender_count: &senders[0],
            senders: &senders[1..],
        }
    }

    pub(super) fn ring(&self, from: usize, to: usize) -> Ring<'_> {
        let Layout {
            slots,
            lines,
            shuttle_lines,
            freed_at,
            ..
        } = self.layout;
        let at = self.layout.ring(from, to);
        let freed_at = self.layout.control(to) + freed_at + from * size_of::<Line>();
        // SAFETY: this is the layout of a ring.
        unsafe {
            Ring {
                slots: self.slice(at, slots),
                lines: self.slice(at + slots * size_of::<Slot>(), lines),
                shuttle: self.slice(self.layout.shuttle(from, to), shuttle_lines),
                freed: &self.slice(freed_at, 1)[0],
            }
        }
    }

    pub(super) fn reserve_ring(&self, from: usize, to: usize) -> io::Result<()> {
        let layout = &self.layout;
        self.reserve(layout.ring(from, to), layout.ring_bytes())?;
        self.reserve(layout.shuttle(from, to), layout.shuttle_bytes())
    }

    /// Where the heap begins in the file, and how many bytes of it the members have taken.
    fn heap(&self) -> (u64, &AtomicU64) {
        let start = match self.rings {
            Rings::InFile(_) => self.layout.heap() as u64,
            Rings::SystemV(_) => 0,
        };
        // SAFETY: the segment begins with the top of its heap.
        (start, unsafe { &self.slice(0, 1)[0] })
    }

    /// Reserves `len` bytes of the heap, and returns their offset in the file.
    /// Offsets are never reused: the pages behind them are.
    pub(super) fn reserve_heap(&self, len: usize) -> io::Result<u64> {
        // No host has this much, and the bound keeps the heap's top from wrapping.
        const TOO_MUCH: usize = 1 << 46;
        if len >= TOO_MUCH {
            return Err(io::ErrorKind::OutOfMemory.into());
        }
        let len = len.max(1).next_multiple_of(page_size());
        let (start, top) = self.heap();
        let room = file_limit().saturating_sub(start);
        let grow = |top: u64| top.checked_add(len as u64).filter(|&top| top <= room);
        let top = top.try_update(Relaxed, Relaxed, grow).map_err(|_| {
            let cause = "shared memory would pass the limit on file sizes (`ulimit -f`)";
            io::Error::new(io::ErrorKind::FileTooLarge, cause)
        })?;
        let offset = (start + top) as usize;
        // A large block gets its pages as they are touched, near the rank that does so. Its last
        // one makes the file long enough.
        let lazy = if len > 1 << 20 { len - page_size() } else { 0 };
        allocate(&self.file, offset + lazy, len - lazy).map(|()| offset as u64)
    }
}
