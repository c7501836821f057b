//! Messages that wait for a receive.

use slab::Slab;

use super::NONE;
use super::index::Index;
use super::key::{CLASSES, Key};
use crate::{Envelope, Message, Pattern};

pub(crate) struct Unexpected {
    /// A list in order of arrival.
    nodes: Slab<Node>,
    newest: u32,
    /// Each class of pattern files only what its own searches have passed over.
    filed: [Index; CLASSES],
    first_unfiled: [u32; CLASSES],
}

struct Node {
    message: Message,
    older: u32,
    newer: u32,
}

impl Default for Unexpected {
    fn default() -> Self {
        Self {
            nodes: Slab::new(),
            newest: NONE,
            filed: Default::default(),
            first_unfiled: [NONE; CLASSES],
        }
    }
}

#[inline(always)]
fn keys(nodes: &Slab<Node>, class: usize) -> impl Fn(u32) -> Key {
    move |node| Key::of(nodes[node as usize].message.envelope()).widened(class)
}

impl Unexpected {
    #[inline(always)]
    pub(crate) fn is_empty(&self) -> bool {
        self.newest == NONE
    }

    #[inline(always)]
    pub(crate) fn push(&mut self, message: Message) {
        if self.nodes.len() == self.nodes.capacity() {
            assert!(self.nodes.len() < 1 << 31, "too many unexpected messages");
            // Doubling would break the promise of 128 bytes an envelope.
            self.nodes.reserve_exact(self.nodes.len() / 16 + 16);
        }
        let new = self.nodes.insert(Node {
            message,
            older: self.newest,
            newer: NONE,
        }) as u32;
        if let Some(older) = self.nodes.get_mut(self.newest as usize) {
            older.newer = new;
        }
        self.newest = new;
        self.replace_first_unfiled(NONE, new);
    }

    /// The oldest message that `pattern` matches.
    pub(crate) fn peek(&mut self, pattern: Pattern) -> Option<&Message> {
        let node = self.find(pattern.into())?;
        Some(&self.nodes[node as usize].message)
    }

    /// Removes the oldest message that `pattern` matches.
    #[inline]
    pub(crate) fn take(&mut self, pattern: Pattern) -> Option<Message> {
        self.find(pattern.into()).map(|node| self.remove(node))
    }

    /// Removes the message sent in `envelope` that is `wanted`.
    pub(crate) fn withdraw(
        &mut self,
        envelope: Envelope,
        wanted: impl Fn(&Message) -> bool,
    ) -> Option<Message> {
        let (key, class) = (Key::of(&envelope), Key::of(&envelope).class());
        self.file_until(class, |_| false);
        let index = &self.filed[class];
        let node = (index.list(index.find(key, keys(&self.nodes, class))))
            .find(|&node| wanted(&self.nodes[node as usize].message))?;
        Some(self.remove(node))
    }

    #[inline(always)]
    fn find(&mut self, key: Key) -> Option<u32> {
        let (class, index) = (key.class(), &self.filed[key.class()]);
        if !index.is_empty() {
            let spot = index.find(key, keys(&self.nodes, class));
            if spot.oldest != NONE {
                return Some(spot.oldest);
            }
        }
        self.file_until(class, |exact| key.accepts(exact))
    }

    /// The first message that `class` has not filed and that is `wanted`. Files those before it.
    #[inline(always)]
    fn file_until(&mut self, class: usize, wanted: impl Fn(Key) -> bool) -> Option<u32> {
        loop {
            let first = self.first_unfiled[class];
            let node = self.nodes.get(first as usize)?;
            if wanted(Key::of(node.message.envelope())) {
                return Some(first);
            }
            self.first_unfiled[class] = node.newer;
            self.filed[class].push(first, keys(&self.nodes, class));
        }
    }

    #[inline(always)]
    fn remove(&mut self, node: u32) -> Message {
        for (class, index) in self.filed.iter_mut().enumerate() {
            if index.contains(node) {
                let key_of = keys(&self.nodes, class);
                index.remove(index.find(key_of(node), key_of), node);
            }
        }
        let Node {
            message,
            older,
            newer,
        } = self.nodes.remove(node as usize);
        if let Some(older) = self.nodes.get_mut(older as usize) {
            older.newer = newer;
        }
        match self.nodes.get_mut(newer as usize) {
            Some(newer) => newer.older = older,
            None => self.newest = older,
        }
        self.replace_first_unfiled(node, newer);
        message
    }

    #[inline(always)]
    fn replace_first_unfiled(&mut self, old: u32, new: u32) {
        self.first_unfiled =
            (self.first_unfiled).map(|first| if first == old { new } else { first });
    }
}
