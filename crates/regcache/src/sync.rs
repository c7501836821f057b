//! The primitives under `pins` and `watch::log`. The loom test builds those two files against a
//! model of this one.

pub(crate) use std::sync::atomic::{AtomicPtr, AtomicU64, AtomicUsize, fence};
pub(crate) use std::thread::yield_now;

pub(crate) use rustix::thread::membarrier;
