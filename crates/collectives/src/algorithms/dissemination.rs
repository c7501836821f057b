//! The dissemination barrier: in round `k`, signal the rank `2^k` places ahead.
//!
//! Cost: `⌈lg p⌉(α + 2o)`.

use super::{Algorithm, Job, Method, ceil_lg, doublings};
use crate::builder::Builder;
use crate::{Region, Work};

pub(super) const BARRIER: Method = Method {
    algorithm: Algorithm::Dissemination,
    work: |p, _| Work::round(2.0, 0.0) * ceil_lg(p),
    build: barrier,
};

fn barrier(b: &mut Builder<'_>, _: &Job<'_>) {
    for distance in doublings(b.size()) {
        b.exchange(
            b.after(distance),
            Region::EMPTY,
            b.before(distance),
            Region::EMPTY,
        );
    }
}
