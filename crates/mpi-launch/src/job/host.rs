//! What the supervisor asks of a host, be it this one or one behind ssh.

use std::io;
use std::os::fd::OwnedFd;
use std::time::Instant;

use rustix::event::PollFd;

use super::image::Step;
use super::{Binding, Program};

/// One host's part of a job.
#[cfg_attr(feature = "ssh", derive(serde::Serialize, serde::Deserialize))]
pub(super) struct Plan {
    pub(super) programs: Vec<Program>,
    pub(super) job_size: u32,
    /// This host's ranks in ascending order, each with the index of its program.
    pub(super) ranks: Vec<(u32, usize)>,
    pub(super) binding: Binding,
}

/// Makes the pipes that a rank writes to: for stdout and stderr, or one for both.
pub(super) type Outputs<'a> = dyn FnMut(u32) -> io::Result<Vec<OwnedFd>> + 'a;

#[cfg_attr(feature = "ssh", derive(serde::Serialize, serde::Deserialize))]
pub(super) enum Order {
    /// PMI lines for a rank.
    Tell(u32, String),
    /// A signal for every rank.
    Signal(i32),
    /// Kill all that is left.
    End,
}

#[cfg_attr(feature = "ssh", derive(serde::Serialize, serde::Deserialize))]
pub(super) enum Event {
    /// PMI bytes from a rank.
    Said(u32, Vec<u8>),
    /// A rank's socket is full of replies.
    Deaf(u32),
    /// A rank's raw wait status. All that it said comes before.
    Exited(u32, i32),
    /// Where a rank failed to start, and the error number.
    NotStarted(u32, Step, i32),
    /// The last event: no process is left, and all output has been handed over.
    Gone,
    /// The last event: the host can no longer answer for its ranks.
    Lost(String),
}

/// Runs some of a job's ranks. No call waits for another host.
pub(super) trait Host {
    /// Adds the descriptors to sleep on, and returns when to wake in any case.
    fn watch<'a>(&'a self, fds: &mut Vec<PollFd<'a>>) -> Option<Instant>;
    /// Does what has become possible. `ready` has an entry for each descriptor that was watched.
    fn pump(&mut self, ready: &[bool], events: &mut Vec<Event>);
    /// Must not be called between `watch` and `pump`.
    fn order(&mut self, order: Order);
    /// Whether every order has left this process.
    fn has_sent_orders(&self) -> bool;
    /// Whether the ranks are in the launcher's process group, which the terminal signals.
    fn shares_terminal(&self) -> bool;
}
