#![doc = include_str!("../README.md")]

mod either;
mod loopback;
mod mixed;
mod placement;
pub mod rdma;
pub mod shm;
pub mod tcp;
mod wait;

pub use either::Either;
pub use loopback::Loopback;
pub use mixed::{Mixed, NoNetwork};
pub use placement::Placement;
pub use wait::{Backoff, Sleeper};
