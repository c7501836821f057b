//! Temporary memory for schedules.

use crate::InvalidCall;

#[derive(Clone, Copy)]
#[repr(C, align(64))]
struct Line([u8; 64]);

/// Temporary memory, aligned for any element.
#[derive(Default)]
pub(crate) struct Scratch(Vec<Line>);

impl Scratch {
    #[inline]
    pub(crate) fn len(&self) -> usize {
        self.0.len() * size_of::<Line>()
    }

    #[inline]
    pub(crate) fn as_mut_ptr(&mut self) -> *mut u8 {
        self.0.as_mut_ptr().cast()
    }

    /// Makes room for `bytes`, without keeping the contents.
    pub(crate) fn grow(&mut self, bytes: usize) -> Result<(), InvalidCall> {
        if self.len() < bytes {
            let lines = bytes.div_ceil(size_of::<Line>());
            self.0 = Vec::new();
            self.0
                .try_reserve_exact(lines)
                .map_err(|_| InvalidCall::OutOfMemory { bytes })?;
            self.0.resize(lines, Line([0; 64]));
        }
        Ok(())
    }
}
