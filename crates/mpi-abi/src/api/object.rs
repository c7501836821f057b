//! What attributes and error handlers need to know of the objects that carry them.

use std::ffi::c_int;

use super::fortran::Convertible;
use crate::abi::*;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Kind(pub(crate) &'static str);

/// A type of handle that callbacks are made for.
pub(crate) trait Object: Convertible + Copy + 'static {
    /// Its objects, in the plural.
    const KIND: Kind;

    /// Tells it from every other live object.
    fn identity(self) -> (c_int, Kind) {
        (self.to_int(), Self::KIND)
    }
}

macro_rules! objects {
    ($($handle:ident $kind:literal)+) => {$(
        impl Object for $handle {
            const KIND: Kind = Kind($kind);
        }
    )+};
}

objects! {
    MPI_Comm "communicators"
    MPI_Datatype "datatypes"
    MPI_Win "windows"
    MPI_File "files"
    MPI_Session "sessions"
}
