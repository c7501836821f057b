//! One-sided access to memory on the segment's heap.
//!
//! An address is an offset in the segment's file, which every member holds, so none needs
//! another's help or the right to trace it. A member takes *chunks* of the file and cuts its blocks
//! from them. Each chunk is at least half as large as all earlier ones together, and is mapped once
//! by whoever uses it, so that any number of blocks take few mappings.

use std::collections::VecDeque;
use std::fs::File;
use std::io;
use std::ops::Range;
use std::ptr::{self, NonNull};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};

use eager_rndv::{
    Access, Atomic, Exposure, Failure, Memory, Peer, Reach, Refused, RemoteAddr, RemoteMemory,
    Token,
};
use range_alloc::RangeAllocator;
use rustc_hash::FxHashMap;
use rustix::fs::{FallocateFlags, fallocate};
use rustix::io::retry_on_intr;
use rustix::param::page_size;

use super::mapping::Mapping;
use super::segment::Segment;

/// No two blocks share a cache line.
const LINE: usize = 64;
const SMALLEST_CHUNK: usize = 64 << 10;
/// A larger block gets its pages as they are touched, near the rank that does so. A smaller one has
/// them reserved, so that a shortage is an error and not a signal.
const LARGEST_RESERVED: usize = 1 << 20;

pub(super) struct Heap {
    own: Arc<Own>,
    /// The chunks of other members that are, or once were, mapped here.
    foreign: FxHashMap<Extent, Weak<Mapping>>,
    pub(super) completions: VecDeque<(Token, Result<u64, Failure>)>,
}

/// This member's chunks. Its blocks may outlive the transport, and be dropped by any thread.
struct Own {
    segment: Arc<Segment>,
    chunks: Mutex<Vec<Chunk>>,
}

/// Its free space is always zero.
struct Chunk {
    extent: Extent,
    space: RangeAllocator<usize>,
    /// Alive while the chunk has a block.
    mapping: Weak<Mapping>,
}

/// Where a chunk lies in the file. It is the key of the addresses in that chunk.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Extent {
    start: u64,
    len: usize,
}

struct Block {
    own: Arc<Own>,
    chunk: usize,
    range: Range<usize>,
    mapping: Arc<Mapping>,
}

impl Extent {
    /// Pages are multiples of this on every machine.
    const UNIT: u64 = 4096;

    fn key(self) -> Option<u64> {
        let units = |bytes: u64| u32::try_from(bytes / Self::UNIT).ok().map(u64::from);
        Some(units(self.start)? << 32 | units(self.len as u64)?)
    }

    fn from_key(key: u64) -> Self {
        Self {
            start: (key >> 32) * Self::UNIT,
            len: (u64::from(key as u32) * Self::UNIT) as usize,
        }
    }

    /// The mapping in `cached`, which is made if it has gone.
    fn map(self, file: &File, cached: &mut Weak<Mapping>) -> io::Result<Arc<Mapping>> {
        if let Some(mapping) = cached.upgrade() {
            return Ok(mapping);
        }
        if self.start + self.len as u64 > file.metadata()?.len() {
            return Err(io::Error::other("the range is not exposed"));
        }
        let mapping = Arc::new(Mapping::aligned(file, self.start, self.len)?);
        *cached = Arc::downgrade(&mapping);
        Ok(mapping)
    }
}

impl Own {
    fn chunks(&self) -> MutexGuard<'_, Vec<Chunk>> {
        self.chunks.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// A block of `len` bytes, which is a multiple of [`LINE`].
    fn allocate(self: &Arc<Self>, len: usize) -> io::Result<Block> {
        let mut chunks = self.chunks();
        for (index, chunk) in chunks.iter_mut().enumerate() {
            if let Some(block) = self.cut(index, chunk, len).transpose() {
                return block;
            }
        }
        let taken: usize = chunks.iter().map(|chunk| chunk.extent.len).sum();
        let ample = len.max(taken / 2).max(SMALLEST_CHUNK);
        let mut chunk = self.new_chunk(ample).or_else(|_| self.new_chunk(len))?;
        let block = self.cut(chunks.len(), &mut chunk, len);
        chunks.push(chunk);
        Ok(block?.expect("the chunk is large enough"))
    }

    fn new_chunk(&self, len: usize) -> io::Result<Chunk> {
        let len = len.next_multiple_of(page_size());
        let start = self.segment.reserve_heap(len)?;
        Ok(Chunk {
            extent: Extent { start, len },
            space: RangeAllocator::new(0..len),
            mapping: Weak::new(),
        })
    }

    /// A block from the chunk at `index`, if that has room.
    fn cut(
        self: &Arc<Self>,
        index: usize,
        chunk: &mut Chunk,
        len: usize,
    ) -> io::Result<Option<Block>> {
        let Ok(range) = chunk.space.allocate_range(len) else {
            return Ok(None);
        };
        let (file, start) = (&self.segment.file, chunk.extent.start + range.start as u64);
        let reserved = match len {
            ..=LARGEST_RESERVED => {
                retry_on_intr(|| fallocate(file, FallocateFlags::KEEP_SIZE, start, len as u64))
            }
            _ => Ok(()),
        };
        let mapping = (reserved.map_err(io::Error::from))
            .and_then(|()| chunk.extent.map(file, &mut chunk.mapping))
            .inspect_err(|_| chunk.space.free_range(range.clone()))?;
        Ok(Some(Block {
            own: Arc::clone(self),
            chunk: index,
            range,
            mapping,
        }))
    }
}

