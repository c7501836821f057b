//! The layout of a host's segment.
//!
//! ```text
//! heap top │ a word per channel │ a control block per member │ a queue per member │ channels │ heap …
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
use rustix::mm::{Advice, madvise};
use rustix::param::page_size;
use rustix::process::{Resource, getrlimit};

use super::channel::MOST_CHANNELS;
use super::mapping::Mapping;
use super::queue::{CELLS_PER_WORD, LINES_PER_CELL, Queue};
use super::ring::{Line, Ring, Slot};
use super::sync::{AtomicU32, AtomicU64};
use super::system_v::{Attachment, Handle};
use super::wake::SleepFlag;

const QUEUE_WORDS: usize = 8;
const QUEUE_LINES: usize = QUEUE_WORDS * CELLS_PER_WORD * LINES_PER_CELL;
const QUEUE_BYTES: usize = QUEUE_LINES * size_of::<Line>();

const SLOTS: usize = 256;
/// The size of a ring's data area, and of a shuttle.
const DATA_BYTES: usize = 512 << 10;
const RING_BYTES: usize = SLOTS * size_of::<Slot>() + DATA_BYTES;

/// A channel holds two rings, their shuttle, and their `freed` words.
const FREED_AT: usize = 2 * RING_BYTES + DATA_BYTES;
const CHANNEL_BYTES: usize = FREED_AT + 2 * APART;

/// Keeps fields with different writers off each other's prefetched lines.
const APART: usize = align_of::<Apart<()>>();

#[repr(C, align(128))]
struct Apart<T>(T);

/// Queues and channels begin at multiples of this. It is a whole number of pages on every machine,
/// and what a read fault maps around it.
const UNIT: usize = 64 << 10;

#[derive(Clone, Copy)]
struct Layout {
    channels: usize,
    /// The length of each queue's `waiters`, which follow its control block.
    waiter_words: usize,
    controls_at: usize,
    control_bytes: usize,
    queues_at: usize,
    channels_at: usize,
}

impl Layout {
    fn new(members: usize) -> Self {
        let channels = members * (members - 1).min(MOST_CHANNELS) / 2;
        let waiter_words = members.div_ceil(64);
        let controls_at = APART + (4 * channels).next_multiple_of(APART);
        let control_bytes = size_of::<ControlBlock>() + (8 * waiter_words).next_multiple_of(APART);
        let queues_at = (controls_at + members * control_bytes).next_multiple_of(UNIT);
        Self {
            channels,
            waiter_words,
            controls_at,
            control_bytes,
            queues_at,
            channels_at: queues_at + members * QUEUE_BYTES,
        }
    }

    fn control(&self, member: usize) -> usize {
        self.controls_at + member * self.control_bytes
    }

    fn queue(&self, member: usize) -> usize {
        self.queues_at + member * QUEUE_BYTES
    }

    fn channel(&self, number: usize) -> usize {
        self.channels_at + number * CHANNEL_BYTES.next_multiple_of(UNIT)
    }

    fn heap(&self) -> usize {
        self.channel(self.channels).next_multiple_of(page_size())
    }
}

/// The words through which others reach a member.
#[repr(C)]
pub(super) struct ControlBlock {
    pub(super) sleep: SleepFlag,
    /// One more than the core that the member was last seen on; zero if it never said.
    pub(super) core: AtomicU32,
    is_queue_reserved: AtomicU32,
    newest: Apart<AtomicU32>,
    taken: Apart<[AtomicU64; QUEUE_WORDS]>,
    has_waiters: AtomicU32,
    /// How many channels it has, with those that it has yet to hear of.
    channels: AtomicU32,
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
        segment.reserve(0, layout.queues_at)?;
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

    pub(super) fn control(&self, member: usize) -> &ControlBlock {
        // SAFETY: the layout has a control block here.
        unsafe { &self.slice(self.layout.control(member), 1)[0] }
    }

