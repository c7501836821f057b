//! Every symbol that the library exports.

#![expect(unused_variables, reason = "a missing function ignores its arguments")]
#![expect(
    unused_unsafe,
    clippy::redundant_closure,
    clippy::undocumented_unsafe_blocks,
    clippy::unnecessary_cast,
    reason = "one template serves every function; it is sound if C callers keep the standard's rules"
)]

use std::ffi::{c_int, c_void};

use mpi_facade::Group;
use mpi_facade::raw::Mode::{Standard, Synchronous};

use crate::abi::*;
use crate::arg::Arg;
use crate::chapters::collective::Blocking;
use crate::chapters::completion::Patience;
use crate::chapters::reduction::Rootless;
use crate::{chapters, entry};

include!(concat!(env!("OUT_DIR"), "/exports.rs"));

/// Defines variables that hold an address which is only ever compared.
macro_rules! sentinels {
    ($($name:ident = $address:expr;)+) => {$(
        #[unsafe(no_mangle)]
        pub(crate) static $name: usize = $address;
    )+};
}

sentinels! {
    MPI_UNWEIGHTED = 2;
    MPI_WEIGHTS_EMPTY = 3;
    MPI_T_PVAR_ALL_HANDLES = 1;
    MPI_F_STATUS_IGNORE = MPI_STATUS_IGNORE as usize;
    MPI_F_STATUSES_IGNORE = MPI_STATUSES_IGNORE as usize;
    MPI_F08_STATUS_IGNORE = MPI_STATUS_IGNORE as usize;
    MPI_F08_STATUSES_IGNORE = MPI_STATUSES_IGNORE as usize;
}

/// `MPI_COMM_DUP_FN` and its relatives, which copy an attribute as it is.
#[unsafe(no_mangle)]
unsafe extern "C" fn MPIR_Dup_fn(
    object: MPI_Comm,
    keyval: c_int,
    extra_state: *mut c_void,
    old: *mut c_void,
    copy: *mut *mut c_void,
    flag: *mut c_int,
) -> c_int {
    unsafe { (*copy, *flag) = (old, 1) };
    MPI_SUCCESS
}
