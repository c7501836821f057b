//! Who takes part, where they run, and how many collectives they have started.

use std::collections::HashMap;
use std::fmt;
use std::hash::Hash;
use std::sync::Arc;

use crate::signature::Signature;
use crate::{Error, Mismatch, Network, Stray};

/// A member of a group, counted from zero.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Rank(pub u32);

impl Rank {
    pub(crate) fn index(self) -> usize {
        self.0 as usize
    }
}

impl fmt::Display for Rank {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "rank {}", self.0)
    }
}

/// The size of a group and which of its ranks share a host. Cloning is O(1).
#[derive(Clone, Debug)]
pub struct Hosts {
    ranks: u32,
    /// The ranks of each host, ascending, hosts ordered by their lowest rank. `None` for one host.
    members: Option<Arc<Vec<Vec<Rank>>>>,
}

impl Hosts {
    /// `ranks` ranks on one host. Allocates nothing.
    #[inline]
    pub fn single(ranks: u32) -> Self {
        Self {
            ranks,
            members: None,
        }
    }

    /// One rank for each item, in rank order; equal items mean the same host.
    pub fn new<H: Hash + Eq>(host_of_each_rank: impl IntoIterator<Item = H>) -> Self {
        let mut numbers = HashMap::new();
        let mut members: Vec<Vec<Rank>> = Vec::new();
        let mut ranks = 0;
        for host in host_of_each_rank {
            let number = *numbers.entry(host).or_insert_with(|| {
                members.push(Vec::new());
                members.len() - 1
            });
            members[number].push(Rank(ranks));
            ranks += 1;
        }
        Self {
            ranks,
            members: (members.len() > 1).then(|| Arc::new(members)),
        }
    }

    /// The ranks of each host, if there are several hosts.
    pub(crate) fn members(&self) -> Option<&[Vec<Rank>]> {
        self.members.as_deref().map(Vec::as_slice)
    }

    /// Equal for clones, and unique while one of them lives.
    #[inline]
    pub(crate) fn identity(&self) -> usize {
        self.members
            .as_ref()
            .map_or(0, |members| Arc::as_ptr(members).addr())
    }
}

/// How many of the latest collectives an error can still describe.
const REMEMBERED: usize = 4;
/// Marks the sequence numbers of persistent collectives, which outlive any number of others.
const PERSISTENT: u32 = 1 << 31;

pub(crate) fn describe_sequence(sequence: u32) -> impl fmt::Display {
    let sort = if sequence & PERSISTENT == 0 {
        ""
    } else {
        "persistent "
    };
    fmt::from_fn(move |f| {
        write!(
            f,
            "the group's {sort}collective number {}",
            sequence & !PERSISTENT
        )
    })
}

/// One rank's view of a group. Every rank must start the group's collectives in the same order.
///
/// Creating one is O(1) and allocates nothing: schedules and scratch memory belong to the
/// [`Executor`](crate::Executor).
#[derive(Debug)]
pub struct Group {
    rank: Rank,
    hosts: Hosts,
    /// The first rank of the second side; zero if there are no sides.
    split: u32,
    /// Persistent collectives, which the other counts leave out.
    prepared: u32,
    started: u64,
    finished: u64,
    /// Every collective numbered below this has finished.
    settled: u64,
    recent: [Signature; REMEMBERED],
}

impl Group {
    /// The group of `hosts` as `rank` sees it.
    ///
    /// # Panics
    /// If `rank` is not one of the ranks of `hosts`.
    #[inline]
    pub fn new(rank: Rank, hosts: Hosts) -> Self {
        assert!(
            rank.0 < hosts.ranks,
            "{rank} is not in a group of {}",
            hosts.ranks
        );
        Self {
            rank,
            hosts,
            split: 0,
            prepared: 0,
            started: 0,
            finished: 0,
            settled: 0,
            recent: Default::default(),
        }
    }

    /// A group of two sides, the ranks below `split` and the rest, whose collectives move data from
    /// each side to the other as on an MPI inter-communicator.
    ///
    /// - A root is a rank of the whole group, and works with the other side only. The rest of its
    ///   own side do nothing, and may name any of that side's ranks but themselves as the root.
    /// - Blocks and spans are one for each rank of the other side, except that a reduce-scatter
    ///   divides the other side's reduction among this side.
    /// - A side reduces by the flat tree of its size, whatever the hosts.
    /// - For an allgatherv, or blocks whose size depends on the direction, use `Alltoallv`, whose
    ///   sends may all be the same span. There are no scans, and nothing works in place.
    ///
    /// # Panics
    /// If `rank` is not one of the ranks of `hosts`, or a side is empty.
    pub fn between(rank: Rank, hosts: Hosts, split: u32) -> Self {
        assert!((1..hosts.ranks).contains(&split), "a side is empty");
        Self {
            split,
            ..Self::new(rank, hosts)
        }
    }

    #[inline]
    pub(crate) fn split(&self) -> u32 {
        self.split
    }

    /// This rank.
    #[inline]
    pub fn rank(&self) -> Rank {
        self.rank
    }

    /// The number of ranks.
    #[inline]
    pub fn size(&self) -> u32 {
        self.hosts.ranks
    }

    /// Where the ranks run. Groups made from clones of this share cached schedules.
    #[inline]
    pub fn hosts(&self) -> &Hosts {
        &self.hosts
    }

    /// Looks for a message left over from a collective that this rank has finished, which proves
    /// that its sender called something else (two roots of one broadcast, say).
    ///
    /// Call it when a later collective stalls, and before the group is dropped.
    pub fn check<N: Network>(&self, network: &mut N) -> Result<(), Error<N::Error>> {
        if network.peek(None, None).is_none() {
            return Ok(());
        }
        let is_ordinary = |stray: &Stray| stray.sequence & PERSISTENT == 0;
        for peer in (0..self.size()).map(Rank) {
            let Some(stray) = network.peek(Some(peer), None).filter(is_ordinary) else {
                continue;
            };
            // Negative for a peer that is ahead of this rank.
            let age = ((self.started as u32).wrapping_sub(stray.sequence) << 1) as i32 >> 1;
            let Ok(age @ 1..) = u64::try_from(age) else {
                continue;
            };
            let Some(number) = self.started.checked_sub(age) else {
                continue;
            };
            let ours =
                (age <= REMEMBERED as u64).then(|| self.recent[number as usize % REMEMBERED]);
            let theirs = Signature(stray.envelope.signature);
            if number < self.settled || ours.is_some_and(|ours| !ours.same_call(theirs)) {
                return Err(Mismatch::new(self.rank, self.size(), ours, None, stray).into());
            }
        }
        Ok(())
    }

    /// Numbers a new collective.
    #[inline]
    pub(crate) fn begin(&mut self, signature: Signature) -> u32 {
        let number = self.started;
        self.recent[number as usize % REMEMBERED] = signature;
        self.started += 1;
        number as u32 & !PERSISTENT
    }

    /// Numbers a new persistent collective.
    pub(crate) fn reserve(&mut self) -> u32 {
        self.prepared = self.prepared.wrapping_add(1);
        self.prepared | PERSISTENT
    }

    #[inline]
    pub(crate) fn end(&mut self) {
        self.finished += 1;
        if self.finished == self.started {
            self.settled = self.started;
        }
    }
}
