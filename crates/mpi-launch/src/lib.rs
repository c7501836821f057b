#![doc = include_str!("../README.md")]

mod failure;
mod job;
mod pmi;
mod wait;

pub use failure::{Cause, Failure};
pub use job::{Binding, Job, Program};
pub use pmi::{Client, Error, Server, abort};
