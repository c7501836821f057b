#![doc = include_str!("../README.md")]

mod loopback;
mod mixed;
mod placement;
pub mod rdma;
pub mod shm;
mod wait;

pub use loopback::Loopback;
pub use mixed::{Mixed, NoNetwork};
pub use placement::Placement;
pub use wait::{Backoff, Sleeper};
