//! Counts of a device's objects and work.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crate::{PostError, SendFlags, rules};

/// A handle on a device's counters, which can be read after the device and its objects are gone.
#[derive(Clone, Debug, Default)]
pub struct Counters(Arc<[AtomicU64; Count::Registrations as usize + 1]>);

#[derive(Clone, Copy, Debug)]
pub(crate) enum Count {
    Contexts,
    Pds,
    Mrs,
    Channels,
    Cqs,
    Srqs,
    Qps,
    Ahs,
    WorkRequests,
    Doorbells,
    Signaled,
    Inlined,
    Receives,
    Registrations,
}

impl Counters {
    /// The present values.
    pub fn read(&self) -> Stats {
        let get = |count: Count| self.0[count as usize].load(Relaxed);
        Stats {
            live: Live {
                contexts: get(Count::Contexts),
                pds: get(Count::Pds),
                mrs: get(Count::Mrs),
                channels: get(Count::Channels),
                cqs: get(Count::Cqs),
                srqs: get(Count::Srqs),
                qps: get(Count::Qps),
                ahs: get(Count::Ahs),
            },
            work_requests: get(Count::WorkRequests),
            doorbells: get(Count::Doorbells),
            signaled: get(Count::Signaled),
            inlined: get(Count::Inlined),
            receives: get(Count::Receives),
            registrations: get(Count::Registrations),
        }
    }

    #[inline]
    pub(crate) fn add(&self, count: Count, amount: usize) {
        if amount > 0 {
            self.0[count as usize].fetch_add(amount as u64, Relaxed);
        }
    }

    /// Counts the part of a list of requests that a send queue took.
    #[inline]
    pub(crate) fn add_sends(
        &self,
        flags: impl ExactSizeIterator<Item = SendFlags> + Clone,
        outcome: &Result<(), PostError>,
    ) {
        let posted = rules::posted(outcome, flags.len());
        let flags = flags.take(posted);
        let with = |flag| flags.clone().filter(|flags| flags.contains(flag)).count();
        self.add(Count::WorkRequests, posted);
        self.add(Count::Doorbells, posted.min(1));
        self.add(Count::Signaled, with(SendFlags::SIGNALED));
        self.add(Count::Inlined, with(SendFlags::INLINE));
    }

    pub(crate) fn track(&self, kind: Count) -> Tracked {
        self.add(kind, 1);
        Tracked {
            counters: self.clone(),
            kind,
        }
    }
}

/// Counts one object as live until it is dropped.
#[derive(Debug)]
pub(crate) struct Tracked {
    counters: Counters,
    kind: Count,
}

impl Drop for Tracked {
    fn drop(&mut self) {
        self.counters.0[self.kind as usize].fetch_sub(1, Relaxed);
    }
}

/// A reading of [`Counters`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Stats {
    /// The objects that exist now.
    pub live: Live,
    /// Requests posted to send queues.
    pub work_requests: u64,
    /// Lists of them handed to the device.
    pub doorbells: u64,
    /// Those of them that asked for a completion.
    pub signaled: u64,
    /// Those of them that were inline.
    pub inlined: u64,
    /// Receive buffers posted.
    pub receives: u64,
    /// Memory registrations made.
    pub registrations: u64,
}

/// Verbs objects by kind. One that the driver refused to destroy stays counted.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Live {
    /// Device contexts.
    pub contexts: u64,
    /// Protection domains.
    pub pds: u64,
    /// Memory regions.
    pub mrs: u64,
    /// Completion channels.
    pub channels: u64,
    /// Completion queues.
    pub cqs: u64,
    /// Shared receive queues.
    pub srqs: u64,
    /// Queue pairs.
    pub qps: u64,
    /// Address handles.
    pub ahs: u64,
}

impl Live {
    /// Objects of every kind.
    pub fn total(&self) -> u64 {
        let Self {
            contexts,
            pds,
            mrs,
            channels,
            cqs,
            srqs,
            qps,
            ahs,
        } = self;
        contexts + pds + mrs + channels + cqs + srqs + qps + ahs
    }
}
