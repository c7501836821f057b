//! Whole vectors are exchanged at doubling distances, so every rank evaluates the tree at once.
//!
//! Cost: `⌊lg p⌋(α + 2o + 2nβ + nγ)`, plus `2(α + o + nβ) + nγ` unless `p` is a power of two.

use super::{Algorithm, Job, Method, ceil_lg, doublings, floor_lg};
use crate::builder::Builder;
use crate::tree::Tree;
use crate::{Region, Work};

/// This much of a vector is still in the cache from being sent, and is reduced at half the cost.
const CACHED: f64 = 100e3;

pub(super) const ALLREDUCE: Method = Method {
    algorithm: Algorithm::RecursiveDoubling,
    work: |p, n| {
        (Work::round(2.0, n) + Work::local(n - n.min(CACHED) / 2.0)) * floor_lg(p)
            + seating(p, n, n)
    },
    build: allreduce,
};

pub(super) const SCAN: Method = Method {
    algorithm: Algorithm::RecursiveDoubling,
    work: |p, n| (Work::round(2.0, n) + Work::local(2.0 * n)) * ceil_lg(p),
    build: |b, job| scan(b, job, Some(job.input)),
};

pub(super) const EXSCAN: Method = Method {
    build: |b, job| scan(b, job, None),
    ..SCAN
};

/// What it costs that ranks share seats: `n` bytes to a seat's agent, and `returned` bytes back.
pub(super) fn seating(p: f64, n: f64, returned: f64) -> Work {
    (Work::round(1.0, n) + Work::local(n) + Work::round(1.0, returned)) * (ceil_lg(p) - floor_lg(p))
}

/// Hands this rank's input to its seatmate if that is the seat's agent, and says so.
pub(super) fn delegate(b: &mut Builder<'_>, tree: Tree, job: &Job<'_>) -> Option<usize> {
    let agent = tree.agent(tree.seat_of(b.me()), job.root);
    (agent != b.me()).then(|| {
        b.send(agent, job.input);
        b.wait();
        agent
    })
}

/// Takes over the input of this rank's seatmate, if it has one, and returns the seat's operand.
pub(super) fn represent(b: &mut Builder<'_>, tree: Tree, input: Region, out: Region) -> Region {
    let Some(mate) = tree.seatmate(b.me()) else {
        return input;
    };
    b.receive_reduce(mate, input, out);
    b.wait();
    out
}

/// An allreduce in which `among_agents` sees only one rank for each seat.
pub(super) fn allreduce_by_seats(
    b: &mut Builder<'_>,
    job: &Job<'_>,
    among_agents: impl FnOnce(&mut Builder<'_>, Tree),
) {
    let tree = Tree::new(b.size());
    if let Some(agent) = delegate(b, tree, job) {
        b.receive(agent, job.output);
    } else {
        among_agents(b, tree);
        if let Some(mate) = tree.seatmate(b.me()) {
            b.send(mate, job.output);
        }
    }
    b.wait();
}

fn allreduce(b: &mut Builder<'_>, job: &Job<'_>) {
    allreduce_by_seats(b, job, |b, tree| {
        // What is being sent cannot be overwritten, so results alternate between two places and
        // end in the output.
        let needs_spare =
            tree.levels > 1 || tree.seatmate(b.me()).is_some() || job.input == job.output;
        let places = [
            job.output,
            b.scratch(if needs_spare { job.bytes } else { 0 }),
        ];
        let place = |rounds_left: u32| places[rounds_left as usize % 2];
        let mut held = represent(b, tree, job.input, place(tree.levels));
        let mut sent = held;
        if tree.levels == 0 || held == place(tree.levels - 1) {
            sent = place(tree.levels);
            b.copy(held, sent);
        }
        for level in 0..tree.levels {
            let peer = tree.agent(tree.seat_of(b.me()) ^ 1 << level, job.root);
            let out = place(tree.levels - 1 - level);
            b.send(peer, sent);
            b.receive_reduce(peer, held, out);
            b.wait();
            (held, sent) = (out, out);
        }
    });
}

/// A prefix of `k` ranks is reduced as the perfect binary tree cut off after `k` leaves.
/// `prefix` is this rank's own part of its result.
fn scan(b: &mut Builder<'_>, job: &Job<'_>, mut prefix: Option<Region>) {
    let (me, size) = (b.me(), b.size());
    let [incoming, sum] = [(); 2].map(|()| b.scratch(if size > 2 { job.bytes } else { 0 }));
    // The reduction of the aligned run of `distance` ranks that holds this one.
    let mut total = job.input;
    for distance in doublings(size).filter(|distance| me ^ distance < size) {
        let peer = me ^ distance;
        let later_ranks_need_total = (me | (2 * distance - 1)) + 1 < size;
        if later_ranks_need_total {
            b.exchange(peer, total, peer, incoming);
            b.reduce_with(peer, incoming, total, sum);
            total = sum;
            match prefix {
                _ if peer > me => continue,
                Some(prefix) => b.reduce(incoming, prefix, job.output),
                None => b.copy(incoming, job.output),
            }
        } else {
            match prefix {
                _ if peer > me => b.send(peer, total),
                Some(prefix) => b.receive_reduce(peer, prefix, job.output),
                None => b.receive(peer, job.output),
            }
            b.wait();
        }
        if peer < me {
            prefix = Some(job.output);
        }
    }
    if let Some(prefix) = prefix {
        b.copy(prefix, job.output);
    }
}
