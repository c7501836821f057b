#![doc = include_str!("../README.md")]
#![forbid(unsafe_code)]

mod agreement;
mod allocator;
mod error;
mod id;
mod mask;
mod proposal;
mod table;

pub use agreement::{Agreement, Step};
pub use allocator::{Allocator, Counters};
pub use error::Error;
pub use id::ContextId;
pub use proposal::Proposal;
