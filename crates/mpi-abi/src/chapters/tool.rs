//! The tool interface. Tenon offers no variables, categories or events through it, as the
//! standard allows, so every count is zero and every name, index and handle is unknown.

use std::ffi::c_int;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use super::environment::THREAD_LEVELS;
use crate::abi::*;
use crate::arg::{Int, Out};
use crate::error::{Error, Result};

static USERS: AtomicUsize = AtomicUsize::new(0);

pub(crate) fn init_thread(required: Int, provided: Out<c_int>) -> Result {
    USERS.fetch_add(1, Relaxed);
    let level = THREAD_LEVELS
        .into_iter()
        .find(|&level| level >= required.value);
    provided.put(level.unwrap_or(MPI_THREAD_MULTIPLE))
}

pub(crate) fn finalize() -> Result {
    let left = USERS.fetch_update(Relaxed, Relaxed, |users| users.checked_sub(1));
    left.map(drop)
        .or_else(|_| unknown(MPI_T_ERR_NOT_INITIALIZED))
}

pub(crate) fn none(count: Out<c_int>) -> Result {
    match USERS.load(Relaxed) {
        0 => unknown(MPI_T_ERR_NOT_INITIALIZED),
        _ => count.put(0),
    }
}

pub(crate) fn unknown(class: c_int) -> Result {
    let class = if USERS.load(Relaxed) == 0 {
        MPI_T_ERR_NOT_INITIALIZED
    } else {
        class
    };
    Err(Error::new(class, ""))
}
