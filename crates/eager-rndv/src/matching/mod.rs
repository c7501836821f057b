//! Matching in MPI's order, at a cost that does not depend on depth.
//!
//! Both queues keep their newest entries in a plain FIFO and the older ones in
//! a hashed [`Index`](index::Index). A search asks the index, then walks the
//! FIFO, moving what it passes over into the index. So traffic that matches in
//! order is never hashed, and no entry is passed over twice.

mod index;
mod posted;
mod unexpected;

pub(crate) use posted::Posted;
pub(crate) use unexpected::Unexpected;

use crate::{Envelope, Pattern};

/// The most entries in a FIFO, which bounds the work of any one search.
const RECENT: usize = 1024;

/// Patterns fall into four classes, by which wildcards they use.
const CLASSES: usize = 4;
const ANY_PEER: usize = 1;
const ANY_TAG: usize = 2;

fn class_of(pattern: &Pattern) -> usize {
    usize::from(pattern.peer.is_none()) * ANY_PEER + usize::from(pattern.tag.is_none()) * ANY_TAG
}

/// The one pattern of `class` that matches `envelope`.
fn pattern_for(envelope: &Envelope, class: usize) -> Pattern {
    Pattern {
        peer: (class & ANY_PEER == 0).then_some(envelope.peer),
        context: envelope.context,
        tag: (class & ANY_TAG == 0).then_some(envelope.tag),
    }
}
