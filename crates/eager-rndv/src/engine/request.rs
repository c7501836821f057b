//! The table of requests in flight, and how they end.

use std::ops::{Index, IndexMut};

use super::layers::Layers;
use crate::{Error, Layer, LayerEvent, Token};

/// A send in flight. The ID is spent once the result is collected or the send is
/// detached, and a spent ID never names another request.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct SendId(pub(super) Id);

/// A receive in flight. Its ID is spent as a [`SendId`] is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct RecvId(pub(super) Id);

/// A request of either kind.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum RequestId {
    /// A send.
    Send(SendId),
    /// A receive.
    Recv(RecvId),
}

impl From<SendId> for RequestId {
    fn from(id: SendId) -> Self {
        Self::Send(id)
    }
}

impl From<RecvId> for RequestId {
    fn from(id: RecvId) -> Self {
        Self::Recv(id)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Id {
    slot: u32,
    generation: u32,
}

/// A slot is not used again once its generation gets here, so that none ever repeats.
const RETIRED: u32 = u32::MAX - 2;

/// Slots stay below this, which leaves one bit of their number free on the wire.
pub(super) const SLOTS: u32 = 1 << 31;

/// Requests by slot. Slots travel to peers, and are reused once both ends are done with them.
///
/// Not a `Slab`, which builds each entry on the stack and copies it in.
pub(super) struct Requests<R> {
    entries: Vec<Entry<R>>,
    /// The first of a chain of vacant entries, which ends at `entries.len()`.
    vacant: u32,
    /// By slot: whom to tell when a request that is `Reported` ends.
    reports: Vec<Option<Report>>,
}

struct Entry<R> {
    work: Option<R>,
    fate: Fate,
    generation: u32,
    next_vacant: u32,
    error: Option<Box<Error>>,
}

#[derive(Clone, Copy, PartialEq)]
enum Fate {
    Running,
    /// Running, and nobody will collect the result.
    Detached,
    /// Running, and a layer is to hear of its end.
    Reported,
    Ended,
}

pub(super) struct Report {
    pub(super) request: RequestId,
    pub(super) layer: Layer,
    pub(super) token: Token,
}

impl Report {
    fn file(self, layers: &mut Layers) {
        let Self { request, token, .. } = self;
        layers.push(self.layer, LayerEvent::Ended { request, token });
    }
}

const OCCUPIED: &str = "the slot holds a request";

impl<R> Default for Requests<R> {
    fn default() -> Self {
        Self {
            entries: Vec::new(),
            vacant: 0,
            reports: Vec::new(),
        }
    }
}

impl Id {
    #[inline]
    pub(super) fn slot(self) -> u32 {
        self.slot
    }
}

impl<R> Requests<R> {
    #[inline]
    pub(super) fn is_full(&self) -> bool {
        self.vacant as usize >= self.entries.len()
    }

    /// Adds a request to a table that is not full.
    #[inline(always)]
    pub(super) fn start(&mut self, work: impl FnOnce() -> R) -> Id {
        let slot = self.vacant;
        let entry = &mut self.entries[slot as usize];
        self.vacant = entry.next_vacant;
        entry.fate = Fate::Running;
        // It was `None`, so there is nothing to drop.
        std::mem::forget(entry.work.replace(work()));
        let generation = entry.generation;
        Id { slot, generation }
    }

    /// Adds a vacant entry to a full table, and returns its size.
    #[cold]
    pub(super) fn grow(&mut self) -> usize {
        assert!(self.vacant < SLOTS, "fewer than 2^31 requests");
        self.entries.push(Entry {
            work: None,
            fate: Fate::Ended,
            generation: 0,
            next_vacant: self.vacant + 1,
            error: None,
        });
        self.entries.len()
    }

    /// The entry of an ID that is not spent.
    #[inline]
    fn entry(&self, id: Id) -> Option<&Entry<R>> {
        (self.entries.get(id.slot as usize))
            .filter(|entry| entry.generation == id.generation && entry.work.is_some())
    }

    /// The request `id`, if it has not ended.
    pub(super) fn pending(&self, id: Id) -> Option<&R> {
        (self.entry(id).filter(|entry| entry.fate != Fate::Ended))?
            .work
            .as_ref()
    }

    /// Whether `id` has a result to collect.
    #[inline]
    pub(super) fn has_ended(&self, id: Id) -> bool {
        self.entry(id)
            .is_some_and(|entry| entry.fate == Fate::Ended)
    }

    /// The request in `slot` if there is one that has not ended, for numbers from peers.
    #[inline]
    pub(super) fn running(&mut self, slot: u32) -> Option<&mut R> {
        self.entries
            .get_mut(slot as usize)
            .filter(|entry| entry.fate != Fate::Ended)?
            .work
            .as_mut()
    }

    pub(super) fn all_running(&self) -> impl Iterator<Item = (Id, &R)> {
        let running = (0..)
            .zip(&self.entries)
            .filter(|(_, entry)| entry.fate != Fate::Ended);
        running.filter_map(|(slot, entry)| {
            let generation = entry.generation;
            Some((Id { slot, generation }, entry.work.as_ref()?))
        })
    }

    /// The slots of the running requests that are `wanted`.
    pub(super) fn select(&self, wanted: impl Fn(u32, &R) -> bool) -> Vec<u32> {
        (self.all_running())
            .filter_map(|(id, work)| wanted(id.slot, work).then_some(id.slot))
            .collect()
    }

    /// The error that the request has ended with, or will.
    #[inline]
    pub(super) fn error(&self, slot: u32) -> Option<&Error> {
        self.entries[slot as usize].error.as_deref()
    }

    pub(super) fn set_error(&mut self, slot: u32, error: Error) {
        self.entries[slot as usize].error = Some(Box::new(error));
    }

    /// Ends a request, which has succeeded unless an error is set.
    #[inline(always)]
    pub(super) fn finish(&mut self, slot: u32, layers: &mut Layers) {
        let fate = std::mem::replace(&mut self.entries[slot as usize].fate, Fate::Ended);
        if fate != Fate::Running {
            self.dispose(slot, fate, layers);
        }
    }

    #[inline(never)]
    fn dispose(&mut self, slot: u32, fate: Fate, layers: &mut Layers) {
        if fate == Fate::Reported {
            let report = self.reports[slot as usize].take();
            report.expect("it was filled in").file(layers);
        } else {
            let generation = self.entries[slot as usize].generation;
            self.collect(Id { slot, generation });
        }
    }

    /// Removes the request if it has ended, and gives it with its error, if any.
    #[inline(always)]
    pub(super) fn collect(&mut self, id: Id) -> Option<(R, Option<Box<Error>>)> {
        let entry = (self.entries.get_mut(id.slot as usize))
            .filter(|entry| entry.fate == Fate::Ended && entry.generation == id.generation)?;
        let work = entry.work.take()?;
        entry.generation += 1;
        if entry.generation < RETIRED {
            entry.next_vacant = std::mem::replace(&mut self.vacant, id.slot);
        }
        Some((work, entry.error.take()))
    }

    pub(super) fn detach(&mut self, id: Id) {
        match self.entry(id).map(|entry| entry.fate) {
            Some(Fate::Ended) => drop(self.collect(id)),
            Some(Fate::Running | Fate::Reported) => {
                let entry = &mut self.entries[id.slot as usize];
                entry.fate = Fate::Detached;
                entry.generation += 1;
            }
            Some(Fate::Detached) | None => {}
        }
    }

    pub(super) fn report(&mut self, id: Id, report: Report, layers: &mut Layers) {
        match self.entry(id).map(|entry| entry.fate) {
            Some(Fate::Ended) => report.file(layers),
            Some(Fate::Running | Fate::Reported) => {
                self.reports.resize_with(self.entries.len(), || None);
                self.reports[id.slot as usize] = Some(report);
                self.entries[id.slot as usize].fate = Fate::Reported;
            }
            Some(Fate::Detached) | None => {}
        }
    }
}

impl<R> Index<u32> for Requests<R> {
    type Output = R;

    #[inline]
    fn index(&self, slot: u32) -> &R {
        self.entries[slot as usize].work.as_ref().expect(OCCUPIED)
    }
}

impl<R> IndexMut<u32> for Requests<R> {
    #[inline]
    fn index_mut(&mut self, slot: u32) -> &mut R {
        self.entries[slot as usize].work.as_mut().expect(OCCUPIED)
    }
}
