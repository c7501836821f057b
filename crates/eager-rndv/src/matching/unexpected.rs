//! Messages that wait for a receive.

use std::ops;

use super::NONE;
use super::index::{Index, Spot};
use super::key::{CLASSES, Key};
use crate::message::Body;
use crate::{Envelope, Message};

/// Where a message is kept for as long as it is in the queue.
pub(crate) type Node = u32;

pub(crate) struct Unexpected {
    /// A list in order of arrival, and a chain of vacant nodes. Not a `Slab`, which
    /// copies each entry in from the stack.
    nodes: Vec<Entry>,
    newest: u32,
    vacant: u32,
    /// Each class of pattern files only what its own searches have passed over.
    filed: [Index; CLASSES],
    first_unfiled: [u32; CLASSES],
}

struct Entry {
    message: Message,
    older: u32,
    newer: u32,
}

/// A message that a search found. It is good until the queue changes.
#[derive(Clone, Copy)]
pub(crate) struct Found {
    pub(crate) node: Node,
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

#[inline]
fn keys(nodes: &[Entry], class: usize) -> impl Fn(u32) -> Key {
    move |node| Key::of(nodes[node as usize].message.envelope()).widened(class)
}

impl Unexpected {
    #[inline]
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

    /// As [`push`](Self::push), for a message that may have arrived before some that wait.
    pub(crate) fn insert(&mut self, message: Message) -> Node {
        let arrival = message.arrival;
        let newer = (self.iter().take_while(|(_, m)| m.arrival > arrival)).last();
        let (newer, newest) = (newer.map(|(node, _)| node), self.newest);
        self.push(|| message);
        let new = self.newest;
        let Some(newer) = newer else { return new };

        (self.newest, self.nodes[newest as usize].newer) = (newest, NONE);
        let older = std::mem::replace(&mut self.nodes[newer as usize].older, new);
        let entry = &mut self.nodes[new as usize];
        (entry.older, entry.newer) = (older, newer);
        if let Some(older) = self.nodes.get_mut(older as usize) {
            older.newer = new;
        }
        // An index only grows at its newer end, so searches must file everything afresh.
        let oldest = self.iter().last().map_or(NONE, |(node, _)| node);
        (self.filed, self.first_unfiled) = (Default::default(), [oldest; CLASSES]);
        new
    }

    /// The messages, newest first.
    pub(crate) fn iter(&self) -> impl Iterator<Item = (Node, &Message)> {
        let at = |node: Node| Some((node, self.nodes.get(node as usize)?));
        std::iter::successors(at(self.newest), move |(_, entry)| at(entry.older))
            .map(|(node, entry)| (node, &entry.message))
    }

    /// Drops the messages that are not `wanted`, and frees the queue's memory if none is left.
    pub(crate) fn retain(&mut self, wanted: impl Fn(&Message) -> bool) {
        let unwanted = self.iter().filter(|(_, message)| !wanted(message));
        for node in unwanted.map(|(node, _)| node).collect::<Vec<_>>() {
            drop(self.remove(Found { node, filed: None }));
        }
        if self.is_empty() {
            *self = Self::default();
        }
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
        self.nodes.push(Entry {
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

    /// The message sent in `envelope` that is `wanted`.
    pub(crate) fn find_exactly(
        &mut self,
        envelope: Envelope,
        wanted: impl Fn(&Message) -> bool,
    ) -> Option<Found> {
        let (key, class) = (Key::of(&envelope), Key::of(&envelope).class());
        self.file_until(class, |_| false);
        let index = &self.filed[class];
        let node = (index.list(index.find(key, keys(&self.nodes, class))))
            .find(|&node| wanted(&self.nodes[node as usize].message))?;
        Some(Found { node, filed: None })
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
        let Entry { older, newer, .. } = self.nodes[id as usize];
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
            arrival: node.message.arrival,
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

    #[inline]
    fn replace_first_unfiled(&mut self, old: u32, new: u32) {
        self.first_unfiled =
            (self.first_unfiled).map(|first| if first == old { new } else { first });
    }
}

impl ops::Index<Node> for Unexpected {
    type Output = Message;

    #[inline]
    fn index(&self, node: Node) -> &Message {
        &self.nodes[node as usize].message
    }
}

/// The envelope must not be changed.
impl ops::IndexMut<Node> for Unexpected {
    fn index_mut(&mut self, node: Node) -> &mut Message {
        &mut self.nodes[node as usize].message
    }
}
