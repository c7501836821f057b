#![doc = include_str!("../README.md")]

#[cfg(doctest)]
#[doc = include_str!("../tests/project-readme.md")]
struct ProjectReadme;

mod comm;
mod error;
#[cfg(doctest)]
mod misuse;
mod mpi;
mod nonblocking;
pub mod op;
pub mod raw;
mod settings;
mod window;

pub use bytemuck;
pub use collectives::Rank;
pub use comm::{Any, Comm, Communicator, Graph, Grid, Inter, InterComm, Intra, Select};
pub use eager_rndv::Tag;
pub use error::{Error, ErrorKind, Result};
pub use mpi::{Mpi, Multi, Single};
pub use mpi_datatype::{self as datatype, Datatype};
pub use mpi_group::{Axis, Group, RankRange, Similarity, dims_create};
pub use nonblocking::{Buffer, BufferMut, Nonblocking, Outcome, Received, Request, Requests};
pub use raw::Root;
pub use raw::Status;
pub use window::{Atomics, Exclusive, Window};
