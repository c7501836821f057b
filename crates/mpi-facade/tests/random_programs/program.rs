//! A random legal program, which checks every byte that it receives.
//!
//! All ranks of a communicator draw the same numbers, so each knows what the others do.

use std::sync::LazyLock;

use fastrand::Rng;
use mpi_facade::{Comm, Group, Rank, Result, Tag};

use crate::{collectives, messages, windows};

/// The most bytes that one rank sends at once.
const LONGEST: usize = 300_000;

/// Payloads are cut from this, since making them one by one would take most of the time.
static NOISE: LazyLock<Vec<u32>> = LazyLock::new(|| {
    let mut rng = Rng::with_seed(0);
    (0..LONGEST).map(|_| rng.u32(..)).collect()
});

/// One step of a program, on one communicator.
pub(crate) struct Step<'a> {
    pub(crate) comm: &'a Comm<'a>,
    pub(crate) me: u32,
    pub(crate) size: u32,
    /// The same on every rank.
    pub(crate) rng: Rng,
    /// No other step uses it.
    pub(crate) tag: Tag,
    /// How many more levels of steps it may contain.
    depth: u32,
}

/// Runs `steps` random steps on `comm`.
pub(crate) fn run(comm: &Comm, seed: u64, steps: u32, depth: u32) -> Result<()> {
    let mut seeds = Rng::with_seed(seed);
    (0..steps).try_for_each(|_| {
        let mut step = Step {
            comm,
            me: comm.rank().0,
            size: comm.size(),
            tag: Tag(seeds.u32(..1 << 30)),
            rng: seeds.fork(),
            depth,
        };
        match step.rng.u8(..16) {
            0..3 => messages::exchange(&mut step),
            3 => messages::pairs(&mut step),
            4 => messages::strided_ring(&mut step),
            5..7 => collectives::reduce(&mut step),
            7..9 => collectives::move_blocks(&mut step),
            9..11 => collectives::overlap(&mut step),
            11 | 12 => windows::access(&mut step),
            _ => step.descend(),
        }
    })
}

impl Step<'_> {
    /// A number of bytes up to `LONGEST / share`. Half are next to a power of two, as protocols' limits are.
    pub(crate) fn len(&mut self, share: u32) -> usize {
        let power = 1_usize << self.rng.u32(..=LONGEST.ilog2());
        let len = match self.rng.bool() {
            true => power + self.rng.usize(..3) - 1,
            false => self.rng.usize(..2 * power),
        };
        len.min(LONGEST / share as usize)
    }

    pub(crate) fn rank(&mut self) -> Rank {
        Rank(self.rng.u32(..self.size))
    }

    /// The data that `key` stands for in this step.
    pub(crate) fn data<E: bytemuck::Pod>(&self, key: [u32; 2], len: usize) -> &'static [E] {
        let all: &[E] = bytemuck::cast_slice(&NOISE);
        let seed = u64::from(self.tag.0) << 32 | u64::from(key[0]) << 16 | u64::from(key[1]);
        &all[Rng::with_seed(seed).usize(..=all.len() - len)..][..len]
    }

    /// Runs a few steps on `comm`, in the middle of this one.
    pub(crate) fn nest(&self, comm: &Comm, seed: u64, steps: u32) -> Result<()> {
        (self.depth.checked_sub(1)).map_or(Ok(()), |depth| run(comm, seed, steps, depth))
    }

    /// Makes a communicator, uses it and frees it.
    fn descend(&mut self) -> Result<()> {
        let mut order: Vec<_> = (0..self.size).collect();
        self.rng.shuffle(&mut order);
        let (place, parts) = (order[self.me as usize], self.rng.u32(1..4));
        let processes: Vec<_> = self.comm.group().iter().collect();
        let chosen = &order[..self.rng.usize(1..=order.len())];
        let group = Group::new(chosen.iter().map(|&rank| processes[rank as usize]))?;
        let child = match self.rng.u8(..5) {
            0 => Some(self.comm.duplicate()?),
            1 => Some(self.comm.split_by_host()?),
            2 => self.comm.split(place % parts, place as i32)?,
            3 => self.comm.create(&group)?,
            _ => self.comm.create_group(&group, self.tag)?,
        };
        let seed = self.rng.u64(..);
        child.map_or(Ok(()), |child| {
            // Communicators that were made together run different programs.
            let first = child.group().iter().next().expect("it has this rank");
            self.nest(&child, seed ^ u64::from(first), 3)
        })
    }
}
