//! A PMI-1 client, and the mpiexec that serves it.

mod failure;
mod job;
mod pmi;
mod wait;

pub use failure::{Cause, Failure};
pub use job::{Binding, Job, Program};
pub use pmi::{Client, Error, Server, abort};