    #[inline]
    pub(super) fn queue(&self, member: usize) -> Queue<'_> {
        let control = self.control(member);
        let waiters_at = self.layout.control(member) + size_of::<ControlBlock>();
        Queue {
            newest: &control.newest.0,
            taken: &control.taken.0,
            // SAFETY: the layout has the member's cells here.
            lines: unsafe { self.slice(self.layout.queue(member), QUEUE_LINES) },
            // SAFETY: these words follow the control block.
            waiters: unsafe { self.slice(waiters_at, self.layout.waiter_words) },
            has_waiters: &control.has_waiters,
        }
    }

    pub(super) fn reserve_queue(&self, member: usize) -> io::Result<()> {
        let is_reserved = &self.control(member).is_queue_reserved;
        if is_reserved.load(Relaxed) == 0 {
            self.reserve(self.layout.queue(member), QUEUE_BYTES)?;
            is_reserved.store(1, Relaxed);
        }
        Ok(())
    }

    /// Maps a queue's pages at once. A write fault maps only one, at many times the cost for each.
    pub(super) fn map_queue(&self, member: usize) {
        let start = self.address(self.layout.queue(member));
        // SAFETY: populating changes no byte. Where it fails, the pages come as they are touched.
        let _ = unsafe { madvise(start.cast(), QUEUE_BYTES, Advice::LinuxPopulateRead) };
    }

    fn address(&self, offset: usize) -> *mut u8 {
        self.rings
            .bytes()
            .cast::<u8>()
            .as_ptr()
            .wrapping_add(offset)
    }

    /// The ring that the lower member of a channel writes, or else the one that the higher does.
    pub(super) fn ring(&self, channel: usize, from_lower: bool) -> Ring<'_> {
        const LINES: usize = DATA_BYTES / size_of::<Line>();
        assert!(channel < self.layout.channels);
        let (channel, side) = (self.layout.channel(channel), usize::from(from_lower));
        let at = channel + side * RING_BYTES;
        // SAFETY: this is the layout of a channel.
        unsafe {
            Ring {
                slots: self.slice(at, SLOTS),
                lines: self.slice(at + SLOTS * size_of::<Slot>(), LINES),
                shuttle: self.slice(channel + 2 * RING_BYTES, LINES),
                freed: &self.slice(channel + FREED_AT + side * APART, 1)[0],
            }
        }
    }

    /// By channel, whether a pair has it.
    fn is_channel_taken(&self) -> &[AtomicU32] {
        // SAFETY: these words follow the top of the heap.
        unsafe { self.slice(APART, self.layout.channels) }
    }

    /// The number of an empty channel for two members, unless one of them has enough. Each must
    /// [leave](Self::leave_channel) it, and then one must [free](Self::free_channel) it.
    pub(super) fn take_channel(&self, me: usize, other: usize) -> io::Result<Option<usize>> {
        let enter = |&member: &usize| {
            let more = |count| (count < MOST_CHANNELS as u32).then_some(count + 1);
            (self
                .control(member)
                .channels
                .try_update(Relaxed, Relaxed, more))
            .is_ok()
        };
        let entered = [me, other]
            .iter()
            .take_while(|member| enter(member))
            .count();
        let taken = if entered == 2 {
            self.reserve_channel()
        } else {
            Ok(None)
        };
        if !matches!(taken, Ok(Some(_))) {
            [me, other][..entered]
                .iter()
                .for_each(|&member| self.leave_channel(member));
        }
        taken
    }

    fn reserve_channel(&self) -> io::Result<Option<usize>> {
        let is_taken = self.is_channel_taken();
        let take = |word: &AtomicU32| word.load(Relaxed) == 0 && word.swap(1, Acquire) == 0;
        let Some(number) = is_taken.iter().position(take) else {
            return Ok(None);
        };
        (self.reserve(self.layout.channel(number), CHANNEL_BYTES))
            .inspect_err(|_| is_taken[number].store(0, Release))?;
        Ok(Some(number))
    }

    pub(super) fn leave_channel(&self, member: usize) {
        self.control(member).channels.fetch_sub(1, Relaxed);
    }

    /// Gives a channel's pages back to the system, and its place to the next pair.
    ///
    /// # Safety
    /// The caller must have taken the channel, and nobody may touch its rings again.
    pub(super) unsafe fn free_channel(&self, number: usize) {
        let start = self.address(self.layout.channel(number));
        // SAFETY: the channel is the caller's alone, and these are its slots and its reports.
        unsafe {
            // Removal may leave them as they are: the kernel refuses locked pages, and QEMU ignores it.
            start.write_bytes(0, SLOTS * size_of::<Slot>());
            start
                .add(RING_BYTES)
                .write_bytes(0, SLOTS * size_of::<Slot>());
            start.add(FREED_AT).write_bytes(0, CHANNEL_BYTES - FREED_AT);
            let _ = madvise(start.cast(), CHANNEL_BYTES, Advice::LinuxRemove);
        }
        self.is_channel_taken()[number].store(0, Release);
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
