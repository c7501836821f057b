//! Putting the ranks' records together.

mod blame;
mod charts;
mod page;
mod table;
mod trace;
mod units;

use std::collections::{BTreeMap, HashMap};
use std::fmt;

use self::blame::Blame;
use crate::Nanos;
use crate::record::{Cost, Record, Site, Traffic, group_size};
use crate::samples::{Samples, State};
use crate::timeline::Timeline;

/// The bytes are no record of a rank of this job.
#[derive(Clone, Copy, Debug)]
pub struct BadRecord;

impl fmt::Display for BadRecord {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a rank's profile is malformed")
    }
}

impl std::error::Error for BadRecord {}

/// A job's records, merged as they come. Ranks that give none are left out.
#[derive(Default)]
pub struct Report {
    size: u32,
    ranks: BTreeMap<u32, Rank>,
    functions: Numbered<String, Cost>,
    sites: Numbered<Site, SiteTime>,
    /// By the groups of the sender and the receiver.
    matrix: BTreeMap<(usize, usize), Traffic>,
    sizes: BTreeMap<usize, Traffic>,
}

/// A rank's record, with the job's numbers for its functions and sites.
struct Rank {
    host: String,
    start: Nanos,
    end: Nanos,
    moving: Nanos,
    waiting: Nanos,
    samples: Samples,
    timeline: Timeline,
}

/// Summed over the ranks, as the samples estimate it.
#[derive(Clone, Copy, Default)]
struct SiteTime {
    before: Nanos,
    moving: Nanos,
    waiting: Nanos,
}

/// Values by key, each with the number of its arrival.
#[derive(Default)]
struct Numbered<K, V> {
    numbers: HashMap<K, u16>,
    entries: Vec<(K, V)>,
}

impl<K: Clone + Eq + std::hash::Hash, V: Default> Numbered<K, V> {
    /// `None` once all numbers are taken.
    fn number(&mut self, key: K) -> Option<u16> {
        if !self.numbers.contains_key(&key) {
            self.numbers
                .insert(key.clone(), self.entries.len().try_into().ok()?);
            self.entries.push((key.clone(), V::default()));
        }
        Some(self.numbers[&key])
    }
}

/// What a [`Report`] shows. It displays as a short table.
pub struct Findings {
    report: Report,
    start: Nanos,
    end: Nanos,
    blame: Blame,
}

/// A rank's time computing, moving data and waiting.
type Times = [Nanos; 3];
const ACTIVITIES: [&str; 3] = ["computing", "moving data", "waiting"];

impl Report {
    /// For a job of so many `ranks`.
    pub fn new(ranks: u32) -> Self {
        Self {
            size: ranks,
            ..Self::default()
        }
    }

    /// Adds what a rank's [`Recorder::finish`](crate::Recorder::finish) returned.
    pub fn add(&mut self, record: &[u8]) -> Result<(), BadRecord> {
        let record = postcard::from_bytes::<Record>(record).ok();
        let record = record
            .filter(|record| record.rank < self.size)
            .ok_or(BadRecord)?;
        let Record {
            rank,
            host,
            start,
            end,
            moving,
            waiting,
            mut samples,
            mut timeline,
            ..
        } = record;

        let mut functions = Vec::new();
        for (name, cost) in record.functions {
            let number = self.functions.number(name).ok_or(BadRecord)?;
            self.functions.entries[usize::from(number)].1 += cost;
            functions.push(number);
        }
        for span in &mut timeline.spans {
            span.function = *functions.get(usize::from(span.function)).ok_or(BadRecord)?;
        }
        let sites = Vec::from_iter(record.sites.into_iter().map(|site| self.sites.number(site)));
        let period = samples.period();
        for sample in &mut samples.taken {
            sample.site = sample.site.and_then(|own| *sites.get(usize::from(own))?);
            let Some(site) = sample.site else { continue };
            let time = &mut self.sites.entries[usize::from(site)].1;
            *match sample.state {
                State::Computing => &mut time.before,
                State::Moving => &mut time.moving,
                State::Waiting(_) => &mut time.waiting,
            } += period;
        }
        let used = |cells: Vec<Traffic>| {
            cells
                .into_iter()
                .enumerate()
                .filter(|(_, cell)| cell.messages > 0)
        };
        let from = (rank / group_size(self.size)) as usize;
        used(record.sent)
            .for_each(|(to, cell)| *self.matrix.entry((from, to)).or_default() += cell);
        used(record.sizes).for_each(|(bits, cell)| *self.sizes.entry(bits).or_default() += cell);
        self.ranks.insert(
            rank,
            Rank {
                host,
                start,
                end,
                moving,
                waiting,
                samples,
                timeline,
            },
        );
        Ok(())
    }

    /// Works out who waited for whom.
    pub fn analyse(self) -> Findings {
        let start = self
            .ranks
            .values()
            .map(|rank| rank.start)
            .min()
            .unwrap_or(0);
        let end = self.ranks.values().map(|rank| rank.end).max().unwrap_or(0);
        Findings {
            blame: Blame::trace(&self.ranks, start..end),
            report: self,
            start,
            end,
        }
    }
}

impl Findings {
    /// Each rank's times. One that has finished waits for the last.
    fn times(&self) -> impl Iterator<Item = (u32, Times)> + Clone {
        self.report.ranks.iter().map(|(&number, rank)| {
            let computing = (rank.end - rank.start).saturating_sub(rank.moving + rank.waiting);
            (
                number,
                [computing, rank.moving, rank.waiting + (self.end - rank.end)],
            )
        })
    }

    /// Summed over the ranks.
    fn totals(&self) -> Times {
        std::array::from_fn(|activity| self.times().map(|(_, times)| times[activity]).sum())
    }

    fn site(&self, number: u16) -> &Site {
        &self.report.sites.entries[usize::from(number)].0
    }
}
