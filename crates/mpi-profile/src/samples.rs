//! What a rank was doing at evenly spaced moments, in bounded room.
//!
//! The moments are the multiples of a power of two on the wall clock. So ranks need no agreement for theirs
//! to coincide, even after they have thinned their samples a different number of times.

use serde::{Deserialize, Serialize};

use crate::Nanos;

/// The first period is about a millisecond, in which taking a backtrace costs about 1%.
const FIRST_SHIFT: u32 = 20;

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(crate) enum State {
    /// On its way to the sample's site.
    Computing,
    Moving,
    /// With the rank whose message ended the wait, if one did.
    Waiting(Option<u32>),
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Sample {
    pub(crate) state: State,
    /// `None` until its call has ended.
    pub(crate) site: Option<u16>,
}

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Samples {
    /// The period is 2 to this power.
    shift: u32,
    /// The time of the first.
    first: Nanos,
    capacity: usize,
    pub(crate) taken: Vec<Sample>,
}

impl Samples {
    pub(crate) fn new(start: Nanos, capacity: usize) -> Self {
        Self {
            shift: FIRST_SHIFT,
            first: start.next_multiple_of(1 << FIRST_SHIFT),
            capacity,
            taken: Vec::new(),
        }
    }

    pub(crate) fn period(&self) -> Nanos {
        1 << self.shift
    }

    /// When the next is due.
    pub(crate) fn due(&self) -> Nanos {
        self.first + ((self.taken.len() as u64) << self.shift)
    }

    /// Takes all that are due before `end`.
    pub(crate) fn fill(&mut self, end: Nanos, state: State) {
        while self.due() < end {
            match self.taken.len() < self.capacity {
                true => self.taken.push(Sample { state, site: None }),
                false => self.thin(),
            }
        }
    }

    fn thin(&mut self) {
        let skipped = (self.first >> self.shift & 1) as usize;
        self.taken = self
            .taken
            .iter()
            .skip(skipped)
            .step_by(2)
            .copied()
            .collect();
        self.shift += 1;
        self.first = self.first.next_multiple_of(self.period());
    }

    /// The sample at `time`, which is a multiple of the period.
    pub(crate) fn at(&self, time: Nanos) -> Option<Sample> {
        self.taken
            .get((time.checked_sub(self.first)? >> self.shift) as usize)
            .copied()
    }

    /// Those from `time` on.
    pub(crate) fn since(&mut self, time: Nanos) -> impl Iterator<Item = &mut Sample> {
        let earlier = time.saturating_sub(self.first).div_ceil(self.period());
        self.taken.iter_mut().skip(earlier as usize)
    }
}
