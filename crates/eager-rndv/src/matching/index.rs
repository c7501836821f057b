//! FIFO lists of numbered entries, found by key.
//!
//! The entries of a bucket form one chain, in which those of a key stand together,
//! oldest first. Keys stay with the entries, so each method is told how to read them.

use super::NONE;
use super::key::Key;

pub(super) struct Index {
    /// By entry.
    links: Vec<Links>,
    /// A power of two of them.
    buckets: Vec<u32>,
    lists: usize,
}

#[derive(Clone, Copy)]
struct Links {
    /// The next in the bucket.
    next: u32,
    /// The next older of the same key; for the oldest, the newest; `NONE` if not filed.
    older: u32,
}

const UNFILED: Links = Links {
    next: NONE,
    older: NONE,
};

/// Where a key's list is, or would be.
#[derive(Clone, Copy)]
pub(super) struct Spot {
    bucket: usize,
    /// The entry before the list in the chain.
    before: u32,
    /// `NONE` if there is no list.
    pub(super) oldest: u32,
}

impl Default for Index {
    fn default() -> Self {
        Self {
            links: Vec::new(),
            buckets: vec![NONE; 8],
            lists: 0,
        }
    }
}

impl Index {
    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.lists == 0
    }

    #[inline]
    pub(super) fn contains(&self, entry: u32) -> bool {
        (self.links.get(entry as usize)).is_some_and(|links| links.older != NONE)
    }

    #[inline]
    fn bucket(&self, key: Key) -> usize {
        ((u128::from(key.hash()) * self.buckets.len() as u128) >> 64) as usize
    }

    #[inline(always)]
    pub(super) fn find(&self, key: Key, key_of: impl Fn(u32) -> Key) -> Spot {
        let bucket = self.bucket(key);
        let (mut before, mut oldest) = (NONE, self.buckets[bucket]);
        while oldest != NONE && key_of(oldest) != key {
            before = self.links[oldest as usize].older;
            oldest = self.links[before as usize].next;
        }
        Spot {
            bucket,
            before,
            oldest,
        }
    }

    /// The entries at `spot`, oldest first.
    pub(super) fn list(&self, spot: Spot) -> impl Iterator<Item = u32> {
        let oldest = Some(spot.oldest).filter(|&oldest| oldest != NONE);
        std::iter::successors(oldest, move |&entry| {
            let newest = self.links[spot.oldest as usize].older;
            (entry != newest).then(|| self.links[entry as usize].next)
        })
    }

    /// Files `entry` as the newest of its key.
    #[inline(always)]
    pub(super) fn push(&mut self, entry: u32, key_of: impl Fn(u32) -> Key) {
        if entry as usize >= self.links.len() {
            self.add_links(entry);
        }
        let Spot { bucket, oldest, .. } = self.find(key_of(entry), &key_of);
        if let Some(oldest) = self.links.get_mut(oldest as usize) {
            let older = std::mem::replace(&mut oldest.older, entry);
            let next = std::mem::replace(&mut self.links[older as usize].next, entry);
            self.links[entry as usize] = Links { next, older };
            return;
        }
        let next = std::mem::replace(&mut self.buckets[bucket], entry);
        self.links[entry as usize] = Links { next, older: entry };
        self.lists += 1;
        if self.lists * 4 > self.buckets.len() * 3 {
            self.add_buckets(&key_of);
        }
    }

    /// Removes `entry`, which is in the list at `spot`.
    #[inline(always)]
    pub(super) fn remove(&mut self, spot: Spot, entry: u32) {
        let Links { next, older } = std::mem::replace(&mut self.links[entry as usize], UNFILED);
        if entry != spot.oldest {
            self.links[older as usize].next = next;
            let was_newest = self.links[spot.oldest as usize].older == entry;
            self.links[if was_newest { spot.oldest } else { next } as usize].older = older;
            return;
        }
        match self.links.get_mut(spot.before as usize) {
            Some(before) => before.next = next,
            None => self.buckets[spot.bucket] = next,
        }
        if older == entry {
            self.lists -= 1;
        } else {
            self.links[next as usize].older = older;
        }
    }

    #[cold]
    fn add_links(&mut self, entry: u32) {
        // Doubling would break the promise of 128 bytes an envelope.
        let len = entry as usize + entry as usize / 16 + 16;
        self.links.reserve_exact(len - self.links.len());
        self.links.resize(len, UNFILED);
    }

    #[cold]
    fn add_buckets(&mut self, key_of: &dyn Fn(u32) -> Key) {
        let more = vec![NONE; 2 * self.buckets.len()];
        for mut oldest in std::mem::replace(&mut self.buckets, more) {
            while oldest != NONE {
                let bucket = self.bucket(key_of(oldest));
                let rest = std::mem::replace(&mut self.buckets[bucket], oldest);
                let newest = self.links[oldest as usize].older;
                oldest = std::mem::replace(&mut self.links[newest as usize].next, rest);
            }
        }
    }
}
