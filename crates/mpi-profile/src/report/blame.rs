//! Following each wait to its cause: the first rank along the chain that was not waiting itself.

use std::collections::BTreeMap;
use std::ops::Range;

use super::Rank;
use crate::Nanos;
use crate::samples::{Sample, State};

/// What a rank was doing while others waited for it.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Cause {
    pub(super) rank: u32,
    pub(super) site: Option<u16>,
    pub(super) is_computing: bool,
}

/// Counts of samples in which a rank waited.
#[derive(Default)]
pub(super) struct Blame {
    pub(super) total: u64,
    /// The largest first. The rest of the total ended at no rank: messages were on their way, or a lock was held.
    pub(super) causes: Vec<(Cause, u64)>,
    pub(super) by_rank: BTreeMap<u32, u64>,
}

impl Blame {
    pub(super) fn trace(ranks: &BTreeMap<u32, Rank>, span: Range<Nanos>) -> Self {
        let Some((&last, _)) = ranks.iter().max_by_key(|(_, rank)| rank.end) else {
            return Self::default();
        };
        let period = ranks
            .values()
            .map(|rank| rank.samples.period())
            .fold(1, Nanos::max);
        let size = ranks
            .keys()
            .last()
            .map_or(0, |&highest| highest as usize + 1);
        let (mut this, mut causes) = (Self::default(), BTreeMap::<Cause, u64>::new());
        for time in (span.start.next_multiple_of(period)..span.end).step_by(period as usize) {
            let mut samples = vec![None; size];
            for (&number, rank) in ranks {
                let finished = Sample {
                    state: State::Waiting(Some(last)),
                    site: None,
                };
                samples[number as usize] = rank
                    .samples
                    .at(time)
                    .or((rank.end <= time).then_some(finished));
            }
            for cause in causes_of_waits(&samples) {
                this.total += 1;
                cause.inspect(|&cause| *causes.entry(cause).or_default() += 1);
            }
        }
        (causes.iter())
            .for_each(|(cause, count)| *this.by_rank.entry(cause.rank).or_default() += count);
        this.causes = causes.into_iter().collect();
        this.causes
            .sort_by_key(|&(_, count)| std::cmp::Reverse(count));
        this
    }
}

/// For each rank that waits at one moment. It visits each rank once.
fn causes_of_waits(samples: &[Option<Sample>]) -> Vec<Option<Cause>> {
    let (mut known, mut found) = (vec![None; samples.len()], Vec::new());
    for first in 0..samples.len() {
        let (mut rank, mut chain) = (first, Vec::new());
        let cause = loop {
            let Some(&Some(Sample { state, site })) = samples.get(rank) else {
                break None;
            };
            match (known[rank], state) {
                (Some(cause), _) => break cause,
                (None, State::Waiting(peer)) => {
                    // A chain that comes back here is a cycle, which has no cause.
                    known[rank] = Some(None);
                    chain.push(rank);
                    rank = peer.map_or(usize::MAX, |peer| peer as usize);
                }
                (None, state) => {
                    break Some(Cause {
                        rank: rank as u32,
                        site,
                        is_computing: state == State::Computing,
                    });
                }
            }
        };
        chain.iter().for_each(|&rank| known[rank] = Some(cause));
        found.extend(chain.iter().map(|_| cause));
    }
    found
}
