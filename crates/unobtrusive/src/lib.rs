#![doc = include_str!("../README.md")]

mod descriptors;
mod threads;

pub use descriptors::open;
pub use threads::{spawn, with_signals_blocked};
