//! Both ends of PMI-1, the protocol through which ranks find each other.

mod client;
mod discover;
mod error;
mod mapping;
mod server;
mod wire;

pub use client::{Client, abort};
pub use error::Error;
pub use server::Server;

/// The variable in which our launcher gives the inode of the socket behind `PMI_FD`.
pub(crate) const INODE_VARIABLE: &str = "PMI_FD_INODE";
