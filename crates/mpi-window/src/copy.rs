//! Copies to and from a window's memory.
//!
//! # Safety
//! For every function: as for [`ptr::copy`].

use std::ptr;

/// A put this long would push more out of the caches than its target could find there.
const STREAMED: usize = 4 << 20;

/// As [`ptr::copy`], with no call for the size of a common element.
#[inline(always)]
pub(crate) unsafe fn copy(from: *const u8, to: *mut u8, len: usize) {
    // SAFETY: the caller's promise.
    unsafe { copy_for::<false>(from, to, len) }
}

/// As [`copy`], for bytes that another core will read.
#[inline(always)]
pub(crate) unsafe fn copy_away(from: *const u8, to: *mut u8, len: usize) {
    // SAFETY: the caller's promise.
    unsafe { copy_for::<true>(from, to, len) }
}

#[inline(always)]
unsafe fn copy_for<const ANOTHER: bool>(from: *const u8, to: *mut u8, len: usize) {
    let are_apart = || from.addr().abs_diff(to.addr()) >= len;
    // SAFETY: the caller's promise, and the copies that need it get bytes that lie apart.
    unsafe {
        match len {
            8 => ptr::copy(from, to, 8),
            4 => ptr::copy(from, to, 4),
            // Vector loops are the faster while the bytes are likely to be in the cache.
            ..=0x1_0000 if are_apart() => collectives::copy(from, to, len),
            STREAMED.. if ANOTHER && are_apart() => stream(from, to, len),
            _ => ptr::copy(from, to, len),
        }
    }
}

/// Copies at least a cache line of bytes that lie apart, past the caches where there is a way to.
#[inline(never)]
unsafe fn stream(from: *const u8, to: *mut u8, len: usize) {
    #[cfg(target_arch = "x86_64")]
    if is_x86_feature_detected!("avx") {
        // SAFETY: the caller's promise, and the processor has AVX.
        return unsafe { stream_vectors(from, to, len) };
    }
    // SAFETY: the caller's promise.
    unsafe { ptr::copy_nonoverlapping(from, to, len) }
}

#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "avx")]
unsafe fn stream_vectors(from: *const u8, to: *mut u8, len: usize) {
    use std::arch::x86_64::{__m256i, _mm_sfence, _mm256_loadu_si256, _mm256_stream_si256};

    use crate::heap::LINE;

    let start = to.addr().wrapping_neg() % LINE;
    let end = len - (len - start) % LINE;
    // SAFETY: all offsets are inside the caller's bytes, the streamed ones are whole aligned lines,
    // and the fence comes before anything else can touch those.
    unsafe {
        ptr::copy_nonoverlapping(from, to, start);
        for at in (start..end).step_by(size_of::<__m256i>()) {
            _mm256_stream_si256(to.add(at).cast(), _mm256_loadu_si256(from.add(at).cast()));
        }
        ptr::copy_nonoverlapping(from.add(end), to.add(end), len - end);
        _mm_sfence();
    }
}
