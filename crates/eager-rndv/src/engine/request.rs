//! The table of requests in flight, and how they end.

use std::ops::{Index, IndexMut};

use slab::Slab;

use crate::Error;

/// Requests by number. Numbers travel to peers, and are reused once both ends
/// are done with them.
pub(super) struct Requests<R> {
    slab: Slab<Request<R>>,
}

struct Request<R> {
    work: R,
    fate: Fate,
}

enum Fate {
    Running,
    /// Running, and nobody will collect the result.
    Detached,
    Succeeded,
    Failed(Box<Error>),
}

impl<R> Default for Requests<R> {
    fn default() -> Self {
        Self { slab: Slab::new() }
    }
}

impl<R> Request<R> {
    #[inline]
    fn is_running(&self) -> bool {
        matches!(self.fate, Fate::Running | Fate::Detached)
    }
}

impl<R> Requests<R> {
    #[inline]
    pub(super) fn start(&mut self, work: R) -> u32 {
        let id = self.slab.insert(Request {
            work,
            fate: Fate::Running,
        });
        u32::try_from(id).expect("fewer than 2^32 requests")
    }

    /// The request `id` if it exists and has not ended, for numbers from peers.
    #[inline]
    pub(super) fn running(&mut self, id: u32) -> Option<&mut R> {
        self.slab
            .get_mut(id as usize)
            .filter(|r| r.is_running())
            .map(|r| &mut r.work)
    }

    pub(super) fn all_running(&self) -> impl Iterator<Item = (u32, &R)> {
        self.slab
            .iter()
            .filter(|(_, r)| r.is_running())
            .map(|(id, r)| (id as u32, &r.work))
    }

    #[inline]
    pub(super) fn finish(&mut self, id: u32, result: Result<(), Error>) {
        let request = &mut self.slab[id as usize];
        match (&request.fate, result) {
            (Fate::Detached, _) => drop(self.slab.remove(id as usize)),
            (_, Ok(())) => request.fate = Fate::Succeeded,
            (_, Err(error)) => request.fate = Fate::Failed(Box::new(error)),
        }
    }

    #[inline]
    pub(super) fn has_ended(&self, id: u32) -> bool {
        !self.slab[id as usize].is_running()
    }

    /// Removes the request if it has ended.
    #[inline]
    pub(super) fn collect(&mut self, id: u32) -> Option<(R, Result<(), Error>)> {
        self.has_ended(id)
            .then(|| match self.slab.remove(id as usize) {
                Request {
                    work,
                    fate: Fate::Failed(error),
                } => (work, Err(*error)),
                Request { work, .. } => (work, Ok(())),
            })
    }

    pub(super) fn detach(&mut self, id: u32) {
        if self.collect(id).is_none() {
            self.slab[id as usize].fate = Fate::Detached;
        }
    }
}

impl<R> Index<u32> for Requests<R> {
    type Output = R;

    #[inline]
    fn index(&self, id: u32) -> &R {
        &self.slab[id as usize].work
    }
}

impl<R> IndexMut<u32> for Requests<R> {
    #[inline]
    fn index_mut(&mut self, id: u32) -> &mut R {
        &mut self.slab[id as usize].work
    }
}
