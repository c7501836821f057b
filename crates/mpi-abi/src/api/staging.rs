//! Turns typed buffers into the plain bytes that collectives work on.
//!
//! Contiguous data is used where it lies. Anything else is packed into memory of our own before
//! the collective, and unpacked from there after it.

use std::ffi::c_void;
use std::mem::ManuallyDrop;
use std::ptr::NonNull;

use mpi_datatype::Access;
use mpi_runtime::{Region, Span};
use smallvec::SmallVec;

use crate::abi::*;
use crate::api::datatype::{Layout, Type};
use crate::arg::{Address, Arg, Buffer, Count, FIRST_PAGE, Integer, Open};
use crate::error::Result;

pub(crate) type Spans = SmallVec<[Span; 16]>;

/// What a collective does with its output, of which it may leave some as it is.
#[inline]
pub(crate) fn output_access(keeps_some: bool) -> Access {
    if keeps_some {
        Access::Update
    } else {
        Access::Write
    }
}

/// How the equal blocks of a buffer go with a rank's peers.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Blocks {
    /// As an allgather sends them.
    OneForAll,
    /// As an all-to-all sends them, and as both receive them.
    OneEach,
}

impl Blocks {
    #[inline]
    pub(crate) fn count(self, peers: usize) -> usize {
        match self {
            Self::OneForAll => 1,
            Self::OneEach => peers,
        }
    }
}

/// A buffer of one or more blocks, each of `count` items.
#[derive(Clone, Copy)]
pub(crate) struct Operand {
    pub(crate) buffer: Buffer,
    pub(crate) count: Count,
    pub(crate) datatype: Type,
}

impl Operand {
    #[inline]
    pub(crate) fn new(buffer: Buffer, count: Count, datatype: Type) -> Self {
        Self {
            buffer,
            count,
            datatype,
        }
    }

    /// The items that lie so many steps of `unit` bytes into the buffer.
    #[inline]
    fn region_at(self, steps: Count, unit: isize) -> Result<Region> {
        let Self {
            buffer,
            count,
            datatype,
        } = self;
        let offset = (steps.value as isize).checked_mul(unit);
        let offset = offset.ok_or_else(|| steps.but(MPI_ERR_ARG, "no buffer is that large"))?;
        // A misplaced `MPI_IN_PLACE` stays as it is, to be refused. So does a null pointer, unless
        // the offset or the datatype makes it an address, as with `MPI_BOTTOM`.
        let is_null = buffer.address().is_null()
            && offset.max(datatype.inspect(Layout::true_lower_bound)?) < FIRST_PAGE as isize;
        if is_null || buffer.is_in_place() {
            return datatype.region(buffer, count);
        }
        let start = buffer.address().wrapping_offset(offset).cast::<c_void>();
        // SAFETY: the block is part of the caller's buffer.
        datatype.region(unsafe { buffer.with(start).buffer() }, count)
    }
}

/// Consecutive blocks of plain bytes.
#[derive(Clone, Copy)]
pub(crate) struct Area {
    pub(crate) address: *mut u8,
    pub(crate) block: usize,
}

impl Area {
    pub(crate) const NONE: Self = Self {
        address: NonNull::dangling().as_ptr(),
        block: 0,
    };

    #[inline]
    pub(crate) fn span(self, index: usize) -> Span {
        Span {
            offset: self.block.wrapping_mul(index) as isize,
            len: self.block,
        }
    }

    /// The span that goes with each of so many `peers`.
    pub(crate) fn spans(self, peers: usize, blocks: Blocks) -> Spans {
        let span = |peer| match blocks {
            Blocks::OneForAll => self.span(0),
            Blocks::OneEach => self.span(peer),
        };
        (0..peers).map(span).collect()
    }

    /// Whether this rank's own block is already the `span` of `all` that it is to be copied to or
    /// from. The standard forbids that, but programs do it where they mean `MPI_IN_PLACE`.
    #[inline]
    pub(crate) fn lies_at(self, all: *mut u8, span: Span) -> bool {
        self.address == all.wrapping_offset(span.offset) && self.block == span.len
    }
}