impl Drop for Block {
    fn drop(&mut self) {
        let chunk = &mut self.own.chunks()[self.chunk];
        // A hole gives whole pages back to the system, and zeroes the parts of others.
        let hole = FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE;
        let punch = |Range { start, end }: Range<usize>| {
            let (file, at) = (&self.own.segment.file, chunk.extent.start + start as u64);
            retry_on_intr(|| fallocate(file, hole, at, (end - start) as u64))
        };
        if punch(self.range.clone()).is_ok() {
            chunk.space.free_range(self.range.clone());
        }
        if chunk.space.is_empty() {
            // Pages that several blocks shared are still there. At worst they stay.
            let _ = punch(0..chunk.extent.len);
        }
    }
}

/// The `len` bytes from `start` of `bytes`, if it has them.
fn part(bytes: NonNull<[u8]>, start: usize, len: usize) -> Option<NonNull<[u8]>> {
    (start.checked_add(len)? <= bytes.len()).then(|| {
        // SAFETY: `start` is within the bytes.
        NonNull::slice_from_raw_parts(unsafe { bytes.cast::<u8>().add(start) }, len)
    })
}

impl Heap {
    pub(super) fn new(segment: Arc<Segment>) -> Self {
        let chunks = Mutex::default();
        Self {
            own: Arc::new(Own { segment, chunks }),
            foreign: FxHashMap::default(),
            completions: VecDeque::new(),
        }
    }

    fn view(&mut self, at: RemoteAddr, len: usize) -> io::Result<Memory> {
        let extent = Extent::from_key(at.key);
        let cached = self.foreign.entry(extent).or_default();
        let mapping = extent.map(&self.own.segment.file, cached)?;
        let bytes = (at.addr.checked_sub(extent.start))
            .and_then(|start| part(mapping.bytes, start as usize, len))
            .ok_or_else(|| io::Error::other("the range is not exposed"))?;
        // SAFETY: the mapping lies inside the file, which never shrinks.
        Ok(unsafe { Memory::new(bytes, mapping) })
    }

    /// Carries out an operation at once, by `work` on the `len` bytes `at` an address.
    fn operate(
        &mut self,
        (at, len): (RemoteAddr, usize),
        token: Token,
        work: impl FnOnce(*mut u8) -> u64,
    ) -> Result<(), Refused> {
        let result = (self.view(at, len)).map(|memory| work(memory.bytes().cast().as_ptr()));
        let result = result.map_err(|error| Arc::new(error) as Failure);
        self.completions.push_back((token, result));
        Ok(())
    }
}

impl RemoteMemory for Heap {
    fn reach(&self, _: Peer) -> Reach {
        Reach::Mapped
    }

    fn allocate(&mut self, len: usize) -> io::Result<Memory> {
        // The kernel refuses an absurd size to the allocator, but not to a sparse file.
        let mut probe = Vec::<u8>::new();
        probe.try_reserve_exact(len)?;
        drop(std::hint::black_box(probe));
        let block = self.own.allocate(len.max(1).next_multiple_of(LINE))?;
        let bytes = part(block.mapping.bytes, block.range.start, len).expect("it is in its chunk");
        // SAFETY: the block keeps these bytes mapped, and out of other blocks.
        Ok(unsafe { Memory::new(bytes, block) })
    }

    unsafe fn expose(&mut self, bytes: NonNull<[u8]>, _: Access) -> Result<Exposure, Refused> {
        let address_in = |chunk: &Chunk| {
            let whole = chunk.mapping.upgrade()?.bytes;
            let start = bytes.addr().get().checked_sub(whole.addr().get())?;
            part(whole, start, bytes.len())?;
            let (addr, key) = (chunk.extent.start + start as u64, chunk.extent.key()?);
            Some(RemoteAddr { addr, key })
        };
        let address = self.own.chunks().iter().find_map(address_in);
        Ok(Exposure::new(address.ok_or(Refused::Unavailable)?, ()))
    }

    fn map(&mut self, _: Peer, at: RemoteAddr, len: usize) -> Result<Memory, Refused> {
        self.view(at, len).or(Err(Refused::Unavailable))
    }

    unsafe fn read(
        &mut self,
        _: Peer,
        from: RemoteAddr,
        into: NonNull<[u8]>,
        token: Token,
    ) -> Result<(), Refused> {
        self.operate((from, into.len()), token, |from| {
            // SAFETY: the caller lends us `into`, and as many bytes are mapped at `from`.
            unsafe { ptr::copy(from, into.cast().as_ptr(), into.len()) };
            0
        })
    }

    unsafe fn write(
        &mut self,
        _: Peer,
        from: NonNull<[u8]>,
        to: RemoteAddr,
        token: Token,
    ) -> Result<(), Refused> {
        self.operate((to, from.len()), token, |to| {
            // SAFETY: the caller lends us `from`, and as many bytes are mapped at `to`.
            unsafe { ptr::copy(from.cast().as_ptr(), to, from.len()) };
            0
        })
    }

    unsafe fn atomic(
        &mut self,
        _: Peer,
        at: RemoteAddr,
        operation: Atomic,
        token: Token,
    ) -> Result<(), Refused> {
        self.operate((at, size_of::<u64>()), token, |word| {
            // SAFETY: the word is mapped, and the caller says that it is aligned.
            let word = unsafe { AtomicU64::from_ptr(word.cast()) };
            match operation {
                Atomic::FetchAdd(add) => word.fetch_add(add, SeqCst),
                Atomic::CompareSwap { expected, new } => word
                    .compare_exchange(expected, new, SeqCst, SeqCst)
                    .unwrap_or_else(|old| old),
            }
        })
    }

    fn flush(&mut self, _: Peer, token: Token) -> Result<(), Refused> {
        std::sync::atomic::fence(SeqCst);
        self.completions.push_back((token, Ok(0)));
        Ok(())
    }
}
