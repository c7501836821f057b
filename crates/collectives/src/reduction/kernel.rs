//! The loop that applies an operation to vectors, compiled for each instruction set.

use std::mem::MaybeUninit;

use bytemuck::Pod;

/// `kernel(left, right, out, len)` sets `out[i] = left[i] · right[i]` for the whole elements in
/// `len` bytes.
///
/// # Safety
/// All three are valid for `len` bytes, at any alignment. `out` equals or is apart from each operand.
pub(crate) type Kernel = unsafe fn(*const u8, *const u8, *mut u8, usize);

/// An operation on two values of `T`.
pub(super) trait Combine<T> {
    fn combine(left: T, right: T) -> T;
}

const LINE: usize = 64;

/// The [`Kernel`] of `O` on `T`, whose size divides a line.
pub(super) unsafe fn run<T: Pod, O: Combine<T>>(
    left: *const u8,
    right: *const u8,
    out: *mut u8,
    len: usize,
) {
    const { assert!(LINE.is_multiple_of(size_of::<T>())) };
    let (lines, rest) = (len / LINE, len % LINE);
    let done = len - rest;
    // SAFETY: the caller's promise, for the bytes after the whole lines and then for those lines.
    unsafe {
        elements::<T, O>(
            left.add(done).cast(),
            right.add(done).cast(),
            out.add(done).cast(),
            rest / size_of::<T>(),
        );
        if lines > 0 {
            widest::<T, O>(left, right, out, lines);
        }
    }
}

#[inline(always)]
unsafe fn elements<T: Pod, O: Combine<T>>(
    left: *const T,
    right: *const T,
    out: *mut T,
    count: usize,
) {
    for i in 0..count {
        // SAFETY: the caller vouches for `count` elements behind each pointer.
        unsafe {
            out.add(i).write_unaligned(O::combine(
                left.add(i).read_unaligned(),
                right.add(i).read_unaligned(),
            ))
        }
    }
}

/// Reads a whole line before writing any of it, so that it vectorises although `out` may be an
/// operand.
#[inline(always)]
unsafe fn by_line<T: Pod, O: Combine<T>>(
    left: *const u8,
    right: *const u8,
    out: *mut u8,
    lines: usize,
) {
    for at in (0..lines).map(|line| line * LINE) {
        let mut result = MaybeUninit::<[u8; LINE]>::uninit();
        // SAFETY: the caller vouches for `lines` lines, and `elements` fills all of `result`.
        unsafe {
            elements::<T, O>(
                left.add(at).cast(),
                right.add(at).cast(),
                result.as_mut_ptr().cast(),
                LINE / size_of::<T>(),
            );
            out.add(at).cast::<[u8; LINE]>().write(result.assume_init());
        }
    }
}

/// [`by_line`] with the widest vectors that this processor has.
#[inline(never)]
unsafe fn widest<T: Pod, O: Combine<T>>(
    left: *const u8,
    right: *const u8,
    out: *mut u8,
    lines: usize,
) {
    #[cfg(target_arch = "x86_64")]
    macro_rules! try_with {
        ($($feature:tt),+) => {{
            $(#[target_feature(enable = $feature)])+
            unsafe fn variant<T: Pod, O: Combine<T>>(left: *const u8, right: *const u8, out: *mut u8, lines: usize) {
                // SAFETY: the caller's promise.
                unsafe { by_line::<T, O>(left, right, out, lines) }
            }
            if $(is_x86_feature_detected!($feature))&&+ {
                // SAFETY: the caller's promise, and the features were just detected.
                return unsafe { variant::<T, O>(left, right, out, lines) };
            }
        }};
    }
    #[cfg(target_arch = "x86_64")]
    {
        try_with!("avx512bw", "avx512dq");
        try_with!("avx2");
    }
    // SAFETY: the caller's promise.
    unsafe { by_line::<T, O>(left, right, out, lines) }
}
