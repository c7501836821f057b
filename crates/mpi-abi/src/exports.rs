//! Every symbol that the library exports. The linker hides those that its ABI does not have.

#![expect(unused_variables, reason = "a missing function ignores its arguments")]
#![expect(
    unused_unsafe,
    clippy::needless_question_mark,
    clippy::redundant_closure,
    clippy::undocumented_unsafe_blocks,
    clippy::unnecessary_cast,
    reason = "one template serves every function; it is sound if C callers keep the standard's rules"
)]

use std::ffi::{c_int, c_void};
use std::sync::atomic::AtomicUsize;

use mpi_runtime::Group;
use mpi_runtime::Mode::{Standard, Synchronous};

use crate::abi::*;
use crate::api::buffered::Owner;
use crate::api::collective::reduction::Rootless;
use crate::api::completion::Style;
use crate::api::file::access;
use crate::api::form::Blocking;
use crate::api::staging::Blocks::{OneEach, OneForAll};
use crate::api::tool::category::Members;
use crate::api::tool::performance::Action;
use crate::api::tool::{Optional, Text};
use crate::arg::Arg;
use crate::handles::Handle;
use crate::instance::is_profiled;
use crate::{api, entry};

include!(concat!(env!("OUT_DIR"), "/exports.rs"));

/// Defines variables that hold an address which is only ever compared.
macro_rules! sentinels {
    ($($name:ident: $type:ty = $address:expr;)+) => {$(
        #[unsafe(no_mangle)]
        static $name: $type = $address;
    )+};
}

sentinels! {
    // The MPICH ABI leaves these values open, and the standard ABI fixes them.
    MPI_UNWEIGHTED: usize = api::topology::UNWEIGHTED;
    MPI_WEIGHTS_EMPTY: usize = 11;
    MPI_T_PVAR_ALL_HANDLES: usize = 1;
    // The Fortran library stores the addresses of its own variables in these.
    MPI_F_STATUS_IGNORE: AtomicUsize = AtomicUsize::new(MPI_STATUS_IGNORE as usize);
    MPI_F_STATUSES_IGNORE: AtomicUsize = AtomicUsize::new(MPI_STATUSES_IGNORE as usize);
    MPI_F08_STATUS_IGNORE: AtomicUsize = AtomicUsize::new(MPI_STATUS_IGNORE as usize);
    MPI_F08_STATUSES_IGNORE: AtomicUsize = AtomicUsize::new(MPI_STATUSES_IGNORE as usize);
}

/// The function that a program means by `copy`: the standard ABI's `MPI_DUP_FN` is only a sentinel.
fn callable<H: Handle>(copy: Option<CopyFunction<H>>) -> Option<CopyFunction<H>> {
    #[cfg(feature = "standard-abi")]
    if copy.is_some_and(|copy| copy as usize == MPI_DUP_FN as usize) {
        // SAFETY: every handle is a transparent `Bits`, so the two types are called alike.
        return Some(unsafe {
            std::mem::transmute::<CopyFunction<Bits>, CopyFunction<H>>(MPIR_Dup_fn)
        });
    }
    copy
}

type CopyFunction<H> = unsafe extern "C-unwind" fn(
    H,
    c_int,
    *mut c_void,
    *mut c_void,
    *mut *mut c_void,
    *mut c_int,
) -> c_int;

/// `MPI_COMM_DUP_FN` and its relatives, which copy an attribute as it is.
#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn MPIR_Dup_fn(
    object: Bits,
    keyval: c_int,
    extra_state: *mut c_void,
    old: *mut c_void,
    copy: *mut *mut c_void,
    flag: *mut c_int,
) -> c_int {
    unsafe { (*copy, *flag) = (old, 1) };
    MPI_SUCCESS
}
