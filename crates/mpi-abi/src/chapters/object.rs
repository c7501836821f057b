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

/// A function of the program's, whose signature follows from what is kept beside it.
#[derive(Clone, Copy)]
pub(crate) struct Callback(*const ());

// SAFETY: it is the address of code.
unsafe impl Send for Callback {}

impl Callback {
    pub(crate) fn new<F: Copy>(function: F) -> Self {
        const { assert!(size_of::<F>() == size_of::<Self>()) };
        // SAFETY: the sizes agree, and a raw pointer may hold any address.
        unsafe { std::mem::transmute_copy(&function) }
    }

    /// # Safety
    /// `F` must be a pointer to a function of the signature that the program gave this one.
    pub(crate) unsafe fn cast<F: Copy>(self) -> F {
        // SAFETY: the caller's promise.
        unsafe { std::mem::transmute_copy(&self.0) }
    }
}
