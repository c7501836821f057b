//! Rabenseifner's algorithm: recursive halving leaves each rank with one reduced block, and the
//! same steps backwards collect the blocks. Nearest ranks pair first, as the tree demands.
//!
//! Cost: `lg p (α + 2o) + 2nβ + nγ` to halve, and as much without `γ` to double; plus
//! `2(α + o + nβ) + nγ` unless `p` is a power of two.

use std::ops::Range;

use super::recursive_doubling::{allreduce_by_seats, delegate, represent, seating};
use super::{Algorithm, Job, Method, floor_lg};
use crate::builder::Builder;
use crate::region::{Blocks, packed};
use crate::tree::Tree;
use crate::{Region, Work};

pub(super) const ALLREDUCE: Method = Method {
    algorithm: Algorithm::Rabenseifner,
    work: |p, n| halving(p, n) + sweep(p, n, 2.0) + seating(p, n, n),
    build: allreduce,
};

pub(super) const REDUCE: Method = Method {
    algorithm: Algorithm::Rabenseifner,
    work: |p, n| halving(p, n) + sweep(p, n, 1.0) + seating(p, n, 0.0),
    build: reduce,
};

pub(super) const REDUCE_SCATTER: Method = Method {
    algorithm: Algorithm::Rabenseifner,
    work: |p, n| Work::local(n) + halving(p, n) + seating(p, n, n / p),
    build: reduce_scatter,
};

/// The bytes that change hands in one direction: all but one seat's block.
fn traded(p: f64, n: f64) -> f64 {
    n - n / Tree::new(p as usize).seats() as f64
}

fn sweep(p: f64, n: f64, directions: f64) -> Work {
    Work::round(directions, traded(p, n) / floor_lg(p)) * floor_lg(p)
}

fn halving(p: f64, n: f64) -> Work {
    sweep(p, n, 2.0) + Work::local(traded(p, n))
}

/// The blocks that `seat` is in charge of after `rounds` rounds of halving.
fn share(tree: Tree, seat: usize, rounds: u32) -> Range<usize> {
    let first = (0..rounds)
        .map(|round| (seat >> round & 1) * (tree.seats() >> (round + 1)))
        .sum();
    first..first + (tree.seats() >> rounds)
}

/// One round of halving, or of doubling back.
struct Trade {
    peer: usize,
    mine: Range<usize>,
    theirs: Range<usize>,
}

fn trade(b: &Builder<'_>, tree: Tree, root: usize, level: u32) -> Trade {
    let seat = tree.seat_of(b.me());
    let other = seat ^ 1 << level;
    Trade {
        peer: tree.agent(other, root),
        mine: share(tree, seat, level + 1),
        theirs: share(tree, other, level + 1),
    }
}

/// Leaves this seat's block reduced in `work`, which may be `input`.
fn halve(
    b: &mut Builder<'_>,
    tree: Tree,
    root: usize,
    blocks: Blocks<'_>,
    mut held: Region,
    work: Region,
) {
    for level in 0..tree.levels {
        let Trade { peer, mine, theirs } = trade(b, tree, root, level);
        b.send(peer, blocks.run(held, theirs));
        b.receive_reduce(peer, blocks.run(held, mine.clone()), blocks.run(work, mine));
        b.wait();
        held = work;
    }
}

/// Halves the job's input into `work`, in equal blocks, which it returns.
fn halve_evenly(b: &mut Builder<'_>, tree: Tree, job: &Job<'_>, work: Region) -> Blocks<'static> {
    let blocks = Blocks::split(job.bytes, b.element(), tree.seats());
    let held = represent(b, tree, job.input, work);
    halve(b, tree, job.root, blocks, held, work);
    blocks
}

fn allreduce(b: &mut Builder<'_>, job: &Job<'_>) {
    allreduce_by_seats(b, job, |b, tree| {
        let blocks = halve_evenly(b, tree, job, job.output);
        for level in (0..tree.levels).rev() {
            let Trade { peer, mine, theirs } = trade(b, tree, job.root, level);
            b.exchange(
                peer,
                blocks.run(job.output, mine),
                peer,
                blocks.run(job.output, theirs),
            );
        }
    });
}

fn reduce(b: &mut Builder<'_>, job: &Job<'_>) {
    let tree = Tree::new(b.size());
    if delegate(b, tree, job).is_some() {
        return;
    }
    let work = if b.me() == job.root {
        job.output
    } else {
        b.scratch(job.bytes)
    };
    let blocks = halve_evenly(b, tree, job, work);
    let away_from_root = tree.seat_of(b.me()) ^ tree.seat_of(job.root);
    for level in (0..tree.levels).rev() {
        let Trade { peer, mine, theirs } = trade(b, tree, job.root, level);
        if away_from_root >> level & 1 == 1 {
            b.wait();
            b.send(peer, blocks.run(work, mine));
            break;
        }
        b.receive(peer, blocks.run(work, theirs));
    }
    b.wait();
}

fn reduce_scatter(b: &mut Builder<'_>, job: &Job<'_>) {
    let tree = Tree::new(b.size());
    if let Some(agent) = delegate(b, tree, job) {
        b.receive(agent, job.output);
        return b.wait();
    }
    let mate = tree.seatmate(b.me());
    let combined = b.scratch(mate.map_or(0, |_| job.bytes));
    let held = represent(b, tree, job.input, combined);

    // Halving leaves a seat with the block at its bit-reversed number, so put its data there.
    let reversed = |seat| share(tree, seat, tree.levels).start;
    let data_of = |seat| job.input_blocks.run(held, tree.ranks(seat..seat + 1));
    let spans = packed((0..tree.seats()).map(|block| data_of(reversed(block)).len));
    let (blocks, work) = (Blocks::Spans(&spans), b.scratch(job.bytes));
    for block in 0..tree.seats() {
        b.copy(data_of(reversed(block)), blocks.get(work, block));
    }
    halve(b, tree, job.root, blocks, work, work);

    let result = blocks.get(work, reversed(tree.seat_of(b.me())));
    if let Some(mate) = mate {
        b.send(mate, result.slice(job.output.len..result.len));
    }
    b.copy(result.slice(0..job.output.len), job.output);
    b.wait();
}
