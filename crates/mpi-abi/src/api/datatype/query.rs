//! Sizes, bounds, names and addresses.

use std::ffi::c_int;

use super::predefined::Predefined;
use super::{NAMES, Type};
use crate::abi::*;
use crate::arg::{Arg, Buffer, Cells, Integer, Out, Slice};
use crate::error::Result;

/// Sets a distance in bytes, for which every output is as wide as an address.
fn put_distance<T: Integer + TryFrom<isize>>(out: Out<T>, distance: isize) -> Result {
    out.put(T::try_from(distance).unwrap_or(T::from(MPI_UNDEFINED as i16)))
}

#[inline]
pub(crate) fn size(datatype: Type, size: Out<impl Integer>) -> Result {
    size.put_size(datatype.size()?)
}

pub(crate) fn extent(datatype: Type, extent: Out<MPI_Aint>) -> Result {
    extent.put(datatype.find()?.layout().extent())
}

pub(crate) fn lower_bound(datatype: Type, bound: Out<MPI_Aint>) -> Result {
    bound.put(datatype.find()?.layout().lower_bound())
}

pub(crate) fn upper_bound(datatype: Type, bound: Out<MPI_Aint>) -> Result {
    let found = datatype.find()?;
    bound.put(found.layout().lower_bound() + found.layout().extent())
}

pub(crate) fn get_extent<T: Integer + TryFrom<isize>>(
    datatype: Type,
    bound: Out<T>,
    extent: Out<T>,
) -> Result {
    let found = datatype.find()?;
    put_distance(bound, found.layout().lower_bound())?;
    put_distance(extent, found.layout().extent())
}

pub(crate) fn get_true_extent<T: Integer + TryFrom<isize>>(
    datatype: Type,
    bound: Out<T>,
    extent: Out<T>,
) -> Result {
    let found = datatype.find()?;
    put_distance(bound, found.layout().true_lower_bound())?;
    extent.put_size(found.layout().true_extent())
}

pub(crate) fn set_name(datatype: Type, name: Slice<u8>) -> Result {
    datatype.check()?;
    NAMES.with(|names| names.insert(datatype.value.0, name.value.trim_ascii_end().into()));
    Ok(())
}

pub(crate) fn get_name(datatype: Type, name: Cells<u8>, length: Out<c_int>) -> Result {
    let default = match datatype.value {
        MPI_DATATYPE_NULL => "MPI_DATATYPE_NULL",
        _ => datatype
            .check()
            .map(|()| datatype.predefined().map_or("", |found| found.name))?,
    };
    length.put(NAMES.with(|names| {
        name.put_text(
            names
                .get(&datatype.value.0)
                .map_or(default.as_bytes(), Vec::as_slice),
        )
    }))
}

/// Only the named pairs can be reduced, so any other is null.
pub(crate) fn get_value_index(value: Type, index: Type, pair: Out<MPI_Datatype>) -> Result {
    value.check()?;
    index.check()?;
    let named = Predefined::all().find(|found| found.pair() == Some([value.value, index.value]));
    pair.put(named.map_or(MPI_DATATYPE_NULL, |found| found.handle))
}

pub(crate) fn get_address(location: Buffer, address: Out<MPI_Aint>) -> Result {
    address.put(location.address() as MPI_Aint)
}

pub(crate) fn aint_add(base: Arg<MPI_Aint>, displacement: Arg<MPI_Aint>) -> MPI_Aint {
    base.value.wrapping_add(displacement.value)
}

pub(crate) fn aint_diff(first: Arg<MPI_Aint>, second: Arg<MPI_Aint>) -> MPI_Aint {
    first.value.wrapping_sub(second.value)
}
