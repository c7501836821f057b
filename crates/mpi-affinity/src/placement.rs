//! Dealing a host's CPUs to its ranks.

use std::collections::BTreeMap;
use std::num::NonZeroU32;

use crate::topology::join;
use crate::{Error, Level, List, Pin, Topology};

/// A process to be placed.
#[derive(Clone, Copy, Debug)]
pub struct Rank {
    /// Its number in the job.
    pub number: u32,
    /// How many threads it will run, as far as that is known.
    pub threads: u32,
}

/// Where ranks may run.
///
/// By default the cores are divided among the ranks, in proportion to their threads. If there are too few,
/// the hardware threads are, and if those are too few as well, no rank is bound. A job's shares cover the
/// whole host, so two jobs never crowd onto the same few cores.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub struct Placement {
    /// Each rank gets the next part at this level, wrapping round. [`Level::Host`] binds none.
    pub bind_to: Option<Level>,
    /// The ranks are spread over the parts at this level, and by default bound to them.
    pub map_by: Option<Level>,
    /// How many parts each rank is bound to. By default they are then cores.
    pub width: Option<NonZeroU32>,
    /// How many ranks each part of `map_by` takes in its turn. By default all take about as many.
    pub per_part: Option<NonZeroU32>,
    /// Whether consecutive ranks go to different parts of `map_by`, in place of filling each.
    pub cyclic: bool,
    /// Whether hardware threads count as cores, in `width` and in pins.
    pub counts_threads: bool,
    /// The part of the host to use.
    pub within: Option<Pin>,
    /// The CPUs of each of the host's ranks in turn. They overrule all the above.
    pub pins: Vec<Pin>,
    /// The CPUs of ranks by their numbers. They overrule all else.
    pub pins_by_rank: BTreeMap<u32, Pin>,
}

impl Placement {
    /// The CPUs of each of the `ranks` on `host`.
    pub fn place(&self, host: &Topology, ranks: &[Rank]) -> Result<Vec<List>, Error> {
        let unit = if self.counts_threads {
            Level::Thread
        } else {
            Level::Core
        };
        let used = match &self.within {
            Some(pin) => host.around(&pin.resolve(host, unit)?, Level::Thread),
            None => host.clone(),
        };
        let places = match self.bind_to.or(self.width.map(|_| unit)).or(self.map_by) {
            Some(level) => self.bind(&used, level, ranks.len()),
            None => share(&used, ranks),
        };
        let mut pins = self.pins.iter().cycle();
        let overrule = |(rank, place): (&Rank, List)| {
            let pin = self.pins_by_rank.get(&rank.number).or(pins.next());
            pin.map_or(Ok(place), |pin| pin.resolve(host, unit))
        };
        ranks.iter().zip(places).map(overrule).collect()
    }

    fn bind(&self, host: &Topology, bind_to: Level, ranks: usize) -> Vec<List> {
        let map_by = self.map_by.unwrap_or(bind_to);
        // The ranks of a domain take its pieces in turn.
        let is_spread = self.map_by.is_some() && (map_by > Level::Core || self.per_part.is_some());
        let (domain, piece) = match is_spread {
            true => (map_by, map_by.min(bind_to)),
            false if self.width.is_some() => (Level::Host, bind_to),
            false => (Level::Host, map_by.min(bind_to)),
        };
        let domains = Vec::from_iter(host.parts(domain).iter().map(|it| it.parts(piece)));
        let width = self.width.map_or(1, |width| width.get() as usize);
        let run = self
            .per_part
            .filter(|_| !self.cyclic)
            .map_or(1, |run| run.get() as usize);
        let mut turns = Vec::from_iter((0..ranks).map(|rank| rank / run % domains.len()));
        if !self.cyclic && self.per_part.is_none() {
            turns.sort_unstable();
        }
        let mut taken = vec![0; domains.len()];
        let place = |domain: usize| {
            let (pieces, first) = (&domains[domain], taken[domain]);
            taken[domain] = (first + width) % pieces.len();
            let own = pieces
                .iter()
                .cycle()
                .skip(first)
                .take(width.min(pieces.len()));
            host.around(&join(own), bind_to).cpus()
        };
        turns.into_iter().map(place).collect()
    }
}

fn share(host: &Topology, ranks: &[Rank]) -> Vec<List> {
    let weight = |rank: &Rank| rank.threads.max(1) as usize;
    let total: usize = ranks.iter().map(weight).sum();
    let mut divisions = [Level::Core, Level::Thread]
        .into_iter()
        .map(|level| host.parts(level));
    let Some(parts) = divisions.find(|parts| parts.len() >= total) else {
        return vec![host.cpus(); ranks.len()];
    };
    let mut given = 0;
    let next = |rank| {
        let start = parts.len() * given / total;
        given += weight(rank);
        join(&parts[start..parts.len() * given / total])
    };
    ranks.iter().map(next).collect()
}