/// The datatypes of a call's blocks, which also decide the unit of its displacements.
pub(crate) trait Types: Copy {
    /// The datatype of block `index`, and the bytes in one step of its displacement.
    unsafe fn of(self, index: usize) -> Result<(Type, isize)>;
}

impl Types for Type {
    #[inline]
    unsafe fn of(self, _: usize) -> Result<(Type, isize)> {
        Ok((self, self.extent()?))
    }
}

impl Types for Open<MPI_Datatype> {
    unsafe fn of(self, index: usize) -> Result<(Type, isize)> {
        // SAFETY: the array has a datatype for each block, and `index` is that of one.
        Ok((self.with(unsafe { self.first(index + 1) }?.value[index]), 1))
    }
}

/// A buffer whose blocks each have their own count and displacement.
#[derive(Clone, Copy)]
pub(crate) struct Varied<C, D, T> {
    buffer: Buffer,
    counts: Open<C>,
    displacements: Open<D>,
    types: T,
}

impl<C: Integer, D: Integer, T: Types> Varied<C, D, T> {
    pub(crate) fn new(buffer: Buffer, counts: Open<C>, displacements: Open<D>, types: T) -> Self {
        Self {
            buffer,
            counts,
            displacements,
            types,
        }
    }

    /// # Safety
    /// The arrays have an element at `index`.
    #[inline]
    unsafe fn region(&self, index: usize) -> Result<Region> {
        // SAFETY: both arrays reach `index`.
        let (counts, displacements) = unsafe {
            (
                self.counts.first(index + 1)?,
                self.displacements.first(index + 1)?,
            )
        };
        let count = counts.with(counts.value[index].wide());
        // The datatype of an empty block need not be valid.
        if count.value == 0 {
            return Ok(empty());
        }
        // SAFETY: an array of datatypes reaches `index` too.
        let (datatype, unit) = unsafe { self.types.of(index) }?;
        let steps = displacements.with(displacements.value[index].wide());
        Operand::new(self.buffer, count, datatype).region_at(steps, unit)
    }
}

fn empty() -> Region {
    NonNull::slice_from_raw_parts(NonNull::dangling(), 0).into()
}

/// The packed copies of one call's buffers. One word, and null when there are none.
pub(crate) struct Staging(ManuallyDrop<Option<Box<mpi_datatype::Staging>>>);

impl Drop for Staging {
    #[inline]
    fn drop(&mut self) {
        // The test is here, so that only a call that has copies pays for a function call.
        if let Some(staged) = self.0.take() {
            drop(staged);
        }
    }
}

impl Staging {
    pub(crate) const NONE: Self = Self(ManuallyDrop::new(None));

    #[inline]
    pub(crate) fn is_none(&self) -> bool {
        self.0.is_none()
    }

    /// So many `blocks` of `operand`, one after the other.
    #[inline]
    pub(crate) fn equal(&mut self, operand: Operand, blocks: usize, used: Access) -> Result<Area> {
        /// Keeps the product with any predefined size far from overflow.
        const MANY: u64 = 1 << 56;
        let Operand {
            buffer,
            count,
            datatype,
        } = operand;
        if let Some(plain) = datatype.plain()
            && (count.value as u64) < MANY
        {
            let block = count.value as usize * plain.size();
            return Ok(Area {
                address: buffer.holding(block)?.as_ptr(),
                block,
            });
        }
        // By value and in parts, so that the fast path keeps everything in registers.
        let names = [buffer.name, count.name, datatype.name];
        let values = (buffer.value, count.value, datatype.value);
        let (staging, area) =
            Self(ManuallyDrop::new(self.0.take())).typed(names, values, blocks, used)?;
        *self = staging;
        Ok(area)
    }

