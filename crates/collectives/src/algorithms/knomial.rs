//! Broadcast along a k-nomial tree: in each round, every rank that has the data gives it to `k−1`
//! more. With `k = 2` it is the binomial tree.
//!
//! Cost: `⌈log_k p⌉(α + (k−1)(o + nβ))`.

use std::iter::successors;

use super::{Algorithm, Job, Method};
use crate::Work;
use crate::builder::Builder;

pub(super) const BROADCAST_2: Method = method::<2>(Algorithm::Binomial);
pub(super) const BROADCAST_4: Method = method::<4>(Algorithm::Knomial4);
pub(super) const BROADCAST_16: Method = method::<16>(Algorithm::Knomial16);

const fn method<const K: usize>(algorithm: Algorithm) -> Method {
    Method {
        algorithm,
        work: work::<K>,
        build: broadcast::<K>,
    }
}

/// 1, k, k², … below `size`.
fn strides<const K: usize>(size: usize) -> impl Iterator<Item = usize> {
    successors(Some(1_usize), |stride| stride.checked_mul(K))
        .take_while(move |&stride| stride < size)
}

fn work<const K: usize>(p: f64, n: f64) -> Work {
    let children = |stride: usize| ((p as usize - 1) / stride).min(K - 1) as f64;
    strides::<K>(p as usize).fold(Work::default(), |work, stride| {
        work + Work::round(children(stride), n)
    })
}

fn broadcast<const K: usize>(b: &mut Builder<'_>, job: &Job<'_>) {
    // Counted from the root and written in base k, a rank's parent clears its lowest non-zero digit.
    let position = b.before(job.root);
    let digit = |stride: usize| position / stride % K;
    let own_stride = strides::<K>(b.size()).find(|&stride| digit(stride) != 0);
    if let Some(stride) = own_stride {
        b.receive(b.before(digit(stride) * stride), job.output);
        b.wait();
    }
    let levels = strides::<K>(own_stride.unwrap_or(b.size())).count();
    for stride in (0..levels as u32).rev().map(|level| K.pow(level)) {
        for distance in (1..K).map(|child| child * stride) {
            if position + distance < b.size() {
                b.send(b.after(distance), job.output);
            }
        }
    }
    b.wait();
}
