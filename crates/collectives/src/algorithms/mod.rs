//! The algorithms, one to a file, and the choice among them.
//!
//! Costs are written for `p` ranks and a vector of `n` bytes, with latency `α` for each round,
//! overhead `o` for each send or receive, `β` for each byte sent or received and `γ` for each byte
//! reduced or copied.

mod binomial;
mod bruck;
mod direct;
mod dissemination;
mod knomial;
pub(crate) mod neighbors;
mod pairwise;
mod pipeline;
mod rabenseifner;
mod recursive_doubling;
mod ring;
mod scatter_allgather;
mod star;
pub(crate) mod two_level;

use crate::builder::Builder;
use crate::region::Blocks;
use crate::{Candidate, Region, Work};

/// A way to carry out collectives.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Algorithm {
    /// Every block goes straight to where it is needed, in one round.
    #[default]
    Direct,
    /// Everything goes to one rank and back.
    Star,
    /// A binomial tree.
    Binomial,
    /// A 4-nomial tree.
    Knomial4,
    /// A 16-nomial tree.
    Knomial16,
    /// Signals at doubling distances.
    Dissemination,
    /// Whole vectors are exchanged at doubling distances.
    RecursiveDoubling,
    /// Recursive halving, then doubling or a gather.
    Rabenseifner,
    /// Blocks travel round a ring. Reduces only what may be reordered.
    Ring,
    /// Bundles of blocks are forwarded at doubling distances.
    Bruck,
    /// One partner at a time.
    Pairwise,
    /// Segments stream along a chain.
    Pipeline,
    /// Each rank takes charge of one block, and then the blocks are collected.
    ScatterAllgather,
    /// Within hosts and between them, with the cheapest algorithm at each level.
    TwoLevel,
}

/// Collectives that share their algorithms.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
#[expect(missing_docs, reason = "named after the variants of `Collective`")]
pub enum Family {
    Barrier,
    Broadcast,
    Reduce,
    Allreduce,
    Scan,
    Exscan,
    ReduceScatter,
    Gather,
    Gatherv,
    Scatter,
    Scatterv,
    Allgather,
    Allgatherv,
    Alltoall,
    Alltoallv,
}

impl Family {
    /// Its algorithms; the earlier wins a tie.
    fn methods(self) -> &'static [Method] {
        match self {
            Self::Barrier => &[dissemination::BARRIER, direct::BARRIER, star::BARRIER],
            Self::Broadcast => &[
                direct::BROADCAST,
                knomial::BROADCAST_2,
                knomial::BROADCAST_4,
                knomial::BROADCAST_16,
                scatter_allgather::BROADCAST,
                pipeline::BROADCAST,
            ],
            Self::Reduce => &[binomial::REDUCE, direct::REDUCE, rabenseifner::REDUCE],
            Self::Allreduce => &[
                recursive_doubling::ALLREDUCE,
                rabenseifner::ALLREDUCE,
                ring::ALLREDUCE,
                scatter_allgather::ALLREDUCE,
                direct::ALLREDUCE,
                star::ALLREDUCE,
            ],
            Self::Scan => &[recursive_doubling::SCAN],
            Self::Exscan => &[recursive_doubling::EXSCAN],
            Self::ReduceScatter => &[
                direct::REDUCE_SCATTER,
                rabenseifner::REDUCE_SCATTER,
                ring::REDUCE_SCATTER,
            ],
            Self::Gather => &[direct::GATHER, binomial::GATHER],
            Self::Gatherv => &[direct::GATHER],
            Self::Scatter => &[direct::SCATTER, binomial::SCATTER],
            Self::Scatterv => &[direct::SCATTER],
            Self::Allgather | Self::Allgatherv => {
                &[direct::ALLGATHER, bruck::ALLGATHER, ring::ALLGATHER]
            }
            Self::Alltoall => &[direct::ALLTOALL, pairwise::ALLTOALL, bruck::ALLTOALL],
            Self::Alltoallv => &[direct::ALLTOALL, pairwise::ALLTOALL],
        }
    }
}

/// A collective on a team. In place, `input` is (part of) `output`.
#[derive(Clone, Copy)]
pub(crate) struct Job<'a> {
    pub(crate) root: usize,
    pub(crate) input: Region,
    pub(crate) output: Region,
    /// Each rank's part of the input, in a scatter, reduce-scatter or all-to-all.
    pub(crate) input_blocks: Blocks<'a>,
    /// Each rank's part of the output, in a gather, allgather or all-to-all.
    pub(crate) output_blocks: Blocks<'a>,
    /// The size that algorithms are chosen by, which is the same on every rank.
    pub(crate) bytes: usize,
}

