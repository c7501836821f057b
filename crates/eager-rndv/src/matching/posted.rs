//! Receives that wait for a message.

use std::collections::VecDeque;

use super::index::{Filed, Index};
use super::{CLASSES, RECENT, class_of, pattern_for};
use crate::{Envelope, Pattern};

#[derive(Default)]
pub(crate) struct Posted {
    recent: VecDeque<(Pattern, u32)>,
    older: Index<Older, 1>,
    /// How many of `older` are of each class, to skip the empty ones.
    per_class: [usize; CLASSES],
    next_order: u64,
}

struct Older {
    pattern: Pattern,
    recv: u32,
    /// Decides between matches of different classes.
    order: u64,
}

impl Filed for Older {
    fn key(&self, _: usize) -> Pattern {
        self.pattern
    }
}

impl Posted {
    #[inline(always)]
    pub(crate) fn is_empty(&self) -> bool {
        self.recent.is_empty() && self.older.is_empty()
    }

    #[inline(always)]
    pub(crate) fn push(&mut self, pattern: Pattern, recv: u32) {
        if self.recent.len() == RECENT {
            self.age();
        }
        self.recent.push_back((pattern, recv));
    }

    /// Removes the oldest receive that matches `envelope`.
    #[inline(always)]
    pub(crate) fn take(&mut self, envelope: &Envelope) -> Option<u32> {
        if !self.older.is_empty()
            && let Some(recv) = self.take_older(*envelope)
        {
            return Some(recv);
        }
        while !self.recent.front()?.0.matches(envelope) {
            self.age();
        }
        self.recent.pop_front().map(|(_, recv)| recv)
    }

    /// Removes `recv`, which was pushed with `pattern`.
    pub(crate) fn cancel(&mut self, pattern: &Pattern, recv: u32) {
        if let Some(position) = self.recent.iter().position(|entry| entry.1 == recv) {
            self.recent.remove(position);
            return;
        }
        let node = self
            .older
            .list(0, pattern)
            .find(|&node| self.older.get(node).recv == recv);
        self.remove_older(node.expect("the receive is posted"));
    }

    #[inline(never)]
    fn take_older(&mut self, envelope: Envelope) -> Option<u32> {
        let node = (0..CLASSES)
            .filter(|&class| self.per_class[class] > 0)
            .filter_map(|class| self.older.oldest(0, &pattern_for(&envelope, class)))
            .min_by_key(|&node| self.older.get(node).order)?;
        Some(self.remove_older(node))
    }

    fn remove_older(&mut self, node: u32) -> u32 {
        let Older { pattern, recv, .. } = self.older.remove(node);
        self.per_class[class_of(&pattern)] -= 1;
        recv
    }

    #[inline(never)]
    fn age(&mut self) {
        if let Some((pattern, recv)) = self.recent.pop_front() {
            self.per_class[class_of(&pattern)] += 1;
            self.older.push(Older {
                pattern,
                recv,
                order: self.next_order,
            });
            self.next_order += 1;
        }
    }
}
