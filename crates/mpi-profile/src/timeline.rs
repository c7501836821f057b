//! A rank's calls, or as many of the longest as there is room for.

use serde::{Deserialize, Serialize};

use crate::Nanos;

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Span {
    pub(crate) function: u16,
    pub(crate) start: Nanos,
    pub(crate) length: Nanos,
    pub(crate) waiting: Nanos,
}

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Timeline {
    capacity: usize,
    /// Every call that took this long is here, and no other.
    pub(crate) shortest: Nanos,
    pub(crate) spans: Vec<Span>,
}

impl Timeline {
    pub(crate) fn new(capacity: usize) -> Self {
        Self {
            capacity,
            ..Self::default()
        }
    }

    pub(crate) fn add(&mut self, span: Span) {
        self.spans
            .extend((span.length >= self.shortest).then_some(span));
        if self.spans.len() > self.capacity {
            // Dropping a quarter at a time keeps the cost for each call constant.
            let mut lengths = Vec::from_iter(self.spans.iter().map(|span| span.length));
            self.shortest = *lengths.select_nth_unstable(self.capacity / 4).1 + 1;
            self.spans.retain(|span| span.length >= self.shortest);
        }
    }
}
