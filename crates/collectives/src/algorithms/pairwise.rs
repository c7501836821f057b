//! All-to-all with one partner at a time, so no receiver is swamped and working in place needs room
//! for only one block.
//!
//! Cost: `pα + 2(p−1)(o + nβ/p)`.

use super::{Algorithm, Job, Method};
use crate::Work;
use crate::builder::Builder;

pub(super) const ALLTOALL: Method = Method {
    algorithm: Algorithm::Pairwise,
    work: |p, n| Work::round(2.0, n / p) * (p - 1.0) + Work::round(0.0, 0.0),
    build: alltoall,
};

pub(super) fn alltoall(b: &mut Builder<'_>, job: &Job<'_>) {
    let aside = (job.input == job.output).then(|| {
        let longest = b.others().map(|peer| job.input_block(peer).len).max();
        b.scratch(longest.unwrap_or(0))
    });
    for round in 0..b.size() {
        // Partners add up to the round's number, so they choose each other.
        let peer = (round + b.size() - b.me()) % b.size();
        let block = job.input_block(peer);
        if peer == b.me() {
            b.copy(block, job.output_block(peer));
        } else {
            let sent = aside.map_or(block, |aside| aside.slice(0..block.len));
            b.copy(block, sent);
            b.exchange(peer, sent, peer, job.output_block(peer));
        }
    }
}
