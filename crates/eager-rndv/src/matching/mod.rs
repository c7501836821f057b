//! Matching in MPI's order, at a cost that does not depend on depth.
//!
//! Both queues are lists in order of arrival, whose oldest entries are also in
//! a hashed [`Index`](index::Index). A search asks the index, then walks on along
//! the list, filing what it passes over. So traffic that matches in order is
//! never hashed, and no entry is passed over twice.

mod index;
mod key;
mod posted;
mod unexpected;

pub(crate) use key::Key;
pub(crate) use posted::Posted;
pub(crate) use unexpected::{Found, Node, Unexpected};

/// Ends a list. It is past the end of every table, so one check finds both.
const NONE: u32 = u32::MAX;
