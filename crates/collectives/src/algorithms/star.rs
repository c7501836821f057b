//! Everything goes to one rank and comes back: the fewest messages in all, and each of the other
//! ranks needs a core only once.
//!
//! Cost: `2α + 2(p−1)(o + nβ + nγ)`.

use super::{Algorithm, Job, Method, direct};
use crate::Work;
use crate::builder::Builder;
use crate::region::Blocks;

pub(super) const BARRIER: Method = Method {
    algorithm: Algorithm::Star,
    work: |p, _| Work::round(p - 1.0, 0.0) * 2.0,
    build: barrier,
};

pub(super) const ALLREDUCE: Method = Method {
    algorithm: Algorithm::Star,
    work: |p, n| (direct::REDUCE.work)(p, n) + (direct::BROADCAST.work)(p, n),
    build: allreduce,
};

fn barrier(b: &mut Builder<'_>, job: &Job<'_>) {
    direct::gather(
        b,
        &Job {
            output_blocks: Blocks::uniform(0),
            ..*job
        },
    );
    direct::broadcast(b, job);
}

fn allreduce(b: &mut Builder<'_>, job: &Job<'_>) {
    direct::reduce(b, job);
    direct::broadcast(b, job);
}