    #[cold]
    #[inline(never)]
    fn typed(
        mut self,
        names: [&'static str; 3],
        values: (Address, i64, MPI_Datatype),
        blocks: usize,
        used: Access,
    ) -> Result<(Self, Area)> {
        let (buffer, count, datatype) = (
            Arg::new(names[0], values.0),
            Arg::new(names[1], values.1),
            Arg::new(names[2], values.2),
        );
        count.unsigned(MPI_ERR_COUNT)?;
        let region = datatype.region(
            buffer,
            count.with(count.value.saturating_mul(blocks as i64)),
        )?;
        let block = region.len() / blocks;
        let address = match region.as_bytes() {
            Some(bytes) => bytes.as_ptr().cast(),
            None => self.stage(vec![region], used)?.0,
        };
        Ok((self, Area { address, block }))
    }

    /// An address, and the spans from it of so many `blocks`. One that does not `exist` is empty.
    ///
    /// # Safety
    /// The arrays have that many elements.
    pub(crate) unsafe fn varied(
        &mut self,
        varied: Varied<impl Integer, impl Integer, impl Types>,
        blocks: usize,
        exists: impl Fn(usize) -> bool,
        used: Access,
    ) -> Result<(*mut u8, Spans)> {
        // SAFETY: `each` asks only for indices below `blocks`.
        let region = |index| unsafe { varied.region(index) };
        self.each(varied.buffer, blocks, exists, region, used)
    }

    /// The same for consecutive blocks of `operand`.
    pub(crate) fn sparse(
        &mut self,
        operand: Operand,
        blocks: usize,
        exists: impl Fn(usize) -> bool,
        used: Access,
    ) -> Result<(*mut u8, Spans)> {
        let count = operand.count;
        if count.unsigned(MPI_ERR_COUNT)? == 0 {
            return self.each(operand.buffer, blocks, exists, |_| Ok(empty()), used);
        }
        let extent = operand.datatype.extent()?;
        let region = |index: usize| {
            operand.region_at(count.with(count.value.saturating_mul(index as i64)), extent)
        };
        self.each(operand.buffer, blocks, exists, region, used)
    }

    /// Uses the blocks where they lie if all are contiguous, and otherwise stages them all.
    fn each(
        &mut self,
        buffer: Buffer,
        blocks: usize,
        exists: impl Fn(usize) -> bool,
        region: impl Fn(usize) -> Result<Region>,
        used: Access,
    ) -> Result<(*mut u8, Spans)> {
        let region = |index| match exists(index) {
            true => region(index),
            false => Ok(empty()),
        };
        let (base, mut spans) = (buffer.address(), Spans::new());
        for index in 0..blocks {
            spans.push(match region(index)?.as_bytes() {
                Some(bytes) if bytes.is_empty() => Span::default(),
                Some(bytes) => Span {
                    offset: bytes.addr().get().wrapping_sub(base.addr()) as isize,
                    len: bytes.len(),
                },
                None => return self.stage((0..blocks).map(region).collect::<Result<_>>()?, used),
            });
        }
        Ok((base, spans))
    }

    /// Gives the regions consecutive places in a new copy.
    #[inline(never)]
    fn stage(&mut self, regions: Vec<Region>, used: Access) -> Result<(*mut u8, Spans)> {
        let mut end = 0usize;
        let place = |region: &Region| {
            let (offset, len) = (end as isize, region.len());
            end = end.saturating_add(len);
            Span { offset, len }
        };
        let spans = regions.iter().map(place).collect();
        let copy = self.0.get_or_insert_default().add(regions, used)?;
        Ok((copy.as_ptr().cast(), spans))
    }

    /// Fetches what the collective reads.
    ///
    /// # Safety
    /// The program's buffers are valid, and the collective is not running.
    #[inline]
    pub(crate) unsafe fn pack(&self) {
        if let Some(staged) = &*self.0 {
            // SAFETY: it asks what this function does.
            unsafe { staged.pack() }
        }
    }

    /// Delivers what the collective wrote.
    ///
    /// # Safety
    /// The program's buffers are valid, and the collective has succeeded.
    #[inline]
    pub(crate) unsafe fn unpack(&self) {
        if let Some(staged) = &*self.0 {
            // SAFETY: it asks what this function does.
            unsafe { staged.unpack() }
        }
    }
}
