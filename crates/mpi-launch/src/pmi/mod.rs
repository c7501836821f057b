//! Both ends of PMI-1, the protocol through which ranks find each other.

#[cfg(feature = "ssh")]
pub(crate) mod cache;
mod client;
mod discover;
mod error;
mod hang;
mod launcher;
mod mapping;
mod server;
mod wire;

pub use client::{Client, Notice};
pub use error::Error;
pub use hang::{Blocked, Traffic, activity, find_cycle};
pub use launcher::{abort, abort_from};
pub use server::Server;

/// Tells the ranks of a spawned job how to reach their parents.
pub(crate) const PARENT_VARIABLE: &str = "PMI_PARENT";

/// The variable in which our launcher identifies the socket behind `PMI_FD`, as `descriptor:inode`.
pub(crate) const INODE_VARIABLE: &str = "PMI_FD_INODE";
