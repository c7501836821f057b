//! The standard's hints on a window. They are kept and returned, but only those on where memory
//! lies change anything: every window gives the strongest order and atomicity.

use crate::abi::*;
use crate::api::info::{self, Info};
use crate::arg::Out;
use crate::error::Result;

const NONCONTIGUOUS: &str = "alloc_shared_noncontig";

const DEFAULTS: [(&str, &str); 6] = [
    (NONCONTIGUOUS, "false"),
    ("no_locks", "false"),
    ("accumulate_ordering", "rar,raw,war,waw"),
    ("accumulate_ops", "same_op_no_op"),
    ("same_size", "false"),
    ("same_disp_unit", "false"),
];

pub(super) struct Hints([(&'static str, Vec<u8>); DEFAULTS.len()]);

impl Hints {
    pub(super) fn new(info: Info) -> Result<Self> {
        let mut hints = Self(DEFAULTS.map(|(key, value)| (key, value.into())));
        hints.update(info).map(|()| hints)
    }

    pub(super) fn update(&mut self, info: Info) -> Result {
        for (key, value) in &mut self.0 {
            if let Some(new) = info::hint(info, key)? {
                *value = new;
            }
        }
        Ok(())
    }

    /// Whether the parts of a shared window may lie apart.
    pub(super) fn allow_gaps(&self) -> bool {
        (self.0.iter()).any(|(key, value)| *key == NONCONTIGUOUS && value == b"true")
    }

    pub(super) fn publish(&self, used: Out<MPI_Info>) -> Result {
        info::publish(self.0.clone(), used)
    }
}

/// The alignment that `info` asks of new memory.
pub(super) fn alignment(info: Info) -> Result<usize> {
    const KEY: &str = "mpi_minimum_memory_alignment";
    let Some(value) = info::hint(info, KEY)? else {
        return Ok(1);
    };
    let value = String::from_utf8_lossy(&value);
    let align = value
        .parse()
        .ok()
        .filter(|align: &usize| align.is_power_of_two());
    align.ok_or_else(|| {
        let problem = format_args!("has {KEY}={value}, which is not a power of two");
        info.error(MPI_ERR_INFO_VALUE, problem)
    })
}
