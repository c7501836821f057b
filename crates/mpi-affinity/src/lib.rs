#![doc = include_str!("../README.md")]
#![forbid(unsafe_code)]

mod list;
mod pin;
mod placement;
mod topology;

pub use list::List;
pub use pin::Pin;
pub use placement::{Placement, Rank};
pub use topology::{Level, Topology};

/// Why text names no CPUs, or ranks cannot be placed.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The text is no list.
    #[error("{0:?} is not a list of numbers below 65536, such as 0-3,8")]
    List(String),
    /// A pin names something that is not among the allowed CPUs.
    #[error("there is no {what} {number} among the CPUs that the job may use, which are {allowed}")]
    Absent {
        /// Such as `core`.
        what: &'static str,
        /// Its number in the pin.
        number: u32,
        /// The allowed CPUs.
        allowed: List,
    },
}
