//! Questions about the ABI, and about the Fortran types that the library was built for.

use std::ffi::c_int;

use super::info;
use crate::abi::*;
use crate::arg::{Buffer, Int, Out};
use crate::error::{Error, Result};

const DEFAULT_SIZES: [(&str, usize); 4] = [
    ("logical", 4),
    ("integer", 4),
    ("real", 4),
    ("double_precision", 8),
];

/// Fortran's optional types, all of which are datatypes here.
const OPTIONAL_TYPES: &str = "logical1 logical2 logical4 logical8 logical16 integer1 integer2 \
    integer4 integer8 integer16 real2 real4 real8 real16 complex4 complex8 complex16 complex32 \
    double_complex";

fn size_pair((name, size): (&str, usize)) -> (String, String) {
    (format!("mpi_{name}_size"), size.to_string())
}

/// Answers under the MPICH ABI too, as MPICH does.
pub(crate) fn get_info(new: Out<MPI_Info>) -> Result {
    let sizes = [
        ("aint", size_of::<MPI_Aint>()),
        ("count", size_of::<MPI_Count>()),
        ("offset", size_of::<MPI_Offset>()),
    ];
    info::publish(sizes.map(size_pair), new)
}

pub(crate) fn get_fortran_info(new: Out<MPI_Info>) -> Result {
    let supported = |name| (format!("mpi_{name}_supported"), "true".to_owned());
    let optional = OPTIONAL_TYPES.split(' ').map(supported);
    let sizes = DEFAULT_SIZES.map(size_pair);
    info::publish(sizes.into_iter().chain(optional), new)
}

pub(crate) fn get_fortran_booleans(
    size: Int,
    truth: Buffer,
    falsehood: Buffer,
    is_set: Out<c_int>,
) -> Result {
    let bytes = size.unsigned(MPI_ERR_ARG)?;
    if !matches!(bytes, 1 | 2 | 4 | 8 | 16) {
        return Err(size.but(MPI_ERR_ARG, "no LOGICAL has that size"));
    }
    for (buffer, value) in [(truth, 1), (falsehood, 0)] {
        let lowest = if cfg!(target_endian = "big") {
            bytes - 1
        } else {
            0
        };
        let logical = buffer.holding(bytes)?;
        // SAFETY: the buffer holds a LOGICAL of that size.
        unsafe {
            logical.write_bytes(0, bytes);
            logical.add(lowest).write(value);
        }
    }
    is_set.put(true)
}

/// The standard lets a program describe its Fortran only to a library that knows of none.
pub(crate) fn set_fortran() -> Result {
    let message = "Fortran's types are already set, as MPI_Abi_get_fortran_info reports them";
    Err(Error::new(MPI_ERR_ABI, message))
}
