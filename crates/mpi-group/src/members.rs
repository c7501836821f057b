//! How a group is stored.

use std::sync::Arc;

use rustc_hash::FxHashMap;

/// Each sequence of processes has one form, so equal forms mean equal groups.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Members {
    Strided(Run),
    Listed(Arc<List>),
}

/// An arithmetic progression.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Run {
    first: u32,
    /// 1 if there are fewer than two members.
    stride: i64,
    len: u32,
}

#[derive(Debug, PartialEq, Eq)]
pub(crate) struct List {
    processes: Box<[u32]>,
    ranks: FxHashMap<u32, u32>,
}

impl Run {
    pub(crate) const fn new(first: u32, stride: i64, len: u32) -> Self {
        Self {
            first: if len == 0 { 0 } else { first },
            stride: if len < 2 { 1 } else { stride },
            len,
        }
    }

    #[inline]
    pub(crate) fn at(self, position: u32) -> u32 {
        self.first
            .wrapping_add(position.wrapping_mul(self.stride as u32))
    }

    pub(crate) fn iter(self) -> impl Iterator<Item = u32> {
        (0..self.len).map(move |position| self.at(position))
    }

    /// The members at `positions`, all of which must exist.
    pub(crate) fn select(self, positions: Self) -> Self {
        Self::new(
            self.at(positions.first),
            self.stride * positions.stride,
            positions.len,
        )
    }

    #[inline]
    fn position(self, process: u32) -> Option<u32> {
        let position = if self.stride == 1 {
            process.wrapping_sub(self.first)
        } else {
            let distance = if self.stride > 0 {
                process.checked_sub(self.first)?
            } else {
                self.first.checked_sub(process)?
            };
            let step = self.stride.unsigned_abs() as u32;
            distance.is_multiple_of(step).then_some(distance / step)?
        };
        (position < self.len).then_some(position)
    }

    /// Appends `process` if it continues the progression.
    fn push(&mut self, process: u32) -> bool {
        let offset = i64::from(process) - i64::from(self.first);
        match self.len {
            0 => self.first = process,
            1 if offset != 0 => self.stride = offset,
            len if offset == self.stride * i64::from(len) => {}
            _ => return false,
        }
        self.len += 1;
        true
    }
}

impl Members {
    /// Allocates only if the processes are not a progression. Fails with one that comes twice.
    pub(crate) fn collect(mut processes: impl Iterator<Item = u32>) -> Result<Self, u32> {
        let mut run = Run::new(0, 1, 0);
        let Some(stray) = processes.find(|&process| !run.push(process)) else {
            return Ok(Self::Strided(run));
        };
        let (mut list, mut ranks) = (Vec::new(), FxHashMap::default());
        ranks.reserve(run.len as usize + 1 + processes.size_hint().0);
        for process in run.iter().chain([stray]).chain(processes) {
            if ranks.insert(process, list.len() as u32).is_some() {
                return Err(process);
            }
            list.push(process);
        }
        Ok(Self::Listed(Arc::new(List {
            processes: list.into(),
            ranks,
        })))
    }

    #[inline]
    pub(crate) fn len(&self) -> u32 {
        match self {
            Self::Strided(run) => run.len,
            Self::Listed(list) => list.processes.len() as u32,
        }
    }

    /// The process at `rank`, which must exist.
    #[inline]
    pub(crate) fn at(&self, rank: u32) -> u32 {
        match self {
            Self::Strided(run) => run.at(rank),
            Self::Listed(list) => list.processes[rank as usize],
        }
    }

    #[inline]
    pub(crate) fn position(&self, process: u32) -> Option<u32> {
        match self {
            Self::Strided(run) => run.position(process),
            Self::Listed(list) => list.ranks.get(&process).copied(),
        }
    }
}
