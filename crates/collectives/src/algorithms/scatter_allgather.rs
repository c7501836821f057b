//! Each rank takes charge of one block, and then the blocks are collected. The allreduce keeps the
//! reduction tree and is balanced for any number of ranks.
//!
//! Cost: `pα + 3(p−1)(o + nβ/p)` to broadcast; `2α + 4(p−1)(o + nβ/p) + 2nγ` to allreduce.

use super::{Algorithm, Job, Method, direct, ring};
use crate::builder::Builder;
use crate::region::Blocks;

pub(super) const BROADCAST: Method = Method {
    algorithm: Algorithm::ScatterAllgather,
    work: |p, n| (direct::SCATTER.work)(p, n) + (ring::ALLGATHER.work)(p, n),
    build: broadcast,
};

pub(super) const ALLREDUCE: Method = Method {
    algorithm: Algorithm::ScatterAllgather,
    work: |p, n| (direct::REDUCE_SCATTER.work)(p, n) + (direct::ALLGATHER.work)(p, n),
    build: allreduce,
};

fn broadcast(b: &mut Builder<'_>, job: &Job<'_>) {
    let blocks = Blocks::split(job.bytes, 1, b.size());
    let mine = blocks.get(job.output, b.me());
    direct::scatter(
        b,
        &Job {
            input: job.output,
            output: mine,
            input_blocks: blocks,
            ..*job
        },
    );
    ring::circulate(
        b,
        &Job {
            input: mine,
            output_blocks: blocks,
            ..*job
        },
        Some(job.root),
    );
}

fn allreduce(b: &mut Builder<'_>, job: &Job<'_>) {
    let (reduce_scatter, allgather) = job.by_blocks(b);
    direct::reduce_scatter(b, &reduce_scatter);
    direct::allgather(b, &allgather);
}
