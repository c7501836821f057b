//! Which kernel copies to and from a window's memory.

use std::ptr;

use copy_kernels::{Method, raw};

/// Vector loops are the faster while the bytes are likely to be in the cache.
const CACHED: usize = 64 << 10;
/// A put this long would push more out of the caches than its target could find there.
const STREAMED: usize = 4 << 20;

/// Copies `len` bytes, which may overlap, for this core to read.
///
/// # Safety
/// `from` must be readable and `to` writable for `len` bytes.
#[inline]
pub(crate) unsafe fn copy(from: *const u8, to: *mut u8, len: usize) {
    // SAFETY: the caller vouches for both sides.
    unsafe { copy_for::<false>(from, to, len) }
}

/// As [`copy`], for this core or `ANOTHER` to read. The size of a common element takes no call.
///
/// # Safety
/// `from` must be readable and `to` writable for `len` bytes.
#[inline(always)]
pub(crate) unsafe fn copy_for<const ANOTHER: bool>(from: *const u8, to: *mut u8, len: usize) {
    let are_apart = || from.addr().abs_diff(to.addr()) >= len;
    // SAFETY: the caller vouches for both sides, and the kernels get only bytes that lie apart.
    unsafe {
        match len {
            8 => ptr::copy(from, to, 8),
            4 => ptr::copy(from, to, 4),
            ..=CACHED if are_apart() => raw::copy(from, to, len),
            STREAMED.. if ANOTHER && are_apart() => {
                raw::copy_with(Method::Streaming, from, to, len)
            }
            _ => ptr::copy(from, to, len),
        }
    }
}
