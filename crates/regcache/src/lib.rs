#![doc = include_str!("../README.md")]

mod buffer;
mod cache;
mod config;
#[cfg(feature = "rdma-device")]
mod device;
mod error;
mod hints;
mod index;
mod lease;
mod mapping;
mod miss;
mod pins;
mod region;
mod registrar;
mod span;
mod watch;

pub use buffer::{Buffer, Vouched};
pub use cache::Cache;
pub use config::{Config, Counters};
pub use error::Error;
pub use lease::Lease;
pub use registrar::{Access, Registrar};
pub use watch::check_watching;
