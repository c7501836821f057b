#![doc = include_str!("../README.md")]

mod algorithms;
mod between;
mod blocking;
mod builder;
mod call;
mod collective;
mod communicator;
mod copy;
mod cost;
mod error;
mod execution;
mod executor;
mod group;
mod mailbox;
mod network;
mod reduction;
mod region;
mod schedule;
mod scratch;
mod signature;
mod tree;

pub use algorithms::{Algorithm, Family};
pub use blocking::Blocking;
pub use collective::{Buffers, Collective, Edge, Span};
pub use communicator::Communicator;
pub use copy::copy;
pub use cost::{Candidate, CostModel, Link, LogGp, Work};
pub use error::{Error, InvalidCall, Mismatch};
pub use execution::Execution;
pub use executor::{Counters, Executor};
pub use group::{Group, Hosts, Rank};
pub use mailbox::{Label, Letter, Mailbox};
pub use network::{Arrival, Envelope, Landing, Network, Stray};
pub use reduction::{Element, Operation, Reducible, Reduction, UserFunction};
pub use region::{Buffer, Region};
pub use schedule::{Schedule, Step};
