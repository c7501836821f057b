//! Copying bytes, around a cliff in `memcpy`.

use std::ptr;

/// glibc copies more than this with `rep movsb`.
const VECTOR_COPY: usize = 2048;
/// From here on one `memcpy` is the faster, however the addresses lie.
const HUGE_COPY: usize = 4 << 20;

/// `ptr::copy_nonoverlapping`, under the same promises.
///
/// On AMD processors `rep movsb` is a third slower than a vector loop into memory that is not
/// cached, and several times slower when the destination lies a few bytes further into its page than
/// the source, as a large `malloc` does. So copies go in pieces too short for that instruction.
#[inline(always)]
pub(crate) unsafe fn copy(from: *const u8, to: *mut u8, len: usize) {
    // SAFETY: the caller's promises.
    unsafe {
        if len > VECTOR_COPY {
            in_pieces(from, to, len);
        } else {
            ptr::copy_nonoverlapping(from, to, len);
        }
    }
}

#[inline(never)]
unsafe fn in_pieces(from: *const u8, to: *mut u8, len: usize) {
    let piece = if len < HUGE_COPY { VECTOR_COPY } else { len };
    for at in (0..len).step_by(piece) {
        // SAFETY: the piece lies within the bytes that the caller vouches for.
        unsafe { ptr::copy_nonoverlapping(from.add(at), to.add(at), piece.min(len - at)) };
    }
}
