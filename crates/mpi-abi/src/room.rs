//! Memory of our own, for copies of the program's data.

use std::mem::MaybeUninit;
use std::ptr::NonNull;

use crate::abi::*;
use crate::error::{Error, Result};

/// Bytes that have no value yet, aligned for any element.
pub(crate) struct Room {
    /// Only its capacity is used.
    memory: Vec<MaybeUninit<u128>>,
    len: usize,
}

impl Room {
    pub(crate) const ALIGN: usize = align_of::<u128>();

    pub(crate) fn new(len: usize) -> Result<Self> {
        let mut memory = Vec::new();
        match memory.try_reserve_exact(len.div_ceil(size_of::<u128>())) {
            Ok(()) => Ok(Self { memory, len }),
            Err(_) => Err(Error::new(
                MPI_ERR_NO_MEM,
                format_args!("cannot allocate {len} bytes for a copy of the data"),
            )),
        }
    }

    /// They stay where they are while the room lives, wherever that moves.
    pub(crate) fn bytes(&mut self) -> NonNull<[u8]> {
        let start = NonNull::new(self.memory.as_mut_ptr()).expect("a vector's address");
        NonNull::slice_from_raw_parts(start.cast(), self.len)
    }
}
