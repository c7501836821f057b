//! Receives that wait for a message.

use super::NONE;
use super::index::{Index, Spot};
use super::key::{CLASSES, Key};
use crate::{Context, Envelope, Pattern, Peer, Tag};

pub(crate) struct Posted {
    /// By the number of the receive.
    nodes: Vec<Node>,
    /// The ends of the list of those that are not filed. `last` means nothing without a `first`.
    first: u32,
    last: u32,
    filed: Index,
    /// How many are filed of each class, to skip the empty ones.
    per_class: [u32; CLASSES],
    next_order: u64,
}

#[derive(Clone, Copy, Default)]
struct Node {
    key: Key,
    /// The next in the list. Once filed, its order, which decides between classes.
    link: u64,
}

impl Default for Posted {
    fn default() -> Self {
        Self {
            nodes: Vec::new(),
            first: NONE,
            last: NONE,
            filed: Index::default(),
            per_class: [0; CLASSES],
            next_order: 0,
        }
    }
}

impl Posted {
    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        self.first == NONE && self.filed.is_empty()
    }

    pub(crate) fn pattern(&self, recv: u32) -> Pattern {
        self.nodes[recv as usize].key.into()
    }

    /// Makes room for the receives numbered below `count`.
    pub(crate) fn reserve(&mut self, count: usize) {
        self.nodes.resize(count, Node::default());
    }

    #[inline(always)]
    pub(crate) fn push(&mut self, pattern: Pattern, recv: u32) {
        self.nodes[recv as usize] = Node {
            key: pattern.into(),
            link: NONE.into(),
        };
        match self.first {
            NONE => self.first = recv,
            _ => self.nodes[self.last as usize].link = recv.into(),
        }
        self.last = recv;
    }

    /// Removes the oldest receive that matches `envelope`.
    #[inline(always)]
    pub(crate) fn take(&mut self, envelope: &Envelope) -> Option<u32> {
        let exact = Key::of(envelope);
        match self.nodes.get(self.first as usize) {
            Some(first) if self.filed.is_empty() && first.key.accepts(exact) => {
                Some(std::mem::replace(&mut self.first, first.link as u32))
            }
            None if self.filed.is_empty() => None,
            _ => self.search(envelope.peer, envelope.context, envelope.tag),
        }
    }

    /// Takes the envelope in parts, so that callers need not put it in memory.
    #[inline(never)]
    fn search(&mut self, peer: Peer, context: Context, tag: Tag) -> Option<u32> {
        let (peer, tag) = (Some(peer), Some(tag));
        let exact = Key::from(Pattern { peer, context, tag });
        let mut oldest = None::<Spot>;
        for class in 0..CLASSES {
            if self.per_class[class] == 0 {
                continue;
            }
            let spot = self.find(exact.widened(class));
            let order = |spot: Spot| self.nodes[spot.oldest as usize].link;
            if spot.oldest != NONE && oldest.is_none_or(|oldest| order(spot) < order(oldest)) {
                oldest = Some(spot);
            }
        }
        if let Some(spot) = oldest {
            self.unfile(spot, spot.oldest);
            return Some(spot.oldest);
        }
        self.take_listed(|_, key| key.accepts(exact))
    }

    /// Removes `recv`, which is posted.
    pub(crate) fn cancel(&mut self, recv: u32) {
        if self.filed.contains(recv) {
            self.unfile(self.find(self.nodes[recv as usize].key), recv);
        } else {
            self.take_listed(|listed, _| listed == recv);
        }
    }

    #[inline]
    fn find(&self, key: Key) -> Spot {
        self.filed.find(key, |recv| self.nodes[recv as usize].key)
    }

    #[inline]
    fn unfile(&mut self, spot: Spot, recv: u32) {
        self.per_class[self.nodes[recv as usize].key.class()] -= 1;
        self.filed.remove(spot, recv);
    }

    /// Removes the first of the list that is `wanted`, and files those before it.
    #[inline(always)]
    fn take_listed(&mut self, wanted: impl Fn(u32, Key) -> bool) -> Option<u32> {
        loop {
            let recv = self.first;
            let node = self.nodes.get_mut(recv as usize)?;
            self.first = node.link as u32;
            if wanted(recv, node.key) {
                return Some(recv);
            }
            node.link = self.next_order;
            self.next_order += 1;
            self.per_class[node.key.class()] += 1;
            self.filed.push(recv, |recv| self.nodes[recv as usize].key);
        }
    }
}
