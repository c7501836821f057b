//! What one rank has measured, as it travels to the rank that reports.

use std::ops::AddAssign;

use serde::{Deserialize, Serialize};

use crate::Nanos;
use crate::samples::Samples;
use crate::timeline::Timeline;

/// In a larger job, consecutive ranks share a row and a column of the matrix.
const MOST_GROUPS: u32 = 128;

/// How many ranks share a row.
pub(crate) fn group_size(ranks: u32) -> u32 {
    ranks.div_ceil(MOST_GROUPS).max(1)
}

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Record {
    pub(crate) rank: u32,
    pub(crate) host: String,
    pub(crate) start: Nanos,
    pub(crate) end: Nanos,
    pub(crate) moving: Nanos,
    pub(crate) waiting: Nanos,
    pub(crate) functions: Vec<(String, Cost)>,
    pub(crate) sites: Vec<Site>,
    pub(crate) samples: Samples,
    pub(crate) timeline: Timeline,
    /// What went to each group of ranks.
    pub(crate) sent: Vec<Traffic>,
    /// The messages whose lengths have each number of bits.
    pub(crate) sizes: Vec<Traffic>,
}

/// A function, and the frames that led to a call of it, innermost first.
#[derive(Clone, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Site {
    pub(crate) function: String,
    pub(crate) frames: Vec<String>,
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(crate) struct Cost {
    pub(crate) calls: u64,
    pub(crate) time: Nanos,
    pub(crate) waiting: Nanos,
    pub(crate) bytes: u64,
}

impl AddAssign for Cost {
    fn add_assign(&mut self, other: Self) {
        self.calls += other.calls;
        self.time += other.time;
        self.waiting += other.waiting;
        self.bytes += other.bytes;
    }
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(crate) struct Traffic {
    pub(crate) messages: u64,
    pub(crate) bytes: u64,
}

impl AddAssign for Traffic {
    fn add_assign(&mut self, other: Self) {
        self.messages += other.messages;
        self.bytes += other.bytes;
    }
}
