//! A map from live IDs, indexed by their bits.

use slab::Slab;

use crate::ContextId;

/// An unused bit costs only its `u32`, since rival agreements leave the mask sparse.
#[derive(Debug)]
pub(crate) struct Table<T> {
    /// For each bit, a key into `entries`. It may be stale, so the entry's ID decides.
    keys: Vec<u32>,
    entries: Slab<(ContextId, T)>,
}

impl<T> Table<T> {
    pub(crate) fn new() -> Self {
        Self {
            keys: Vec::new(),
            entries: Slab::new(),
        }
    }

    /// No other entry may have the bit of `id`.
    #[inline]
    pub(crate) fn insert(&mut self, id: ContextId, value: T) {
        let index = id.index() as usize;
        if index >= self.keys.len() {
            self.keys.resize(index + 1, 0);
        }
        self.keys[index] = self.entries.insert((id, value)) as u32;
    }

    #[inline]
    pub(crate) fn get_mut(&mut self, id: ContextId) -> Option<&mut T> {
        let key = self.key(id)?;
        Some(&mut self.entries[key].1)
    }

    #[inline]
    pub(crate) fn remove(&mut self, id: ContextId) -> Option<T> {
        Some(self.entries.remove(self.key(id)?).1)
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = &(ContextId, T)> {
        self.entries.iter().map(|(_, entry)| entry)
    }

    #[inline]
    fn key(&self, id: ContextId) -> Option<usize> {
        let key = *self.keys.get(id.index() as usize)? as usize;
        (self.entries.get(key)?.0 == id).then_some(key)
    }
}
