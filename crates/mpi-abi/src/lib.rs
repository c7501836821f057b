#![doc = include_str!("../README.md")]

// Each group of modules imports only from the groups above it, which `tests/layers.rs` checks.

pub mod abi;
mod sync;

mod callback;

mod error;

mod arg;
mod instance;

mod handles;

mod directory;

mod api;

mod entry;

mod exports;

pub use instance::assemble;
pub use mpi_runtime::Builder;
