//! Bytes that need not be contiguous.

use std::ptr::NonNull;

use mpi_datatype::Region;

/// Some bytes of a target or an origin.
pub(crate) trait Place {
    /// Where they start, if they lie in one piece.
    fn contiguous(&self) -> Option<NonNull<u8>>;

    /// Copies them to `into`.
    ///
    /// # Safety
    /// The place must be readable, and have as many bytes as `into`.
    unsafe fn gather(&self, into: &mut [u8]);

    /// Sets them to `from`.
    ///
    /// # Safety
    /// The place must be writable, and have as many bytes as `from`.
    unsafe fn scatter(&self, from: &[u8]);
}

/// The bytes of a region from some offset on.
#[derive(Clone, Copy)]
pub(crate) struct Piece<'a>(pub(crate) &'a Region, pub(crate) usize);

impl Place for Piece<'_> {
    #[inline]
    fn contiguous(&self) -> Option<NonNull<u8>> {
        NonNull::new(
            self.0
                .as_bytes()?
                .cast::<u8>()
                .as_ptr()
                .wrapping_add(self.1),
        )
    }

    unsafe fn gather(&self, into: &mut [u8]) {
        // SAFETY: the caller says that the region is readable there.
        unsafe { self.0.pack(self.1, into) }
    }

    unsafe fn scatter(&self, from: &[u8]) {
        // SAFETY: the caller says that the region is writable there.
        unsafe { self.0.unpack(self.1, from) }
    }
}

impl<'a> Piece<'a> {
    /// Adds its first `len` bytes to `buffer`.
    ///
    /// # Safety
    /// It must have that many readable bytes.
    #[inline]
    pub(crate) unsafe fn append(self, len: usize, buffer: &mut Vec<u8>) {
        let before = buffer.len();
        // SAFETY: either way reads the `len` bytes that the caller vouches for.
        unsafe {
            match self.contiguous() {
                _ if len == 0 => {}
                Some(start) => {
                    buffer.extend_from_slice(NonNull::slice_from_raw_parts(start, len).as_ref());
                }
                None => {
                    buffer.resize(before + len, 0);
                    self.gather(&mut buffer[before..]);
                }
            }
        }
    }

    /// Its first `len` bytes, where they are or else in `buffer`.
    ///
    /// # Safety
    /// It must have that many readable bytes, which do not change while the result is used.
    pub(crate) unsafe fn packed(self, len: usize, buffer: &'a mut Vec<u8>) -> &'a [u8] {
        // SAFETY: either way reads the `len` bytes that the caller vouches for.
        unsafe {
            if let Some(start) = self.contiguous() {
                return NonNull::slice_from_raw_parts(start, len).as_ref();
            }
            buffer.clear();
            self.append(len, buffer);
        }
        buffer
    }
}
