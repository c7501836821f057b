//! Memory that neighbours can map, in blocks of any size.

use std::io;
use std::ptr::NonNull;

use eager_rndv::{Memory, Peer, Reach, RemoteMemory, Transport};
use rustc_hash::FxHashMap;

use crate::open::path;
use crate::{Error, Result};

/// Every block starts on a cache line of its own.
pub(crate) const LINE: usize = 64;

/// Blocks up to `LINE << (CLASSES - 1)` bytes are cut from chunks, and reused.
const CLASSES: usize = 11;
const CHUNK: usize = 256 << 10;

/// An allocator whose blocks can be [given](crate::Backing::Given) to windows, for the processes
/// of this host to load from and store to.
///
/// A block of up to 64 KiB costs no system call, and its memory is kept for reuse when it is freed.
/// Dropping the heap frees every block.
#[derive(Default)]
pub struct Heap {
    /// A peer that maps our memory, once one was looked for.
    neighbour: Option<Option<Peer>>,
    live: FxHashMap<NonNull<u8>, Block>,
    vacant: [Vec<NonNull<u8>>; CLASSES],
    chunks: Vec<Memory>,
}

// SAFETY: it only hands out its pointers, and owns what they point to.
unsafe impl Send for Heap {}

enum Block {
    Class(usize),
    Own { _memory: Memory },
}

/// `len` zeroed bytes at a multiple of `align`, from `source` or else the process's own.
pub(crate) fn allocate(
    source: Option<&mut dyn RemoteMemory>,
    len: usize,
    align: usize,
) -> Result<(Memory, NonNull<[u8]>)> {
    let padded = len.saturating_add(align - 1);
    let memory = source.map_or_else(|| private(padded), |source| source.allocate(padded));
    let memory = memory.map_err(|cause| Error::Memory { len, cause })?;
    assert!(
        memory.bytes().len() >= padded,
        "a transport allocates as much as it is asked to"
    );
    let start = memory.bytes().cast::<u8>();
    // SAFETY: the padding covers the way to an aligned address.
    let start = unsafe { start.add(start.addr().get().wrapping_neg() % align) };
    Ok((memory, NonNull::slice_from_raw_parts(start, len)))
}

fn private(len: usize) -> io::Result<Memory> {
    let mut bytes = bytemuck::try_zeroed_vec::<u8>(len).or(Err(io::ErrorKind::OutOfMemory))?;
    let start = NonNull::new(bytes.as_mut_ptr()).expect("a vector's pointer is not null");
    // SAFETY: moving a vector does not move its elements.
    Ok(unsafe { Memory::new(NonNull::slice_from_raw_parts(start, len), bytes) })
}

impl Heap {
    /// A block of `len` bytes at a multiple of `align`, a power of two, and of 64. `transport` is
    /// that of the windows, and reaches `peers` peers.
    pub fn allocate(
        &mut self,
        transport: &mut impl Transport,
        peers: u32,
        len: usize,
        align: usize,
    ) -> Result<NonNull<u8>> {
        let neighbour = *self.neighbour.get_or_insert_with(|| {
            (0..peers)
                .map(Peer)
                .find(|&peer| path(transport, peer, Reach::Mapped).is_some())
        });
        let mut new = |len, align| {
            allocate(
                neighbour.and_then(|peer| transport.remote_memory(peer)),
                len,
                align,
            )
        };
        let class = len.div_ceil(LINE).next_power_of_two().ilog2() as usize;
        let (start, block) = match self.vacant.get_mut(class).filter(|_| align <= LINE) {
            None => {
                let (memory, bytes) = new(len.max(1), align.max(LINE))?;
                (bytes.cast(), Block::Own { _memory: memory })
            }
            Some(vacant) => {
                if vacant.is_empty() {
                    // Pages are reserved as a chunk is made, so those of small blocks are small.
                    let size = LINE << class;
                    let (memory, chunk) = new((64 * size).min(CHUNK), LINE)?;
                    let offsets = (0..chunk.len()).step_by(size).rev();
                    // SAFETY: the offsets are inside the chunk.
                    vacant.extend(offsets.map(|at| unsafe { chunk.cast::<u8>().add(at) }));
                    self.chunks.push(memory);
                }
                (vacant.pop().expect("it was refilled"), Block::Class(class))
            }
        };
        self.live.insert(start, block);
        Ok(start)
    }

    /// Frees the block at `start`. Returns `false` if there is none.
    #[must_use]
    pub fn free(&mut self, start: NonNull<u8>) -> bool {
        let block = self.live.remove(&start);
        if let Some(Block::Class(class)) = block {
            self.vacant[class].push(start);
        }
        block.is_some()
    }
}
