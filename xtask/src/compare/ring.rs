//! The variants of the bare ring. Each row reports the best.

use std::fmt;

use anyhow::{Context, Result};

use super::samples::Sample;
use super::score::{Placement, median};

const CHUNKS: [u64; 5] = [512, 2 << 10, 8 << 10, 32 << 10, 128 << 10];
/// With the C library, with a loop of vectors, and with streaming stores.
const WAYS_TO_COPY: [char; 3] = ['c', 'v', 's'];

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Ring {
    chunk: u64,
    copy: char,
}

impl Ring {
    /// The messages go through MPI.
    pub(super) const NONE: Self = Self {
        chunk: 0,
        copy: '-',
    };

    /// The rings to try on messages of `size`: all that suit it, less those that `samples` show
    /// to be well behind on both near and far cores.
    pub(super) fn contenders(size: u64, samples: &[Sample]) -> Vec<Self> {
        let suits = |&chunk: &u64| chunk < 4 * size.max(256) && chunk >= (size / 64).min(32 << 10);
        let chunks = CHUNKS.into_iter().filter(suits);
        let all = chunks.flat_map(|chunk| WAYS_TO_COPY.map(|copy| Self { chunk, copy }));
        let is_behind = |ring: Self, placement| {
            let time = |ring: Self| {
                let placed = |crossing: &f64| Placement::of(*crossing) == placement;
                let like = |s: &&Sample| s.ring == ring && s.crossings.iter().all(placed);
                median(samples.iter().filter(like).map(|sample| sample.value))
            };
            let best = all.clone().filter_map(time).min_by(f64::total_cmp);
            time(ring)
                .zip(best)
                .is_some_and(|(own, best)| own > 1.2 * best)
        };
        let is_out = |ring| is_behind(ring, Placement::Near) && is_behind(ring, Placement::Far);
        all.clone().filter(|&ring| !is_out(ring)).collect()
    }

    pub(super) fn parse(text: &str) -> Result<Self> {
        let mut letters = text.chars();
        let copy = letters.next_back().context("no ring")?;
        let chunk = if copy == '-' {
            0
        } else {
            letters.as_str().parse()?
        };
        Ok(Self { chunk, copy })
    }
}

impl fmt::Display for Ring {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::NONE => f.write_str("-"),
            Self { chunk, copy } => write!(f, "{chunk}{copy}"),
        }
    }
}
