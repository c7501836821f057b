//! The table of requests in flight, and how they end.

use std::ops::{Index, IndexMut};

use crate::Error;

/// Requests by number. Numbers travel to peers, and are reused once both ends
/// are done with them.
///
/// Not a `Slab`, which builds each entry on the stack and copies it in: that
/// alone doubled the cost of posting a receive.
pub(super) struct Requests<R> {
    entries: Vec<Entry<R>>,
    /// The first of a chain of vacant entries, which ends at `entries.len()`.
    vacant: u32,
}

struct Entry<R> {
    work: Option<R>,
    fate: Fate,
    next_vacant: u32,
    error: Option<Box<Error>>,
}

#[derive(Clone, Copy, PartialEq)]
enum Fate {
    Running,
    /// Running, and nobody will collect the result.
    Detached,
    Ended,
}

const SPENT: &str = "the request's result has not been collected";

impl<R> Default for Requests<R> {
    fn default() -> Self {
        Self {
            entries: Vec::new(),
            vacant: 0,
        }
    }
}

impl<R> Requests<R> {
    #[inline(always)]
    pub(super) fn is_full(&self) -> bool {
        self.vacant as usize >= self.entries.len()
    }

    /// Adds a request to a table that is not full.
    #[inline(always)]
    pub(super) fn start(&mut self, work: impl FnOnce() -> R) -> u32 {
        let id = self.vacant;
        let entry = &mut self.entries[id as usize];
        self.vacant = entry.next_vacant;
        entry.fate = Fate::Running;
        // It was `None`, so there is nothing to drop.
        std::mem::forget(entry.work.replace(work()));
        id
    }

    /// Adds a vacant entry to a full table, and returns its size.
    #[cold]
    pub(super) fn grow(&mut self) -> usize {
        let next_vacant = self
            .vacant
            .checked_add(1)
            .expect("fewer than 2^32 requests");
        self.entries.push(Entry {
            work: None,
            fate: Fate::Ended,
            next_vacant,
            error: None,
        });
        self.entries.len()
    }

    /// The request `id` if it exists and has not ended, for numbers from peers.
    #[inline]
    pub(super) fn running(&mut self, id: u32) -> Option<&mut R> {
        self.entries
            .get_mut(id as usize)
            .filter(|entry| entry.fate != Fate::Ended)?
            .work
            .as_mut()
    }

    pub(super) fn all_running(&self) -> impl Iterator<Item = (u32, &R)> {
        let running = (0..)
            .zip(&self.entries)
            .filter(|(_, entry)| entry.fate != Fate::Ended);
        running.filter_map(|(id, entry)| Some((id, entry.work.as_ref()?)))
    }

    #[inline(always)]
    pub(super) fn finish(&mut self, id: u32, result: Result<(), Error>) {
        let entry = &mut self.entries[id as usize];
        if let Err(error) = result {
            entry.error = Some(Box::new(error));
        }
        if std::mem::replace(&mut entry.fate, Fate::Ended) == Fate::Detached {
            self.discard(id);
        }
    }

    #[inline(always)]
    pub(super) fn has_ended(&self, id: u32) -> bool {
        self.entries[id as usize].fate == Fate::Ended
    }

    /// Removes the request if it has ended, and gives it with its error, if any.
    #[inline(always)]
    pub(super) fn collect(&mut self, id: u32) -> Option<(R, Option<Box<Error>>)> {
        if !self.has_ended(id) {
            return None;
        }
        let entry = &mut self.entries[id as usize];
        let work = entry.work.take().expect(SPENT);
        entry.next_vacant = std::mem::replace(&mut self.vacant, id);
        Some((work, entry.error.take()))
    }

    /// Removes the request if it has ended without an error and is `wanted`.
    #[inline(always)]
    pub(super) fn collect_if(&mut self, id: u32, wanted: impl FnOnce(&R) -> bool) -> Option<R> {
        let entry = self.entries.get_mut(id as usize)?;
        let succeeded = entry.fate == Fate::Ended && entry.error.is_none();
        let work = entry.work.take_if(|work| succeeded && wanted(work))?;
        entry.next_vacant = std::mem::replace(&mut self.vacant, id);
        Some(work)
    }

    pub(super) fn detach(&mut self, id: u32) {
        match self.has_ended(id) {
            true => self.discard(id),
            false => self.entries[id as usize].fate = Fate::Detached,
        }
    }

    #[cold]
    fn discard(&mut self, id: u32) {
        self.collect(id);
    }
}

impl<R> Index<u32> for Requests<R> {
    type Output = R;

    #[inline(always)]
    fn index(&self, id: u32) -> &R {
        self.entries[id as usize].work.as_ref().expect(SPENT)
    }
}

impl<R> IndexMut<u32> for Requests<R> {
    #[inline(always)]
    fn index_mut(&mut self, id: u32) -> &mut R {
        self.entries[id as usize].work.as_mut().expect(SPENT)
    }
}
