//! Messages that wait for a receive.

use std::collections::VecDeque;

use super::index::{Filed, Index};
use super::{CLASSES, RECENT, class_of, pattern_for};
use crate::{Envelope, Message, Pattern};

#[derive(Default)]
pub(crate) struct Unexpected {
    recent: VecDeque<Message>,
    /// Each message is filed under the four patterns that match it.
    older: Index<Message, CLASSES>,
}

impl Filed for Message {
    fn key(&self, class: usize) -> Pattern {
        pattern_for(self.envelope(), class)
    }
}

enum Place {
    Older(u32),
    FrontOfRecent,
}

impl Unexpected {
    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        self.recent.is_empty() && self.older.is_empty()
    }

    pub(crate) fn push(&mut self, message: Message) {
        if self.recent.len() == RECENT {
            self.age();
        }
        self.recent.push_back(message);
    }

    /// The oldest message that `pattern` matches.
    pub(crate) fn peek(&mut self, pattern: &Pattern) -> Option<&Message> {
        match self.find(pattern)? {
            Place::Older(node) => Some(self.older.get(node)),
            Place::FrontOfRecent => self.recent.front(),
        }
    }

    /// Removes the oldest message that `pattern` matches.
    pub(crate) fn take(&mut self, pattern: &Pattern) -> Option<Message> {
        match self.find(pattern)? {
            Place::Older(node) => Some(self.older.remove(node)),
            Place::FrontOfRecent => self.recent.pop_front(),
        }
    }

    /// Removes the message sent in `envelope` that is `wanted`.
    pub(crate) fn withdraw(
        &mut self,
        envelope: Envelope,
        wanted: impl Fn(&Message) -> bool,
    ) -> Option<Message> {
        while !self.recent.is_empty() {
            self.age();
        }
        let exact = Pattern::from(envelope);
        let node = self
            .older
            .list(class_of(&exact), &exact)
            .find(|&n| wanted(self.older.get(n)))?;
        Some(self.older.remove(node))
    }

    fn find(&mut self, pattern: &Pattern) -> Option<Place> {
        if !self.older.is_empty()
            && let Some(node) = self.older.oldest(class_of(pattern), pattern)
        {
            return Some(Place::Older(node));
        }
        while !pattern.matches(self.recent.front()?.envelope()) {
            self.age();
        }
        Some(Place::FrontOfRecent)
    }

    fn age(&mut self) {
        if let Some(message) = self.recent.pop_front() {
            self.older.push(message);
        }
    }
}
