//! The innermost loops. Each picks once how to copy a run, so that short runs cost a move or two.

use std::ptr;

use copy_kernels::{LINE, prefetch, prefetch_to_write, raw};

/// The two directions of a [`Cursor`].
pub(crate) const PACK: bool = true;
pub(crate) const UNPACK: bool = false;

/// A place in memory, and the place in the packed stream that goes with it.
///
/// Every `unsafe` method has one requirement: the bytes that it is asked to copy are readable on
/// one side and writable on the other, and the two sides do not overlap.
#[derive(Clone, Copy)]
pub(crate) struct Cursor<const PACKS: bool> {
    pub(crate) memory: *mut u8,
    pub(crate) packed: *mut u8,
}

/// The processor's own prefetching stops at the end of a page, so long loops ask this far ahead.
const PAGE: usize = 4096;

/// Runs `$body` with `$copy` as the best way to copy `$len` bytes at a cursor.
macro_rules! with_copy {
    ($len:ident, |$copy:ident| $body:expr) => {
        with_copy!($len, $copy, $body,
            8 => move |at: Self| at.copy(8),
            4 => move |at: Self| at.copy(4),
            16 => move |at: Self| at.copy(16),
            1 => move |at: Self| at.copy(1),
            2 => move |at: Self| at.copy(2),
            3 => move |at: Self| at.copy(3),
            5..8 => move |at: Self| at.copy_ends::<4>($len),
            9..16 => move |at: Self| at.copy_ends::<8>($len),
            17..=32 => move |at: Self| at.copy_ends::<16>($len),
            33..=64 => move |at: Self| at.copy_ends::<32>($len),
            65..=128 => move |at: Self| at.copy_ends::<64>($len),
            _ => move |at: Self| at.copy($len)
        )
    };
    ($len:ident, $copy:ident, $body:expr, $($lengths:pat => $how:expr),+) => {
        match $len {
            $($lengths => {
                let $copy = $how;
                $body
            })+
        }
    };
}

impl<const PACKS: bool> Cursor<PACKS> {
    #[inline]
    pub(super) fn moved(self, memory: isize, packed: usize) -> Self {
        Self {
            memory: self.memory.wrapping_offset(memory),
            packed: self.packed.wrapping_add(packed),
        }
    }

    /// The source and the destination.
    #[inline]
    fn sides(self) -> (*const u8, *mut u8) {
        match PACKS {
            PACK => (self.memory, self.packed),
            UNPACK => (self.packed, self.memory),
        }
    }

    #[inline]
    pub(crate) unsafe fn copy(self, len: usize) {
        let (from, to) = self.sides();
        // SAFETY: the cursor's requirement makes `len` bytes valid on each side, and apart.
        unsafe { ptr::copy_nonoverlapping(from, to, len) }
    }

    /// Asks for the first of `len` packed bytes all at once. They are often in another core's cache,
    /// and short moves would wait for a few lines at a time.
    #[inline]
    pub(crate) fn prefetch_packed(self, len: usize) {
        for offset in (LINE..len.min(PAGE / 2)).step_by(LINE) {
            match PACKS {
                PACK => prefetch_to_write(self.packed.wrapping_add(offset)),
                UNPACK => prefetch(self.packed.wrapping_add(offset)),
            }
        }
    }

    /// Copies from `N` to `2 * N` bytes as their first and last `N`.
    #[inline]
    unsafe fn copy_ends<const N: usize>(self, len: usize) {
        let (from, to) = self.sides();
        // SAFETY: the cursor's requirement covers `len` bytes, which are from `N` to `2 * N`.
        unsafe { raw::copy_ends::<N>(from, to, len) }
    }

    /// Packs two runs of 8 bytes, `stride` apart. One store for both lets twice as many lines be on
    /// their way from another core's cache, and the compiler would not merge them.
    #[inline]
    unsafe fn pack_pair(self, stride: isize) {
        let second = self.moved(stride, 8);
        #[cfg(target_arch = "x86_64")]
        // SAFETY: it reads and writes only those runs, which need no alignment.
        unsafe {
            use std::arch::x86_64::{_mm_loadu_si64, _mm_storeu_si128, _mm_unpacklo_epi64};
            let [low, high] = [self, second].map(|at| _mm_loadu_si64(at.memory));
            _mm_storeu_si128(self.packed.cast(), _mm_unpacklo_epi64(low, high));
        }
        #[cfg(not(target_arch = "x86_64"))]
        // SAFETY: the cursor's requirement covers both runs.
        unsafe {
            self.copy(8);
            second.copy(8);
        }
    }

    /// Copies one run, with few enough cases that a mix of lengths is predicted well.
    #[inline]
    pub(super) unsafe fn run(self, len: usize) {
        let (from, to) = self.sides();
        // SAFETY: the cursor's requirement makes `len` bytes valid on each side, and apart.
        unsafe { raw::copy_short(from, to, len) }
    }

    /// Copies `count` runs of `len` bytes, `stride` apart in memory and `pitch` apart in the stream.
    pub(super) unsafe fn strided(self, len: usize, count: usize, stride: isize, pitch: usize) {
        let step = stride.unsigned_abs();
        // Closer runs share a line too often to ask for it each time, and longer ones gain little.
        let prefetches = step >= LINE / 2 && len <= 16 && step.saturating_mul(count) > PAGE;
        let ahead = prefetches.then(|| stride.wrapping_mul((PAGE / step).max(4) as isize));
        if PACKS && (len, pitch) == (8, 8) && step <= LINE / 2 {
            let pairs = count / 2;
            // SAFETY: the cursor's requirement covers the pairs, and the last run if that is odd.
            return unsafe {
                self.repeat(pairs, 2 * stride, 16, ahead, |at| at.pack_pair(stride));
                let rest = self.moved(stride.wrapping_mul(2 * pairs as isize), 16 * pairs);
                rest.run(8 * (count % 2));
            };
        }
        // SAFETY: the cursor's requirement covers each run, and `copy` suits their length.
        unsafe { with_copy!(len, |copy| self.repeat(count, stride, pitch, ahead, copy)) }
    }

    /// A function of its own for each way to `copy`, so that the loop has the registers to itself.
    #[inline(never)]
    fn repeat(
        mut self,
        count: usize,
        stride: isize,
        pitch: usize,
        ahead: Option<isize>,
        copy: impl Fn(Self),
    ) {
        match ahead {
            Some(ahead) => {
                for _ in 0..count {
                    prefetch(self.memory.wrapping_offset(ahead));
                    copy(self);
                    self = self.moved(stride, pitch);
                }
            }
            None => {
                for _ in 0..count {
                    copy(self);
                    self = self.moved(stride, pitch);
                }
            }
        }
    }

    /// Copies a run of `len` bytes at each of `offsets`.
    #[inline(never)]
    pub(super) unsafe fn scattered(self, len: usize, offsets: &[isize]) {
        // SAFETY: the cursor's requirement covers each run, and `copy` suits their length.
        unsafe {
            with_copy!(
                len,
                |copy| for (index, &offset) in offsets.iter().enumerate() {
                    copy(self.moved(offset, index * len));
                }
            )
        }
    }
}
