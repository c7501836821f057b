//! The layout of a host's segment.
//!
//! ```text
//! heap top │ a mailbox per member │ a ring per ordered pair │ a shuttle per pair │ heap …
//! ```
//!
//! The file is sparse. Pages are reserved before they are first touched, so
//! that a shortage is an error and not a signal.

use std::fs::File;
use std::io;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use rustix::fs::{FallocateFlags, MemfdFlags, fallocate, memfd_create};
use rustix::io::retry_on_intr;
use rustix::param::page_size;

use super::mapping::Mapping;
use super::ring::{Line, Ring, Slot};
use super::sync::{AtomicU32, AtomicU64};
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
    mailbox_bytes: usize,
    /// A mailbox holds the sleep flag, the core, the list of senders, and from here on
    /// the `freed` word of each incoming ring.
    freed_at: usize,
    rings_at: usize,
}

impl Layout {
    fn new(members: usize) -> Self {
        let share = DATA_PER_MEMBER / members.next_power_of_two();
        let data = share.clamp(DATA_PER_RING.0, DATA_PER_RING.1);
        let freed_at = APART + (4 * (members + 1)).next_multiple_of(APART);
        let mailbox_bytes = freed_at + members * size_of::<Line>();
        Self {
            members,
            slots: (data / 512).clamp(SLOTS_PER_RING.0, SLOTS_PER_RING.1),
            lines: data / size_of::<Line>(),
            shuttle_lines: (share / 2).clamp(DATA_PER_RING.0, DATA_PER_RING.1) / size_of::<Line>(),
            mailbox_bytes,
            freed_at,
            rings_at: (APART + members * mailbox_bytes).next_multiple_of(page_size()),
        }
    }

    fn mailbox(&self, member: usize) -> usize {
        APART + member * self.mailbox_bytes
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

/// Where a member learns that there is something to do.
#[derive(Clone, Copy)]
pub(super) struct Mailbox<'a> {
    pub(super) sleep: &'a SleepFlag,
    /// One more than the core that the member was last seen on; zero if it never said.
    pub(super) core: &'a AtomicU32,
    sender_count: &'a AtomicU32,
    /// One more than each member that has opened a ring to this one, in that
    /// order; then zeros, of which there is always one.
    senders: &'a [AtomicU32],
}

impl Mailbox<'_> {
    pub(super) fn introduce(&self, sender: usize) {
        let position = self.sender_count.fetch_add(1, Relaxed);
        self.senders[position as usize].store(sender as u32 + 1, Release);
    }

    #[inline(always)]
    pub(super) fn sender(&self, position: usize) -> Option<usize> {
        (self.senders[position].load(Acquire) as usize).checked_sub(1)
    }
}

pub(super) struct Segment {
    pub(super) file: File,
    mapping: Mapping,
    layout: Layout,
}

fn reserve(file: &File, offset: usize, len: usize) -> io::Result<()> {
    Ok(retry_on_intr(|| {
        fallocate(file, FallocateFlags::empty(), offset as u64, len as u64)
    })?)
}

impl Segment {
    /// The file of a new segment.
    pub(super) fn create(members: usize) -> io::Result<File> {
        let layout = Layout::new(members);
        let file = File::from(memfd_create("tenon", MemfdFlags::CLOEXEC)?);
        file.set_len(layout.heap() as u64)?;
        reserve(&file, 0, layout.rings_at)?;
        Ok(file)
    }

    pub(super) fn map(file: File, members: usize) -> io::Result<Self> {
        let layout = Layout::new(members);
        Ok(Self {
            mapping: Mapping::new(&file, 0, layout.heap())?,
            file,
            layout,
        })
    }

    /// # Safety
    /// The layout must put `len` values of `T`, a type of atomics and cells, at `offset`.
    unsafe fn slice<T>(&self, offset: usize, len: usize) -> &[T] {
        assert!(offset + len * size_of::<T>() <= self.mapping.bytes.len());
        // SAFETY: in bounds, aligned by the layout, and valid whatever others store.
        unsafe {
            std::slice::from_raw_parts(self.mapping.bytes.byte_add(offset).cast().as_ptr(), len)
        }
    }

    pub(super) fn mailbox(&self, member: usize) -> Mailbox<'_> {
        let at = self.layout.mailbox(member);
        // SAFETY: this is the layout of a mailbox.
        let (sleep, core, senders) = unsafe {
            (
                self.slice(at, 1),
                self.slice(at + size_of::<SleepFlag>(), 1),
                self.slice(at + APART, self.layout.members + 1),
            )
        };
        Mailbox {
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
        let freed_at = self.layout.mailbox(to) + freed_at + from * size_of::<Line>();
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
        let Self { file, layout, .. } = self;
        reserve(file, layout.ring(from, to), layout.ring_bytes())?;
        reserve(file, layout.shuttle(from, to), layout.shuttle_bytes())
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
        // SAFETY: the segment begins with the top of its heap.
        let top: &[AtomicU64] = unsafe { self.slice(0, 1) };
        let offset = self.layout.heap() + top[0].fetch_add(len as u64, Relaxed) as usize;
        // A large block gets its pages as they are touched, near the rank that does so. Its last
        // one makes the file long enough.
        let lazy = if len > 1 << 20 { len - page_size() } else { 0 };
        reserve(&self.file, offset + lazy, len - lazy).map(|()| offset as u64)
    }
}
