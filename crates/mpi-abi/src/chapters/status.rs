//! Reading and writing statuses.

use std::ffi::c_int;

use super::datatype::Type;
use crate::abi::*;
use crate::arg::{Arg, Int, Integer, Out};
use crate::error::Result;

pub(crate) fn get_count(status: MPI_Status, datatype: Type, count: Out<impl Integer>) -> Result {
    count.put_size(whole(status.bytes(), datatype.get()?.extent()))
}

pub(crate) fn get_elements(status: MPI_Status, datatype: Type, count: Out<impl Integer>) -> Result {
    let datatype = datatype.get()?;
    count.put_size(whole(status.bytes(), datatype.extent() / datatype.parts()))
}

/// How many units make `bytes`, or a size that no output holds if some bytes are left over.
fn whole(bytes: usize, unit: usize) -> usize {
    if bytes.is_multiple_of(unit) {
        bytes / unit.max(1)
    } else {
        usize::MAX
    }
}

pub(crate) fn set_elements(status: Out<MPI_Status>, datatype: Type, count: Arg<i64>) -> Result {
    let bytes = datatype.bytes(count)? / datatype.get()?.parts();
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
