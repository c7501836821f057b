//! The instructions that are particular to x86-64.

use std::arch::asm;
use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch, _mm_sfence, _mm256_zeroupper};
use std::ptr;

use crate::LINE;

/// Copies one cache line with the instruction `$store`. Assembly may copy uninitialised bytes, and
/// the compiler cannot turn a loop of it back into `memcpy`.
macro_rules! copy_line {
    ($store:literal, $from:expr, $to:expr) => {
        asm!(
            "vmovdqu {low}, [{from}]",
            "vmovdqu {high}, [{from} + 32]",
            concat!($store, " [{to}], {low}"),
            concat!($store, " [{to} + 32], {high}"),
            from = in(reg) $from,
            to = in(reg) $to,
            low = out(ymm_reg) _,
            high = out(ymm_reg) _,
            options(nostack, preserves_flags),
        )
    };
}

/// Copies the destination's whole cache lines with vectors, and its ends with `memcpy`.
///
/// # Safety
/// `from` is readable and `to` is writable for `len` bytes, and those do not overlap.
#[target_feature(enable = "avx")]
pub(crate) unsafe fn copy_vectors<const STREAMING: bool>(from: *const u8, to: *mut u8, len: usize) {
    let start = (to.addr().wrapping_neg() % LINE).min(len);
    let end = len - (len - start) % LINE;
    // SAFETY: every offset is within the `len` bytes, and each line of the destination is aligned.
    // The fence orders the streaming stores before anything else can touch their bytes.
    unsafe {
        ptr::copy_nonoverlapping(from, to, start);
        ptr::copy_nonoverlapping(from.add(end), to.add(end), len - end);
        for at in (start..end).step_by(LINE) {
            match STREAMING {
                true => copy_line!("vmovntdq", from.add(at), to.add(at)),
                false => copy_line!("vmovdqa", from.add(at), to.add(at)),
            }
        }
    }
    if STREAMING {
        _mm_sfence();
    }
    // The upper halves of the registers would slow the SSE code that follows.
    _mm256_zeroupper();
}

#[inline]
pub(crate) fn prefetch(address: *const u8) {
    // SAFETY: a prefetch is only a hint, and never faults.
    unsafe { _mm_prefetch::<_MM_HINT_T0>(address.cast()) }
}

#[inline]
pub(crate) fn prefetch_to_write(address: *const u8) {
    // SAFETY: a prefetch is only a hint. It never faults, and does nothing where it is not supported.
    unsafe { asm!("prefetchw [{}]", in(reg) address, options(nostack, readonly, preserves_flags)) }
}
