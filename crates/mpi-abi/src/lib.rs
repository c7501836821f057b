#![doc = include_str!("../README.md")]

pub mod abi;
mod arg;
mod chapters;
mod entry;
mod error;
mod exports;
mod handles;
mod room;
mod sync;
