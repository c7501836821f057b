//! Hosts, their slots, and the order in which ranks fill them.

use std::collections::{HashMap, HashSet, VecDeque};
use std::num::NonZeroU32;
use std::str::FromStr;

use super::host_file;
use crate::job::layout::{Layout, this_host_name};

/// Hosts with their numbers of slots. Ranks fill the slots in order, and then start over.
///
/// It parses from a host file or a list. Entries are `host`, `host:N` or `host slots=N`, between
/// commas or line ends, and `#` starts a comment. A host may come more than once. `node[01-04]` is four
/// hosts, and `^host` leaves one out.
///
/// ```
/// # use mpi_launch::*;
/// let hosts: Hosts = "node1:4, node2 slots=2, node1 # it comes twice".parse()?;
/// assert_eq!(hosts.slots(), 7);
/// assert_eq!(hosts.with_slots_each(8.try_into()?).slots(), 16);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Hosts(Vec<(String, NonZeroU32)>);

/// What is wrong with a list of hosts.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum HostsError {
    /// An entry is malformed.
    #[error("line {line}: {entry:?} is not `host`, `host:N` or `host slots=N`, with N from 1")]
    Entry {
        /// Its line, from 1.
        line: usize,
        /// Its start.
        entry: String,
    },
    /// There is no entry.
    #[error("it names no host")]
    Empty,
}

impl Hosts {
    /// Entries that were taken from other lists, and so have names that are safe in a command.
    pub(super) fn from_entries<'a>(
        entries: impl Iterator<Item = (&'a str, NonZeroU32)>,
    ) -> Result<Self, HostsError> {
        Self::checked(entries.map(|(name, slots)| (name.into(), slots)).collect())
    }

    fn checked(entries: Vec<(String, NonZeroU32)>) -> Result<Self, HostsError> {
        (!entries.is_empty())
            .then_some(Self(entries))
            .ok_or(HostsError::Empty)
    }

    /// Each entry's host and slots.
    pub fn entries(&self) -> impl Iterator<Item = (&str, NonZeroU32)> + Clone {
        self.0.iter().map(|(name, slots)| (&**name, *slots))
    }

    /// Each host once, in order.
    pub fn names(&self) -> Vec<&str> {
        let mut seen = HashSet::new();
        self.entries()
            .map(|(name, _)| name)
            .filter(|&name| seen.insert(name))
            .collect()
    }

    /// The host of each rank, without end.
    pub fn deal(&self) -> impl Iterator<Item = &str> {
        self.entries()
            .flat_map(|(name, slots)| std::iter::repeat_n(name, slots.get() as usize))
            .cycle()
    }

    /// As [`deal`](Self::deal), but consecutive ranks go to different hosts while those have slots.
    pub fn deal_by_host(&self) -> impl Iterator<Item = &str> {
        let mut slots = HashMap::<_, u64>::new();
        (self.entries())
            .for_each(|(name, count)| *slots.entry(name).or_default() += u64::from(count.get()));
        let all = Vec::from_iter(self.names().into_iter().map(|name| (name, slots[name])));
        let mut turns = VecDeque::new();
        std::iter::from_fn(move || {
            if turns.is_empty() {
                turns.extend(all.iter().copied());
            }
            let (name, left) = turns.pop_front()?;
            turns.extend((left > 1).then_some((name, left - 1)));
            Some(name)
        })
    }

    /// The entries whose hosts `keep` accepts.
    pub fn only(&self, keep: impl Fn(&str) -> bool) -> Result<Self, HostsError> {
        Self::from_entries(self.entries().filter(|(name, _)| keep(name)))
    }

    /// The entries of other hosts than this one.
    pub fn elsewhere(&self) -> Result<Self, HostsError> {
        self.only(|name| !is_this_host(name))
    }

    /// The number of slots.
    pub fn slots(&self) -> u32 {
        self.0
            .iter()
            .fold(0, |sum: u32, (_, slots)| sum.saturating_add(slots.get()))
    }

    /// The same hosts, each once, with `slots` slots.
    #[must_use]
    pub fn with_slots_each(self, slots: NonZeroU32) -> Self {
        Self(
            self.names()
                .into_iter()
                .map(|name| (name.into(), slots))
                .collect(),
        )
    }

    /// Leaves out the hosts that get no rank.
    pub(super) fn layout(&self, size: u32) -> Layout {
        let (mut host_names, mut numbers) = (Vec::new(), HashMap::new());
        let host_of_rank = self.deal().take(size as usize).map(|name| {
            *numbers
                .entry(if is_this_host(name) { "" } else { name })
                .or_insert_with(|| {
                    host_names.push(name.to_owned());
                    host_names.len() - 1
                })
        });
        Layout {
            host_of_rank: host_of_rank.collect(),
            host_names,
        }
    }
}

impl FromStr for Hosts {
    type Err = HostsError;

    fn from_str(text: &str) -> Result<Self, HostsError> {
        Self::checked(host_file::parse(text)?)
    }
}

/// Decided by name alone, since a lookup can take seconds. A miss only costs an ssh connection.
pub(super) fn is_this_host(name: &str) -> bool {
    let own = this_host_name();
    [
        "localhost",
        "127.0.0.1",
        "::1",
        &own,
        own.split('.').next().unwrap_or_default(),
    ]
    .contains(&name)
}
