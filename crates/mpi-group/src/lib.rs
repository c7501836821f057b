#![doc = include_str!("../README.md")]
#![forbid(unsafe_code)]

mod cartesian;
mod dims;
mod error;
mod graph;
mod group;
mod members;
mod topology;

pub use cartesian::{Axis, Cartesian};
pub use dims::dims_create;
pub use error::Error;
pub use graph::{DistGraph, Edge, Graph};
pub use group::{Group, RankRange, Similarity};
pub use topology::Topology;