impl Job<'_> {
    /// A job on undivided vectors, with root 0.
    pub(crate) fn vector(input: Region, output: Region) -> Self {
        let none = Blocks::Spans(&[]);
        Self {
            root: 0,
            input,
            output,
            input_blocks: none,
            output_blocks: none,
            bytes: input.len,
        }
    }

    fn input_block(&self, rank: usize) -> Region {
        self.input_blocks.get(self.input, rank)
    }

    fn output_block(&self, rank: usize) -> Region {
        self.output_blocks.get(self.output, rank)
    }

    /// The two halves of an allreduce in which each rank reduces one block: the reduce-scatter,
    /// and the allgather in place.
    fn by_blocks(&self, b: &Builder<'_>) -> (Self, Self) {
        let blocks = Blocks::split(self.bytes, b.element(), b.size());
        let mine = blocks.get(self.output, b.me());
        (
            Self {
                output: mine,
                input_blocks: blocks,
                ..*self
            },
            Self {
                input: mine,
                output_blocks: blocks,
                ..*self
            },
        )
    }
}

/// One algorithm for one family.
#[derive(Clone, Copy)]
struct Method {
    algorithm: Algorithm,
    /// Its work for `p` ranks, at least two, and `n` bytes.
    work: fn(p: f64, n: f64) -> Work,
    /// Writes this rank's steps, leaving nothing in flight.
    build: fn(&mut Builder<'_>, &Job<'_>),
}

/// Writes the steps of the cheapest algorithm that gives the right result.
pub(crate) fn solve(b: &mut Builder<'_>, family: Family, job: &Job<'_>) -> Algorithm {
    let method = match family.methods() {
        [first, rest @ ..] if rest.is_empty() || b.size() == 1 => first,
        methods => cheapest(b, family, job.bytes, methods),
    };
    b.signature = b.signature.by(method.algorithm);
    (method.build)(b, job);
    method.algorithm
}

fn cheapest<'m>(
    b: &Builder<'_>,
    family: Family,
    bytes: usize,
    methods: &'m [Method],
) -> &'m Method {
    let reduces = matches!(family, Family::Allreduce | Family::ReduceScatter);
    let keep_tree = reduces
        && b.reduction
            .is_some_and(|reduction| !reduction.may_reorder());
    let priced = methods
        .iter()
        .filter(|method| !(keep_tree && method.algorithm == Algorithm::Ring))
        .map(|method| {
            let candidate = Candidate {
                family,
                algorithm: method.algorithm,
                ranks: b.size(),
                bytes,
                spans_hosts: b.team.spans_hosts,
                work: (method.work)(b.size() as f64, bytes as f64),
                busy_ranks: busy_ranks(family, method.algorithm, b.size() as f64),
            };
            (b.model.cost(&candidate), method)
        });
    priced
        .min_by(|a, b| a.0.total_cmp(&b.0))
        .expect("every family has an algorithm that keeps the tree")
        .1
}

/// See [`Candidate::busy_ranks`]. Any tree has `p − 1` messages, each with two ends.
fn busy_ranks(family: Family, algorithm: Algorithm, p: f64) -> f64 {
    let rooted = matches!(
        family,
        Family::Broadcast | Family::Reduce | Family::Gather | Family::Scatter
    );
    let tree =
        |radix: f64| 2.0 * (p - 1.0) / ((radix - 1.0) * ceil_lg(p) / floor_lg(radix)).min(p - 1.0);
    match algorithm {
        Algorithm::Star => 2.0,
        Algorithm::Direct if rooted => 2.0,
        Algorithm::Binomial => tree(2.0),
        Algorithm::Knomial4 => tree(4.0),
        Algorithm::Knomial16 => tree(16.0),
        _ => p,
    }
}

/// ⌊lg p⌋, in integers so that every rank gets the same answer.
fn floor_lg(p: f64) -> f64 {
    f64::from((p as u64).ilog2())
}

/// ⌈lg p⌉.
fn ceil_lg(p: f64) -> f64 {
    floor_lg(2.0 * p - 1.0)
}

/// 1, 2, 4, … below `limit`.
fn doublings(limit: usize) -> impl Iterator<Item = usize> {
    (0..usize::BITS)
        .map(|level| 1 << level)
        .take_while(move |&distance| distance < limit)
}
