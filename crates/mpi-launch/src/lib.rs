#![doc = include_str!("../README.md")]

mod failure;
mod job;
mod pmi;
mod wait;

pub use failure::{Cause, Failure};
pub use job::{Binding, Job, Program};
#[cfg(feature = "ssh")]
pub use job::{Cluster, Hosts, HostsError, serve_as_proxy};
pub use pmi::{Blocked, Client, Error, Notice, Server, Traffic, abort};
