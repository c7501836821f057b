//! Copying bytes, around a cliff in `memcpy`.

use std::ptr;

const PAGE: usize = 4096;
/// glibc copies more than this with `rep movsb`.
const VECTOR_COPY: usize = 2048;

/// `ptr::copy_nonoverlapping`, under the same promises.
///
/// On AMD processors `rep movsb` is several times slower when the destination lies a few bytes
/// further into its page than the source. That is the usual case for a large `malloc` (a page plus
/// 16) filled from an aligned ring, so such copies go in pieces too short for that instruction.
#[inline(always)]
pub(crate) unsafe fn copy(from: *const u8, to: *mut u8, len: usize) {
    // SAFETY: the caller's promises.
    unsafe {
        if len > VECTOR_COPY && (1..64).contains(&(to.addr().wrapping_sub(from.addr()) % PAGE)) {
            in_pieces(from, to, len);
        } else {
            ptr::copy_nonoverlapping(from, to, len);
        }
    }
}

#[inline(never)]
unsafe fn in_pieces(from: *const u8, to: *mut u8, len: usize) {
    for at in (0..len).step_by(VECTOR_COPY) {
        // SAFETY: the piece lies within the bytes that the caller vouches for.
        unsafe { ptr::copy_nonoverlapping(from.add(at), to.add(at), VECTOR_COPY.min(len - at)) };
    }
}
