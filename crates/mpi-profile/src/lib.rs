#![doc = include_str!("../README.md")]

mod record;
mod recorder;
mod report;
mod samples;
mod stack;
mod timeline;

pub use recorder::{Call, Recorder};
pub use report::{BadRecord, Findings, Report};
pub use stack::Stack;

/// Nanoseconds: a length of time, or the time since 1970.
type Nanos = u64;
