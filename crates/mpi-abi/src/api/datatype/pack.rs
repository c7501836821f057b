//! Packing into the program's own buffers. Packed data is what a message would carry.

use std::ptr::NonNull;

use super::{Type, too_many};
use crate::abi::*;
use crate::api::comm::Communicator;
use crate::arg::{Buffer, Count, Integer, Out};
use crate::error::Result;

/// The `len` bytes at `position` in a buffer of `size`. It moves `position` past them.
pub(super) fn advance(
    buffer: Buffer,
    size: Count,
    position: Out<impl Integer>,
    len: usize,
) -> Result<NonNull<[u8]>> {
    let (room, start) = (
        size.unsigned(MPI_ERR_COUNT)?,
        position.get().unsigned(MPI_ERR_ARG)?,
    );
    if len > room.saturating_sub(start) {
        return Err(size.but(
            MPI_ERR_TRUNCATE,
            format_args!("the data takes {len} bytes from position {start}"),
        ));
    }
    let base = buffer.holding(len)?;
    position.put_size(start + len)?;
    let start = NonNull::new(base.as_ptr().wrapping_add(start)).unwrap_or(base);
    Ok(NonNull::slice_from_raw_parts(start, len))
}

pub(crate) fn pack(
    input: Buffer,
    count: Count,
    datatype: Type,
    output: Buffer,
    size: Count,
    position: Out<impl Integer>,
    comm: Communicator,
) -> Result {
    comm.lend()?;
    let data = datatype.region(input, count)?;
    let packed = advance(output, size, position, data.len())?;
    // SAFETY: both buffers are valid for the call, and the standard keeps them apart.
    unsafe { data.copy_to(&packed.into()) };
    Ok(())
}

pub(crate) fn unpack(
    input: Buffer,
    size: Count,
    position: Out<impl Integer>,
    output: Buffer,
    count: Count,
    datatype: Type,
    comm: Communicator,
) -> Result {
    comm.lend()?;
    let data = datatype.region(output, count)?;
    let packed = advance(input, size, position, data.len())?;
    // SAFETY: both buffers are valid for the call, and the standard keeps them apart.
    unsafe { mpi_datatype::Region::from(packed).copy_to(&data) };
    Ok(())
}

pub(crate) fn size(
    count: Count,
    datatype: Type,
    comm: Communicator,
    size: Out<impl Integer>,
) -> Result {
    comm.lend()?;
    let len = datatype
        .find()?
        .layout()
        .packed_len(count.unsigned(MPI_ERR_COUNT)?);
    size.put_size(len.map_err(|_| too_many(count))?)
}
