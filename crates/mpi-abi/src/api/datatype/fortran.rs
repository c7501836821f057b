//! The types that match Fortran's kinds, as gfortran has them.

use std::collections::BTreeMap;
use std::ffi::c_int;

use super::predefined::Predefined;
use super::{Contents, make, publish};
use crate::abi::*;
use crate::arg::{Int, Out};
use crate::error::{Error, Result};
use crate::sync::Guarded;

/// Equal arguments give the same handle, which is never freed.
static MADE: Guarded<BTreeMap<(c_int, Vec<c_int>), MPI_Datatype>> = Guarded::new(BTreeMap::new());

/// Decimal digits of precision and of range, and the real and complex types that have them.
const REALS: &[(c_int, c_int, [MPI_Datatype; 2])] = &[
    (6, 37, [MPI_REAL4, MPI_COMPLEX8]),
    (15, 307, [MPI_REAL8, MPI_COMPLEX16]),
    #[cfg(target_arch = "x86_64")]
    (18, 4931, [MPI_LONG_DOUBLE, MPI_C_LONG_DOUBLE_COMPLEX]),
    (33, 4931, [MPI_REAL16, MPI_COMPLEX32]),
];

/// Decimal digits of range, and the type that has them.
const INTEGERS: [(c_int, MPI_Datatype); 5] = [
    (2, MPI_INTEGER1),
    (4, MPI_INTEGER2),
    (9, MPI_INTEGER4),
    (18, MPI_INTEGER8),
    (38, MPI_INTEGER16),
];

/// A real or complex type, by `combiner`. Either demand may be `MPI_UNDEFINED`, which any kind meets.
pub(crate) fn real(precision: Int, range: Int, new: Out<MPI_Datatype>, combiner: c_int) -> Result {
    let (p, r) = (precision.value, range.value);
    let kind = REALS.iter().find(|kind| p <= kind.0 && r <= kind.1);
    let Some((.., types)) = kind.filter(|_| [p, r] != [MPI_UNDEFINED; 2]) else {
        return Err(Error::new(
            MPI_ERR_ARG,
            format_args!("no kind of real has precision {p} and range {r}"),
        ));
    };
    new.put(parameterized(
        combiner,
        &[p, r],
        types[usize::from(combiner == MPI_COMBINER_F90_COMPLEX)],
    )?)
}

pub(crate) fn integer(range: Int, new: Out<MPI_Datatype>) -> Result {
    let kind = INTEGERS.iter().find(|kind| range.value <= kind.0);
    let (_, named) =
        kind.ok_or_else(|| range.but(MPI_ERR_ARG, "no kind of integer has that range"))?;
    new.put(parameterized(
        MPI_COMBINER_F90_INTEGER,
        &[range.value],
        *named,
    )?)
}

fn parameterized(
    combiner: c_int,
    arguments: &[c_int],
    named: MPI_Datatype,
) -> Result<MPI_Datatype> {
    MADE.with(|made| {
        let key = (combiner, arguments.to_vec());
        if let Some(&handle) = made.get(&key) {
            return Ok(handle);
        }
        let (named, contents) = (
            Predefined::named(named),
            Contents::new(combiner, false).integers(arguments),
        );
        let handle = publish(make::define(named.layout().clone(), contents)?, true)?;
        made.insert(key, handle);
        Ok(handle)
    })
}

/// The handle of the type that was made with `contents`.
pub(super) fn handle_of(contents: &Contents) -> MPI_Datatype {
    MADE.with(|made| made[&(contents.combiner, contents.integers.clone())])
}

pub(crate) fn match_size(class: Int, size: Int, datatype: Out<MPI_Datatype>) -> Result {
    let candidates: &[_] = match class.value {
        MPI_TYPECLASS_INTEGER => &INTEGERS.map(|kind| kind.1),
        MPI_TYPECLASS_REAL => &[MPI_REAL2, MPI_REAL4, MPI_REAL8, MPI_REAL16],
        MPI_TYPECLASS_COMPLEX => &[MPI_COMPLEX4, MPI_COMPLEX8, MPI_COMPLEX16, MPI_COMPLEX32],
        _ => return Err(class.but(MPI_ERR_ARG, "that is no type class")),
    };
    let found = candidates
        .iter()
        .find(|&&handle| Predefined::named(handle).size() as c_int == size.value);
    datatype
        .put(*found.ok_or_else(|| size.but(MPI_ERR_ARG, "no type of that class has that size"))?)
}

pub(crate) fn clear() {
    MADE.with(BTreeMap::clear);
}
