//! A ring of changed ranges, with one writer that never waits and any number of readers.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicU64, AtomicUsize};

use crate::span::Span;

const CAPACITY: u64 = 1024;

pub(super) struct Log {
    /// How many ranges have been written. The slot after them may be half written.
    head: AtomicU64,
    slots: Box<[[AtomicUsize; 2]]>,
}

impl Log {
    pub(super) fn new() -> Self {
        Self {
            head: 0.into(),
            slots: (0..CAPACITY).map(|_| Default::default()).collect(),
        }
    }

    pub(super) fn head(&self) -> u64 {
        self.head.load(SeqCst)
    }

    /// Only one thread at a time may push.
    pub(super) fn push(&self, span: Span) {
        let head = self.head();
        let [start, end] = &self.slots[(head % CAPACITY) as usize];
        start.store(span.start, SeqCst);
        end.store(span.end, SeqCst);
        self.head.store(head + 1, SeqCst);
    }

    /// Visits the ranges written since `cursor`, then advances it. A reader that the writer has
    /// lapped is told that everything changed.
    pub(super) fn follow(&self, cursor: &AtomicU64, mut changed: impl FnMut(Span)) {
        let head = self.head();
        for position in cursor.load(SeqCst)..head {
            let [start, end] = &self.slots[(position % CAPACITY) as usize];
            let span = Span {
                start: start.load(SeqCst),
                end: end.load(SeqCst),
            };
            if self.head() - position >= CAPACITY {
                changed(Span::ALL);
                break;
            }
            changed(span);
        }
        cursor.store(head, SeqCst);
    }
}
