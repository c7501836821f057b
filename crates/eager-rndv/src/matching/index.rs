//! FIFO lists found by pattern, threaded through one arena.

use std::hash::BuildHasher;

use hashbrown::HashTable;
use hashbrown::hash_table::Entry;
use rustc_hash::FxBuildHasher;
use slab::Slab;

use crate::Pattern;

/// An entry that is filed in one list of each of an index's tables.
pub(super) trait Filed {
    /// Names the entry's list in `table`.
    fn key(&self, table: usize) -> Pattern;
}

/// Lists are circular, so a table stores only the number of each oldest node
/// and reads the key from it: a list costs five bytes.
pub(super) struct Index<T, const TABLES: usize> {
    nodes: Slab<Node<T, TABLES>>,
    tables: [HashTable<u32>; TABLES],
}

struct Node<T, const TABLES: usize> {
    entry: T,
    links: [Links; TABLES],
}

#[derive(Clone, Copy)]
struct Links {
    older: u32,
    newer: u32,
}

fn hash(key: &Pattern) -> u64 {
    FxBuildHasher.hash_one(key)
}

impl<T, const TABLES: usize> Default for Index<T, TABLES> {
    fn default() -> Self {
        Self {
            nodes: Slab::new(),
            tables: std::array::from_fn(|_| HashTable::new()),
        }
    }
}

impl<T: Filed, const TABLES: usize> Index<T, TABLES> {
    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.nodes.is_empty()
    }

    pub(super) fn get(&self, node: u32) -> &T {
        &self.nodes[node as usize].entry
    }

    /// The nodes under `key`, oldest first.
    pub(super) fn list(&self, table: usize, key: &Pattern) -> impl Iterator<Item = u32> {
        let oldest = self.oldest(table, key);
        std::iter::successors(oldest, move |&node| {
            Some(self.nodes[node as usize].links[table].newer).filter(|&next| Some(next) != oldest)
        })
    }

    pub(super) fn oldest(&self, table: usize, key: &Pattern) -> Option<u32> {
        self.tables[table]
            .find(hash(key), |&node| self.get(node).key(table) == *key)
            .copied()
    }

    pub(super) fn push(&mut self, entry: T) {
        let Self { nodes, tables } = self;
        if nodes.len() == nodes.capacity() {
            // Doubling would break the promise of 128 bytes an envelope.
            nodes.reserve_exact(nodes.len() / 16 + 16);
        }
        let new = u32::try_from(nodes.vacant_key()).expect("fewer than 2^32 queued entries");
        nodes.insert(Node {
            entry,
            links: [Links {
                older: new,
                newer: new,
            }; TABLES],
        });

        for (t, table) in tables.iter_mut().enumerate() {
            let key_of = |&node: &u32| nodes[node as usize].entry.key(t);
            let key = key_of(&new);
            match table.entry(
                hash(&key),
                |node| key_of(node) == key,
                |node| hash(&key_of(node)),
            ) {
                Entry::Vacant(list) => _ = list.insert(new),
                Entry::Occupied(list) => {
                    let oldest = *list.get();
                    let newest = std::mem::replace(&mut nodes[oldest as usize].links[t].older, new);
                    nodes[newest as usize].links[t].newer = new;
                    nodes[new as usize].links[t] = Links {
                        older: newest,
                        newer: oldest,
                    };
                }
            }
        }
    }

    pub(super) fn remove(&mut self, node: u32) -> T {
        let Node { entry, links } = self.nodes.remove(node as usize);
        for (t, (table, Links { older, newer })) in self.tables.iter_mut().zip(links).enumerate() {
            let alone = newer == node;
            if !alone {
                self.nodes[older as usize].links[t].newer = newer;
                self.nodes[newer as usize].links[t].older = older;
            }
            match table.find_entry(hash(&entry.key(t)), |&oldest| oldest == node) {
                Ok(list) if alone => _ = list.remove(),
                Ok(mut list) => *list.get_mut() = newer,
                Err(_) => {}
            }
        }
        entry
    }
}
