//! Messages that wait for a receive.

use super::NONE;
use super::index::{Index, Spot};
use super::key::{CLASSES, Key};
use crate::message::Body;
use crate::{Envelope, Message, Pattern};

pub(crate) struct Unexpected {
    /// A list in order of arrival, and a chain of vacant nodes. Not a `Slab`, which
    /// copies each entry in from the stack.
    nodes: Vec<Node>,
    newest: u32,
    vacant: u32,
    /// Each class of pattern files only what its own searches have passed over.
    filed: [Index; CLASSES],
    first_unfiled: [u32; CLASSES],
}

struct Node {
    message: Message,
    older: u32,
    newer: u32,
}

/// A message that a search found. It is good until the queue changes.
#[derive(Clone, Copy)]
pub(crate) struct Found {
    node: u32,
    /// The class that has it filed, and where, if that is how it was found.
    filed: Option<(usize, Spot)>,
}

impl Default for Unexpected {
    fn default() -> Self {
        Self {
            nodes: Vec::new(),
            newest: NONE,
            vacant: NONE,
            filed: Default::default(),
            first_unfiled: [NONE; CLASSES],
        }
    }
}

#[inline(always)]
fn keys(nodes: &[Node], class: usize) -> impl Fn(u32) -> Key {
    move |node| Key::of(nodes[node as usize].message.envelope()).widened(class)
}

impl Unexpected {
    #[inline(always)]
    pub(crate) fn is_empty(&self) -> bool {
        self.newest == NONE
    }

    #[inline(always)]
    pub(crate) fn push(&mut self, message: impl FnOnce() -> Message) {
        if self.vacant == NONE {
            self.grow();
        }
        let (new, node) = (self.vacant, &mut self.nodes[self.vacant as usize]);
        self.vacant = std::mem::replace(&mut node.newer, NONE);
        node.older = std::mem::replace(&mut self.newest, new);
        // A vacant node owns nothing.
        std::mem::forget(std::mem::replace(&mut node.message, message()));
        let older = node.older;
        if let Some(older) = self.nodes.get_mut(older as usize) {
            older.newer = new;
        }
        self.replace_first_unfiled(NONE, new);
    }

    #[cold]
    fn grow(&mut self) {
        let len = self.nodes.len();
        assert!(len < NONE as usize, "too many unexpected messages");
        if len == self.nodes.capacity() {
            // Doubling would break the promise of 128 bytes an envelope.
            self.nodes.reserve_exact(len / 16 + 16);
        }
        self.vacant = len as u32;
        self.nodes.push(Node {
            message: Message::BLANK,
            older: NONE,
            newer: NONE,
        });
    }

    /// The oldest message that `key` accepts.
    #[inline(always)]
    pub(crate) fn find(&mut self, key: Key) -> Option<Found> {
        let (class, index) = (key.class(), &self.filed[key.class()]);
        if !index.is_empty() {
            let spot = index.find(key, keys(&self.nodes, class));
            if spot.oldest != NONE {
                let (node, filed) = (spot.oldest, Some((class, spot)));
                return Some(Found { node, filed });
            }
        }
        self.nodes.get(self.first_unfiled[class] as usize)?;
        let node = self.file_until(class, |exact| key.accepts(exact))?;
        Some(Found { node, filed: None })
    }

    #[inline(always)]
    pub(crate) fn get(&self, found: Found) -> &Message {
        &self.nodes[found.node as usize].message
    }

    /// Removes the oldest message that `pattern` matches.
    #[inline]
    pub(crate) fn take(&mut self, pattern: Pattern) -> Option<Message> {
        self.find(pattern.into()).map(|found| self.remove(found))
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
        Some(self.remove(Found { node, filed: None }))
    }

    /// The first message that `class` has not filed and that is `wanted`. Files those before it.
    #[inline(never)]
    fn file_until(&mut self, class: usize, wanted: impl Fn(Key) -> bool) -> Option<u32> {
        let (nodes, class) = (&self.nodes[..], class % CLASSES);
        loop {
            let first = self.first_unfiled[class];
            let node = nodes.get(first as usize)?;
            if wanted(Key::of(node.message.envelope())) {
                return Some(first);
            }
            self.first_unfiled[class] = node.newer;
            self.filed[class].push(first, keys(nodes, class));
        }
    }

    #[inline(always)]
    pub(crate) fn remove(&mut self, Found { node: id, filed }: Found) -> Message {
        if let Some((class, spot)) = filed {
            self.filed[class].remove(spot, id);
        }
        if (self.filed.iter()).any(|index| !index.is_empty() && index.contains(id)) {
            self.unfile(id);
        }
        let Node { older, newer, .. } = self.nodes[id as usize];
        if let Some(older) = self.nodes.get_mut(older as usize) {
            older.newer = newer;
        }
        match self.nodes.get_mut(newer as usize) {
            Some(newer) => newer.older = older,
            None => self.newest = older,
        }
        self.replace_first_unfiled(id, newer);
        let node = &mut self.nodes[id as usize];
        node.newer = std::mem::replace(&mut self.vacant, id);
        Message {
            status: node.message.status,
            body: std::mem::replace(&mut node.message.body, Body::BLANK),
        }
    }

    #[inline(never)]
    fn unfile(&mut self, node: u32) {
        for (class, index) in self.filed.iter_mut().enumerate() {
            if index.contains(node) {
                let key_of = keys(&self.nodes, class);
                index.remove(index.find(key_of(node), key_of), node);
            }
        }
    }

    #[inline(always)]
    fn replace_first_unfiled(&mut self, old: u32, new: u32) {
        self.first_unfiled =
            (self.first_unfiled).map(|first| if first == old { new } else { first });
    }
}
