//! Copies to and from a window's memory.
//!
//! # Safety
//! For every function: as for [`ptr::copy`].

use std::ptr;

use copy_kernels::Method;
use copy_kernels::raw::copy_with;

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
            ..=0x1_0000 if are_apart() => copy_kernels::raw::copy(from, to, len),
            STREAMED.. if ANOTHER && are_apart() => copy_with(Method::Streaming, from, to, len),
            _ => ptr::copy(from, to, len),
        }
    }
}
