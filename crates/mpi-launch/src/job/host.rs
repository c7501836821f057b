//! What the supervisor asks of a host, be it this one or those behind ssh.

use std::ops::Range;
use std::time::Instant;

use mpi_affinity::Placement;
use rustix::event::PollFd;

use super::image::Step;
use super::{Output, Program};

/// What all hosts of a job have in common.
#[derive(Clone)]
#[cfg_attr(feature = "ssh", derive(serde::Serialize, serde::Deserialize))]
pub(super) struct Plan {
    pub(super) programs: Vec<Program>,
    pub(super) job_size: u32,
    pub(super) placement: Placement,
    pub(super) reports_bindings: bool,
    pub(super) output: Output,
    /// The rank that gets stdin.
    pub(super) reader: Option<u32>,
}

#[cfg(feature = "ssh")]
impl Plan {
    /// Whether stdin goes to a rank of `share`.
    pub(super) fn is_read_on(&self, share: &Share) -> bool {
        share
            .ranks
            .iter()
            .any(|&(rank, _)| Some(rank) == self.reader)
    }
}

/// One host's part of a job.
#[derive(Clone)]
#[cfg_attr(feature = "ssh", derive(serde::Serialize, serde::Deserialize))]
pub(super) struct Share {
    /// The host's place in the layout.
    pub(super) host: usize,
    #[cfg(feature = "ssh")]
    pub(super) name: String,
    /// Its ranks in ascending order, each with the index of its program.
    pub(super) ranks: Vec<(u32, usize)>,
}

#[derive(Clone)]
#[cfg_attr(feature = "ssh", derive(serde::Serialize, serde::Deserialize))]
pub(super) enum Order {
    /// PMI lines for a rank.
    Tell(u32, String),
    /// The reply to a get of a key, for those that have asked for it.
    #[cfg(feature = "ssh")]
    Answer(String, String),
    /// A signal for every rank.
    Signal(i32),
    /// Kill all that is left.
    End,
}

#[cfg_attr(feature = "ssh", derive(serde::Serialize, serde::Deserialize))]
pub(super) enum Event {
    /// A rank's process ID. It comes before the rank can pass a barrier.
    Started(u32, u32),
    /// PMI bytes from a rank.
    Said(u32, Vec<u8>),
    /// A rank's socket is full of replies.
    Deaf(u32),
    /// A rank's raw wait status. All that it said comes before.
    Exited(u32, i32),
    /// Where a rank failed to start, and the error number.
    NotStarted(u32, Step, i32),
    /// A proxy wants the reply to a get of this key.
    #[cfg(feature = "ssh")]
    Asks(String),
    /// A proxy could not call the first of these hosts, and none of them has started a rank.
    #[cfg(feature = "ssh")]
    Unreached(Vec<Share>),
    /// The host at this place in the layout can no longer answer for its ranks.
    Lost(usize, String),
    /// The last event: all that was not lost has ended, and its output has been handed over.
    Gone,
}

/// Runs some of a job's ranks. No call waits for another host.
pub(super) trait Host {
    /// Adds the descriptors to sleep on, and returns when to wake in any case.
    fn watch<'a>(&'a self, fds: &mut Vec<PollFd<'a>>) -> Option<Instant>;
    /// Does what has become possible. `ready` has an entry for each descriptor that was watched.
    fn pump(&mut self, ready: &[bool], events: &mut Vec<Event>);
    /// Ignores an order for another's rank. Must not be called between `watch` and `pump`.
    fn order(&mut self, order: &Order);
    /// Whether every order has left this process.
    fn has_sent_orders(&self) -> bool;
    /// Whether the ranks are in the launcher's process group, which the terminal signals.
    fn shares_terminal(&self) -> bool;
}

/// The [`Host`]s of one event loop that are not gone yet.
#[derive(Default)]
pub(super) struct Group(Vec<Box<dyn Host>>);

/// Which of the watched descriptors are each member's.
pub(super) type Spans = Vec<Range<usize>>;

impl Group {
    pub(super) fn add(&mut self, host: impl Host + 'static) {
        self.0.push(Box::new(host));
    }

    pub(super) fn is_gone(&self) -> bool {
        self.0.is_empty()
    }

    pub(super) fn members(&mut self) -> impl Iterator<Item = &mut Box<dyn Host>> {
        self.0.iter_mut()
    }

    pub(super) fn watch<'a>(&'a self, fds: &mut Vec<PollFd<'a>>) -> (Option<Instant>, Spans) {
        let mut spans = Vec::new();
        let deadlines = self.0.iter().filter_map(|host| {
            let (start, deadline) = (fds.len(), host.watch(fds));
            spans.push(start..fds.len());
            deadline
        });
        (deadlines.min(), spans)
    }

    /// Returns the members' events, but for [`Event::Gone`].
    pub(super) fn pump(&mut self, ready: &[bool], spans: Spans) -> Vec<Event> {
        let (mut events, mut spans) = (Vec::new(), spans.into_iter());
        self.0.retain_mut(|host| {
            host.pump(&ready[spans.next().unwrap_or_default()], &mut events);
            events.pop_if(|last| matches!(last, Event::Gone)).is_none()
        });
        events
    }

    pub(super) fn order(&mut self, order: &Order) {
        self.members().for_each(|host| host.order(order));
    }
}
