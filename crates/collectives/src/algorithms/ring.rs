//! Blocks travel round a ring, so every rank talks only to its two neighbours. Each block is
//! reduced in a different order, so the ring serves only reductions that may be reordered.
//!
//! Cost: `(p−1)(α + 2o + 2nβ/p)` to allgather, plus `nγ` to reduce-scatter; allreduce is both.

use super::{Algorithm, Job, Method};
use crate::builder::Builder;
use crate::{Region, Work};

pub(super) const ALLGATHER: Method = Method {
    algorithm: Algorithm::Ring,
    work: |p, n| Work::round(2.0, n / p) * (p - 1.0),
    build: |b, job| circulate(b, job, None),
};

pub(super) const REDUCE_SCATTER: Method = Method {
    algorithm: Algorithm::Ring,
    work: |p, n| (Work::round(2.0, n / p) + Work::local(n / p)) * (p - 1.0),
    build: reduce_scatter,
};

pub(super) const ALLREDUCE: Method = Method {
    algorithm: Algorithm::Ring,
    work: |p, n| (REDUCE_SCATTER.work)(p, n) + (ALLGATHER.work)(p, n),
    build: allreduce,
};

/// An allgather on two or more ranks, in which nothing is sent to the rank that is `complete` already.
pub(super) fn circulate(b: &mut Builder<'_>, job: &Job<'_>, complete: Option<usize>) {
    let mut held = job.input;
    for round in 1..b.size() {
        if complete != Some(b.after(1)) {
            b.send(b.after(1), held);
        }
        held = job.output_block(b.before(round));
        if complete != Some(b.me()) {
            b.receive(b.before(1), held);
        }
        if round == 1 {
            b.copy(job.input, job.output_block(b.me()));
        }
        b.wait();
    }
}

/// A reduce-scatter that keeps partial results in `partial(round, block)`.
fn accumulate(b: &mut Builder<'_>, job: &Job<'_>, partial: impl Fn(usize, usize) -> Region) {
    let mut held = job.input_block(b.before(1));
    for round in 1..b.size() {
        let block = b.before(round + 1);
        let out = if block == b.me() {
            job.output
        } else {
            partial(round, block)
        };
        b.send(b.after(1), held);
        b.receive_reduce(b.before(1), job.input_block(block), out);
        b.wait();
        held = out;
    }
}

fn reduce_scatter(b: &mut Builder<'_>, job: &Job<'_>) {
    let longest = b
        .others()
        .map(|peer| job.input_block(peer).len)
        .max()
        .unwrap_or(0);
    // One is being sent while the other is filled.
    let spares =
        [3, 2].map(|least_ranks| b.scratch(if b.size() > least_ranks { longest } else { 0 }));
    accumulate(b, job, |round, block| {
        spares[round % 2].slice(0..job.input_block(block).len)
    });
}

fn allreduce(b: &mut Builder<'_>, job: &Job<'_>) {
    let (reduce_scatter, allgather) = job.by_blocks(b);
    accumulate(b, &reduce_scatter, |_, block| allgather.output_block(block));
    circulate(b, &allgather, None);
}
