#![doc = include_str!("../README.md")]

mod access;
mod action;
mod control;
mod copy;
mod direct;
mod epoch;
mod error;
mod heap;
mod host;
mod link;
mod locks;
mod network;
mod open;
mod pages;
mod plain;
mod regions;
mod serve;
mod wait;
mod window;
mod windows;
mod wire;

pub use access::{Access, Shape};
pub use action::{Action, Foreign, Op, WHOLE};
pub use control::Lock;
pub use error::{Error, Misuse, Result};
pub use heap::Heap;
pub use link::Mark;
pub use network::{Lend, Network};
pub use open::{Backing, Card, Offer};
pub use plain::Plain;
pub use wait::Wait;
pub use window::{Part, Window};
pub use windows::{Config, Counters, Windows};
