#![doc = include_str!("../README.md")]

mod arena;
mod array;
mod bounds;
mod checked;
mod construct;
mod datatype;
mod error;
mod external32;
mod layout;
mod region;
mod signature;
mod slices;
mod staging;

pub use arena::{Arena, ArenaError, Lease};
pub use array::{Distribution, Order, Share, Slab};
pub use datatype::{Datatype, Run};
pub use error::Error;
pub use external32::Encoding;
pub use region::{Region, Typed};
pub use signature::Basic;
pub use staging::{Access, OutOfMemory, Scratch, Staging};

/// How many levels of loops and lists a type may have. It bounds the stack that any call uses.
pub const MAX_DEPTH: usize = 500;
