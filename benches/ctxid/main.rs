//! The local cost of context IDs. Exchanges are combined in place, so no transport is timed.

use std::hint::black_box;

use criterion::{BenchmarkId, Criterion, Throughput, criterion_group, criterion_main};
use ctxid::{Allocator, ContextId, Error, Proposal, Step};

const LIVE: [u32; 3] = [10, 10_000, 1_000_000];

fn finish(ids: &mut Allocator, step: Step<()>) -> ContextId {
    ids.complete(step, |proposal| Ok::<_, Error>(black_box(proposal)))
        .unwrap()
}

fn derive(ids: &mut Allocator) -> ContextId {
    let step = ids.derive(ContextId::WORLD, ()).unwrap();
    finish(ids, step)
}

fn agree(ids: &mut Allocator) -> ContextId {
    let step = ids.agree(());
    finish(ids, step)
}

/// Makes and frees one ID while many others are live.
fn make_and_free(criterion: &mut Criterion) {
    for (name, make) in [
        ("derive_and_free", derive as fn(&mut Allocator) -> _),
        ("agree_and_free", agree),
    ] {
        let mut group = criterion.benchmark_group(name);
        for live in LIVE {
            let mut ids = Allocator::new(0);
            (0..live).for_each(|_| _ = derive(&mut ids));
            group.bench_function(BenchmarkId::new("live", live), |bencher| {
                bencher.iter(|| {
                    let id = make(&mut ids);
                    ids.free(id).unwrap();
                });
            });
        }
    }
}

/// Grows an allocator from nothing.
fn fill(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("fill");
    group.sample_size(10);
    for count in LIVE {
        group.throughput(Throughput::Elements(count.into()));
        group.bench_function(BenchmarkId::new("ids", count), |bencher| {
            bencher.iter(|| {
                let mut ids = Allocator::new(0);
                (0..count).map(|_| derive(&mut ids)).last()
            });
        });
    }
}

/// Combines one proposal from each member, as after an allgather.
fn combine(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("combine");
    for members in [2, 64, 4096] {
        let proposal = |rank| match Allocator::new(rank).agree(()) {
            Step::Exchange(agreement) => agreement.proposal(),
            Step::Agreed(_) => unreachable!("`agree` always takes an exchange"),
        };
        let proposals: Vec<_> = (0..members).map(proposal).collect();
        group.bench_function(BenchmarkId::new("members", members), |bencher| {
            bencher.iter(|| {
                black_box(&proposals)
                    .iter()
                    .copied()
                    .reduce(Proposal::combine)
            });
        });
    }
}

criterion_group!(benches, make_and_free, fill, combine);
criterion_main!(benches);
