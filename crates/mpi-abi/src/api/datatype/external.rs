//! The portable representation "external32": big-endian, with sizes that the standard fixes.

use super::pack::advance;
use super::{Type, too_many};
use crate::abi::*;
use crate::arg::{Buffer, Count, Integer, Out, Slice};
use crate::error::Result;

fn external_len(name: Slice<u8>, count: Count, datatype: Type) -> Result<usize> {
    if name.value != b"external32" {
        return Err(name.error(MPI_ERR_UNSUPPORTED_DATAREP, "must be \"external32\""));
    }
    let items = count.unsigned(MPI_ERR_COUNT)?;
    let len = datatype.inspect(|layout| layout.external32_len(items))?;
    len.map_err(|_| too_many(count))
}

pub(crate) fn pack(
    name: Slice<u8>,
    input: Buffer,
    count: Count,
    datatype: Type,
    output: Buffer,
    size: Count,
    position: Out<impl Integer>,
) -> Result {
    let data = datatype.region(input, count)?;
    let external = advance(output, size, position, external_len(name, count, datatype)?)?;
    // SAFETY: both buffers are valid for the call, and the standard keeps them apart.
    Ok(unsafe {
        let pack = |offset, piece: &mut [u8]| {
            data.pack(offset, piece);
            Ok(())
        };
        datatype
            .layout()?
            .encode_external32(count.value as usize, &mut *external.as_ptr(), pack)
    }?)
}

pub(crate) fn unpack(
    name: Slice<u8>,
    input: Buffer,
    size: Count,
    position: Out<impl Integer>,
    output: Buffer,
    count: Count,
    datatype: Type,
) -> Result {
    let data = datatype.region(output, count)?;
    let external = advance(input, size, position, external_len(name, count, datatype)?)?;
    // SAFETY: both buffers are valid for the call, and the standard keeps them apart.
    Ok(unsafe {
        let unpack = |offset, piece: &[u8]| {
            data.unpack(offset, piece);
            Ok(())
        };
        datatype
            .layout()?
            .decode_external32(count.value as usize, external.as_ref(), unpack)
    }?)
}

pub(crate) fn size(
    name: Slice<u8>,
    count: Count,
    datatype: Type,
    size: Out<impl Integer>,
) -> Result {
    size.put_size(external_len(name, count, datatype)?)
}
