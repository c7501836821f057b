//! Broadcast in segments along a chain: each rank forwards one segment while it receives the next.
//!
//! Cost: `(p − 2 + s)(α + 2o + 2nβ/s)` for `s` segments.

use super::{Algorithm, Job, Method};
use crate::Work;
use crate::builder::Builder;
use crate::region::Blocks;

pub(super) const BROADCAST: Method = Method {
    algorithm: Algorithm::Pipeline,
    work: |p, n| {
        let segments = segments(n as usize) as f64;
        Work::round(2.0, n / segments) * (p - 2.0 + segments)
    },
    build: broadcast,
};

const SEGMENT: usize = 64 << 10;
/// Bounds the length of the schedule.
const MAX_SEGMENTS: usize = 1024;

fn segments(len: usize) -> usize {
    len.div_ceil(SEGMENT).clamp(1, MAX_SEGMENTS)
}

fn broadcast(b: &mut Builder<'_>, job: &Job<'_>) {
    let count = segments(job.bytes);
    let segments = Blocks::split(job.bytes, 1, count);
    for round in 0..=count {
        if round > 0 && b.after(1) != job.root {
            b.send(b.after(1), segments.get(job.output, round - 1));
        }
        if round < count && b.me() != job.root {
            b.receive(b.before(1), segments.get(job.output, round));
        }
        b.wait();
    }
}
