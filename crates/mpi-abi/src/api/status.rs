//! Reading and writing statuses.

use std::ffi::c_int;

use super::datatype::Type;
use crate::abi::*;
use crate::arg::{Arg, Int, Integer, Out};
use crate::error::Result;

/// A size that no output holds, and so becomes `MPI_UNDEFINED`.
const UNDEFINED: usize = usize::MAX;

pub(crate) fn get_count(status: MPI_Status, datatype: Type, count: Out<impl Integer>) -> Result {
    let (bytes, size) = (status.bytes(), datatype.size()?);
    count.put_size(if bytes.is_multiple_of(size) {
        bytes / size.max(1)
    } else {
        UNDEFINED
    })
}

pub(crate) fn get_elements(status: MPI_Status, datatype: Type, count: Out<impl Integer>) -> Result {
    let values = datatype.inspect(|layout| layout.values_in(status.bytes()))?;
    count.put_size(values.unwrap_or(UNDEFINED))
}

pub(crate) fn set_elements(status: Out<MPI_Status>, datatype: Type, count: Arg<i64>) -> Result {
    let values = count.unsigned(MPI_ERR_COUNT)?;
    let bytes = datatype.inspect(|layout| layout.bytes_of(values))?;
    let bytes = bytes.ok_or_else(|| count.but(MPI_ERR_COUNT, "no message holds that many"))?;
    status.put(status.value.get().with_bytes(bytes))
}

pub(crate) fn test_cancelled(status: MPI_Status, flag: Out<c_int>) -> Result {
    flag.put(status.cancelled())
}

pub(crate) fn set_cancelled(status: Out<MPI_Status>, flag: Int) -> Result {
    status.put(status.value.get().with_cancelled(flag.value != 0))
}

type Field = fn(&mut MPI_Status) -> &mut c_int;

pub(crate) fn get(mut status: MPI_Status, value: Out<c_int>, field: Field) -> Result {
    value.put(*field(&mut status))
}

pub(crate) fn set(status: Out<MPI_Status>, value: Int, field: Field) -> Result {
    let mut changed = status.value.get();
    *field(&mut changed) = value.value;
    status.put(changed)
}
