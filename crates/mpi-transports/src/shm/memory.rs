//! One-sided access to memory on the segment's heap.
//!
//! An address is an offset in the segment's file, which every member holds, so
//! none needs another's help or the right to trace it. Operations take effect at
//! once but cost a system call: for many small ones, `map` the memory.

use std::collections::{BTreeMap, VecDeque};
use std::io;
use std::os::unix::fs::FileExt;
use std::ptr::NonNull;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use eager_rndv::{
    Access, Atomic, Exposure, Failure, Memory, Peer, Reach, Refused, RemoteAddr, RemoteMemory,
    Token,
};
use rustix::fs::{FallocateFlags, fallocate};
use rustix::param::page_size;

use super::mapping::Mapping;
use super::segment::Segment;

pub(super) struct Heap {
    shared: Arc<Shared>,
    pub(super) completions: VecDeque<(Token, Result<u64, Failure>)>,
}

struct Shared {
    segment: Arc<Segment>,
    /// The length and file offset of each live allocation, by its local address.
    allocations: Mutex<BTreeMap<usize, (usize, u64)>>,
}

struct Allocation {
    shared: Arc<Shared>,
    mapping: Mapping,
}

impl Shared {
    fn allocations(&self) -> MutexGuard<'_, BTreeMap<usize, (usize, u64)>> {
        self.allocations
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
    }

    fn release(&self, offset: u64, len: usize) {
        let flags = FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE;
        let len = len.max(1).next_multiple_of(page_size());
        // At worst the pages stay until the job ends.
        let _ = fallocate(&self.segment.file, flags, offset, len as u64);
    }
}

impl Drop for Allocation {
    fn drop(&mut self) {
        if let Some((len, offset)) = self
            .shared
            .allocations()
            .remove(&self.mapping.bytes.addr().get())
        {
            self.shared.release(offset, len);
        }
    }
}

impl Heap {
    pub(super) fn new(segment: Arc<Segment>) -> Self {
        let shared = Arc::new(Shared {
            segment,
            allocations: Mutex::default(),
        });
        Self {
            shared,
            completions: VecDeque::new(),
        }
    }

    fn complete(&mut self, token: Token, result: io::Result<u64>) -> Result<(), Refused> {
        self.completions
            .push_back((token, result.map_err(|error| Arc::new(error) as Failure)));
        Ok(())
    }

    fn mapping(&self, at: RemoteAddr, len: usize) -> io::Result<Mapping> {
        let file = &self.shared.segment.file;
        // An exposure's key is where it ends.
        let inside = at
            .addr
            .checked_add(len as u64)
            .is_some_and(|end| end <= at.key);
        if !inside || at.key > file.metadata()?.len() {
            return Err(io::Error::other("the range is not exposed"));
        }
        Mapping::new(file, at.addr, len)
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
        let offset = self.shared.segment.reserve_heap(len)?;
        let mapping = Mapping::new(&self.shared.segment.file, offset, len)
            .inspect_err(|_| self.shared.release(offset, len))?;
        let bytes = mapping.bytes;
        self.shared
            .allocations()
            .insert(bytes.addr().get(), (len, offset));
        // SAFETY: the allocation keeps the reserved pages mapped.
        Ok(unsafe {
            Memory::new(
                bytes,
                Allocation {
                    shared: self.shared.clone(),
                    mapping,
                },
            )
        })
    }

    unsafe fn expose(&mut self, bytes: NonNull<[u8]>, _: Access) -> Result<Exposure, Refused> {
        let start = bytes.addr().get();
        match self.shared.allocations().range(..=start).next_back() {
            Some((&base, &(len, offset))) if start + bytes.len() <= base + len => {
                let addr = offset + (start - base) as u64;
                Ok(Exposure::new(
                    RemoteAddr {
                        addr,
                        key: addr + bytes.len() as u64,
                    },
                    (),
                ))
            }
            _ => Err(Refused::Unavailable),
        }
    }

    fn map(&mut self, _: Peer, at: RemoteAddr, len: usize) -> Result<Memory, Refused> {
        let mapping = self.mapping(at, len).map_err(|_| Refused::Unavailable)?;
        // SAFETY: the mapping lies inside the file, which never shrinks.
        Ok(unsafe { Memory::new(mapping.bytes, mapping) })
    }

    unsafe fn read(
        &mut self,
        _: Peer,
        from: RemoteAddr,
        mut into: NonNull<[u8]>,
        token: Token,
    ) -> Result<(), Refused> {
        // SAFETY: the caller lends us `into`.
        let result = self
            .shared
            .segment
            .file
            .read_exact_at(unsafe { into.as_mut() }, from.addr);
        self.complete(token, result.map(|()| 0))
    }

    unsafe fn write(
        &mut self,
        _: Peer,
        from: NonNull<[u8]>,
        to: RemoteAddr,
        token: Token,
    ) -> Result<(), Refused> {
        // SAFETY: the caller lends us `from`.
        let result = self
            .shared
            .segment
            .file
            .write_all_at(unsafe { from.as_ref() }, to.addr);
        self.complete(token, result.map(|()| 0))
    }

    unsafe fn atomic(
        &mut self,
        _: Peer,
        at: RemoteAddr,
        operation: Atomic,
        token: Token,
    ) -> Result<(), Refused> {
        let result = self.mapping(at, size_of::<u64>()).map(|mapping| {
            // SAFETY: the word is mapped, and the caller says that it is aligned.
            let word = unsafe { mapping.bytes.cast::<AtomicU64>().as_ref() };
            match operation {
                Atomic::FetchAdd(add) => word.fetch_add(add, SeqCst),
                Atomic::CompareSwap { expected, new } => word
                    .compare_exchange(expected, new, SeqCst, SeqCst)
                    .unwrap_or_else(|old| old),
            }
        });
        self.complete(token, result)
    }

    fn flush(&mut self, _: Peer, token: Token) -> Result<(), Refused> {
        std::sync::atomic::fence(SeqCst);
        self.complete(token, Ok(0))
    }
}
