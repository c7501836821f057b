//! The types and constants of the ABI, under their C names: those of the MPICH ABI, or with the
//! feature `standard-abi` those of MPI 5.

#![expect(non_camel_case_types, non_snake_case, reason = "these are C's names")]

use std::ffi::{c_int, c_void};

include!(concat!(env!("OUT_DIR"), "/types.rs"));

/// The integer that is as wide as a handle.
#[cfg(not(feature = "standard-abi"))]
pub type Bits = u32;
/// The integer that is as wide as a handle.
#[cfg(feature = "standard-abi")]
pub type Bits = usize;

impl MPI_Datatype {
    /// The bound of [`Self::slot`].
    pub const SLOTS: usize = 256;

    /// A number that tells the predefined datatypes apart.
    pub const fn slot(self) -> usize {
        // The low byte does, but for MPICH's pairs, which have the top bit set.
        (self.0 | (self.0 >> 24) & 0x80) as u8 as usize
    }
}

/// What a receive learnt of its message.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct MPI_Status {
    #[cfg(not(feature = "standard-abi"))]
    hidden: Hidden,
    /// The sender's rank.
    pub MPI_SOURCE: c_int,
    /// The message's tag.
    pub MPI_TAG: c_int,
    /// Set only by calls that complete several requests and return `MPI_ERR_IN_STATUS`.
    pub MPI_ERROR: c_int,
    #[cfg(feature = "standard-abi")]
    hidden: Hidden,
    #[cfg(feature = "standard-abi")]
    spare: [c_int; 3],
}

/// The part of a status that programs reach only through functions.
#[derive(Clone, Copy)]
#[repr(C)]
struct Hidden {
    count_lo: u32,
    count_hi_and_cancelled: u32,
}

/// The same in Fortran 2008.
pub type MPI_F08_status = MPI_Status;

impl MPI_Status {
    /// The status of a request that received nothing.
    pub(crate) const EMPTY: Self = Self::new(MPI_ANY_SOURCE, MPI_ANY_TAG, 0);
    /// The status of a receive from `MPI_PROC_NULL`.
    pub(crate) const FROM_NOBODY: Self = Self::new(MPI_PROC_NULL, MPI_ANY_TAG, 0);

    pub(crate) const fn new(source: c_int, tag: c_int, bytes: usize) -> Self {
        let empty = Self {
            hidden: Hidden {
                count_lo: 0,
                count_hi_and_cancelled: 0,
            },
            MPI_SOURCE: source,
            MPI_TAG: tag,
            MPI_ERROR: MPI_SUCCESS,
            #[cfg(feature = "standard-abi")]
            spare: [0; 3],
        };
        empty.with_bytes(bytes)
    }

    pub(crate) const fn bytes(self) -> usize {
        (self.hidden.count_hi_and_cancelled as usize >> 1) << 32 | self.hidden.count_lo as usize
    }

    pub(crate) const fn with_bytes(mut self, bytes: usize) -> Self {
        self.hidden.count_lo = bytes as u32;
        self.hidden.count_hi_and_cancelled = ((bytes >> 32) as u32) << 1 | self.cancelled() as u32;
        self
    }

    pub(crate) const fn cancelled(self) -> bool {
        self.hidden.count_hi_and_cancelled & 1 == 1
    }

    pub(crate) const fn with_cancelled(mut self, cancelled: bool) -> Self {
        self.hidden.count_hi_and_cancelled =
            self.hidden.count_hi_and_cancelled & !1 | cancelled as u32;
        self
    }
}
