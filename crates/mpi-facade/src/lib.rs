//! A safe MPI for Rust, composed of the Tenon blocks.

mod error;
pub mod raw;
mod settings;

pub use collectives::Rank;
pub use eager_rndv::Tag;
pub use error::{Error, ErrorKind, Result};
pub use mpi_group::Group;
