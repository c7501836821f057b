//! The caller's memory, as the engine sees it.

use std::ptr::NonNull;

use collectives::Landing;
use eager_rndv::{Pack, Unpack};

const _: () = assert!(eager_rndv::GRAIN.is_multiple_of(Landing::PIECE_ALIGNMENT));

/// Bytes to send.
pub(super) struct Source(NonNull<[u8]>);

/// Where a message goes.
pub(super) struct Place(Landing);

// SAFETY: whoever made it vouched for the memory on every thread that uses the runtime.
unsafe impl Send for Source {}

impl Source {
    /// # Safety
    /// `bytes` must stay readable and unchanged until the send has ended.
    #[inline(always)]
    pub(super) unsafe fn new(bytes: NonNull<[u8]>) -> Self {
        Self(bytes)
    }

    #[inline(always)]
    fn bytes(&self) -> &[u8] {
        // SAFETY: the engine looks only while the send runs, for which `new` was promised them.
        unsafe { self.0.as_ref() }
    }
}

impl Place {
    /// # Safety
    /// The landing's memory must be the receive's alone until it has ended.
    #[inline(always)]
    pub(super) unsafe fn new(landing: Landing) -> Self {
        Self(landing)
    }
}

impl Pack for Source {
    #[inline(always)]
    fn packed_len(&self) -> usize {
        self.0.len()
    }

    #[inline(always)]
    fn pack(&mut self, offset: usize, into: &mut [u8]) {
        self.bytes().pack(offset, into);
    }

    #[inline(always)]
    fn contiguous(&self) -> Option<&[u8]> {
        Some(self.bytes())
    }
}

impl Unpack for Place {
    #[inline(always)]
    fn accept(&mut self, len: usize) -> usize {
        len.min(self.0.capacity())
    }

    #[inline(always)]
    fn unpack(&mut self, offset: usize, from: &[u8]) {
        // SAFETY: the receive has not ended, `from` is the transport's, and offsets are whole grains.
        unsafe { self.0.deliver(offset, from) }
    }

    fn contiguous(&mut self) -> Option<NonNull<[u8]>> {
        self.0.as_plain()
    }
}
