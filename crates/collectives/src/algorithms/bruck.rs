//! Bruck's algorithms: bundles of blocks are forwarded at doubling distances, which takes few
//! messages for any number of ranks, at the price of copying.
//!
//! Cost: `⌈lg p⌉(α + 2o) + 2nβ + nγ` to allgather; `⌈lg p⌉(α + 2o + nβ + nγ) + 2nγ` for all-to-all.

use super::{Algorithm, Job, Method, ceil_lg, doublings};
use crate::Work;
use crate::builder::Builder;
use crate::region::{Blocks, packed};

pub(super) const ALLGATHER: Method = Method {
    algorithm: Algorithm::Bruck,
    work: |p, n| Work::round(2.0, n * (p - 1.0) / p / ceil_lg(p)) * ceil_lg(p) + Work::local(n),
    build: allgather,
};

pub(super) const ALLTOALL: Method = Method {
    algorithm: Algorithm::Bruck,
    work: |p, n| {
        // Blocks are copied one by one, and even the shortest costs about a cache line.
        let copied = Work::local(n.max(64.0 * p));
        (Work::round(2.0, n / 2.0) + copied) * ceil_lg(p) + copied * 2.0
    },
    build: alltoall,
};

fn allgather(b: &mut Builder<'_>, job: &Job<'_>) {
    // Slot `i` holds the block of the rank `i` places ahead.
    let spans = packed((0..b.size()).map(|slot| job.output_block(b.after(slot)).len));
    let (slots, rotated) = (Blocks::Spans(&spans), b.scratch(job.bytes));
    b.copy(job.input, slots.get(rotated, 0));
    for distance in doublings(b.size()) {
        let count = distance.min(b.size() - distance);
        let (known, new) = (
            slots.run(rotated, 0..count),
            slots.run(rotated, distance..distance + count),
        );
        b.exchange(b.before(distance), known, b.after(distance), new);
    }
    for slot in 0..b.size() {
        b.copy(slots.get(rotated, slot), job.output_block(b.after(slot)));
    }
}

fn alltoall(b: &mut Builder<'_>, job: &Job<'_>) {
    // Slot `i` holds a block that travels `i` places in all, one hop for each set bit of `i`.
    let (slots, size) = (job.input_blocks, b.size());
    let rotated = b.scratch(job.bytes);
    let [outgoing, incoming] = [(); 2].map(|()| b.scratch(job.bytes / 2));
    for slot in 0..size {
        b.copy(job.input_block(b.after(slot)), slots.get(rotated, slot));
    }
    for distance in doublings(size) {
        let moving = || (0..size).filter(|slot| slot & distance != 0).enumerate();
        for (place, slot) in moving() {
            b.copy(slots.get(rotated, slot), slots.get(outgoing, place));
        }
        let bundle = |buffer| slots.run(buffer, 0..moving().count());
        b.exchange(
            b.after(distance),
            bundle(outgoing),
            b.before(distance),
            bundle(incoming),
        );
        for (place, slot) in moving() {
            b.copy(slots.get(incoming, place), slots.get(rotated, slot));
        }
    }
    for slot in 0..size {
        b.copy(slots.get(rotated, slot), job.output_block(b.before(slot)));
    }
}
