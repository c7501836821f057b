//! The caller's memory, as the engine sees it. Typed memory is packed straight into the transport's
//! buffers and unpacked straight out of them.

use std::ptr::NonNull;

use collectives::Landing;
use eager_rndv::{Pack, Unpack};
use mpi_datatype::Region;

const _: () = assert!(eager_rndv::GRAIN.is_multiple_of(Landing::PIECE_ALIGNMENT));
// Moving these is much of what a short message costs.
const _: () = assert!(size_of::<Source>() == size_of::<&[u8]>());

/// Data to send.
pub(crate) struct Source(Region);

/// Where a message goes.
pub(crate) enum Place {
    Landing(Landing),
    Typed(Region),
}

impl Source {
    /// # Safety
    /// `data` must stay readable and unchanged until the send has ended.
    #[inline]
    pub(crate) unsafe fn new(data: impl Into<Region>) -> Self {
        Self(data.into())
    }
}

impl Place {
    /// # Safety
    /// The landing's memory must be the receive's alone until it has ended.
    #[inline]
    pub(crate) unsafe fn new(landing: Landing) -> Self {
        Self::Landing(landing)
    }

    /// # Safety
    /// As for [`new`](Self::new).
    #[inline(always)]
    pub(crate) unsafe fn of(region: impl Into<Region>) -> Self {
        match region.into() {
            Region::Bytes(bytes) => Self::Landing(Landing::plain(bytes)),
            typed => Self::Typed(typed),
        }
    }
}

impl Pack for Source {
    #[inline]
    fn packed_len(&self) -> usize {
        self.0.len()
    }

    #[inline(always)]
    fn pack(&mut self, offset: usize, into: &mut [u8]) {
        match self.contiguous() {
            Some(mut bytes) => bytes.pack(offset, into),
            // SAFETY: the send has not ended, and `into` is the transport's.
            None => unsafe { self.0.pack(offset, into) },
        }
    }

    #[inline]
    fn contiguous(&self) -> Option<&[u8]> {
        // SAFETY: the engine looks only while the send runs, for which `new` was promised them.
        self.0.as_bytes().map(|bytes| unsafe { bytes.as_ref() })
    }
}

impl Unpack for Place {
    #[inline]
    fn accept(&mut self, len: usize) -> usize {
        len.min(match self {
            Self::Landing(landing) => landing.capacity(),
            Self::Typed(region) => region.len(),
        })
    }

    #[inline(always)]
    fn unpack(&mut self, offset: usize, from: &[u8]) {
        // SAFETY: the receive has not ended, `from` is the transport's, and offsets are whole grains.
        unsafe {
            match self {
                Self::Landing(landing) => landing.deliver(offset, from),
                Self::Typed(region) => region.unpack(offset, from),
            }
        }
    }

    fn contiguous(&mut self) -> Option<NonNull<[u8]>> {
        match self {
            Self::Landing(landing) => landing.as_plain(),
            Self::Typed(_) => None,
        }
    }

    fn read_back(&mut self, into: &mut [u8]) -> bool {
        let region = match self {
            Self::Landing(landing) => landing.as_plain().map(Region::from),
            Self::Typed(region) => Some(region.clone()),
        };
        // SAFETY: the receive has not been collected, and has written the bytes that are asked for.
        region.is_some_and(|region| unsafe {
            region.pack(0, into);
            true
        })
    }
}

/// A landing that the engine may finish with before it needs a request. It is lighter than a
/// [`Place`], and plain bytes are light enough to stay in registers.
pub(crate) struct Brief<L>(L);

impl<L> Brief<L> {
    /// # Safety
    /// As for [`Place::new`].
    #[inline]
    pub(crate) unsafe fn new(landing: L) -> Self {
        Self(landing)
    }
}

impl<L: Into<Landing>> From<Brief<L>> for Place {
    #[inline]
    fn from(Brief(landing): Brief<L>) -> Self {
        Self::Landing(landing.into())
    }
}

impl<L: Copy + Into<Landing>> Unpack for Brief<L> {
    #[inline]
    fn accept(&mut self, len: usize) -> usize {
        len.min(self.0.into().capacity())
    }

    #[inline(always)]
    fn unpack(&mut self, offset: usize, from: &[u8]) {
        // SAFETY: as for a `Place`.
        unsafe { self.0.into().deliver(offset, from) }
    }
}
