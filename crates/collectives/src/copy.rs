//! Copying bytes, around a cliff in `memcpy`.

use std::ptr;

/// glibc copies more than this with `rep movsb`.
const VECTOR_COPY: usize = 2048;
/// From here on one `memcpy` is the faster, however the addresses lie.
const HUGE_COPY: usize = 4 << 20;

/// `ptr::copy_nonoverlapping`, at an even speed whatever the addresses.
///
/// On AMD processors `rep movsb` is a third slower than a vector loop into memory that is not
/// cached, and several times slower when the destination lies a few bytes further into its page than
/// the source, as a large `malloc` does. So copies go in pieces too short for that instruction.
///
/// # Safety
/// As for [`ptr::copy_nonoverlapping`].
#[inline(always)]
pub unsafe fn copy(from: *const u8, to: *mut u8, len: usize) {
    // SAFETY: the caller's promises.
    unsafe {
        match len {
            // The commonest short lengths, which are not worth a call.
            8..=16 => by_ends::<u64>(from, to, len),
            0 => {}
            17..=32 => by_ends::<u128>(from, to, len),
            4..8 => by_ends::<u32>(from, to, len),
            _ if len <= VECTOR_COPY => ptr::copy_nonoverlapping(from, to, len),
            _ => in_pieces(from, to, len),
        }
    }
}

/// Copies from one to two `T` of bytes, as two moves that may overlap.
#[inline(always)]
unsafe fn by_ends<T>(from: *const u8, to: *mut u8, len: usize) {
    for at in [0, len - size_of::<T>()] {
        // SAFETY: both ends lie within the bytes that the caller vouches for.
        unsafe { ptr::copy_nonoverlapping(from.add(at), to.add(at), size_of::<T>()) };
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
