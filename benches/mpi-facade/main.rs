//! The Rust API between two ranks, which are threads over shared memory.

use std::time::{Duration, Instant};

use criterion::{BenchmarkId, Criterion, criterion_group, criterion_main};
use mpi_facade::op::Sum;
use mpi_facade::{Comm, Mpi, Rank, Result, Tag};

type Operation = fn(&Comm, &[f64], &mut [f64]) -> Result<()>;

fn other(world: &Comm) -> Rank {
    Rank(1 - world.rank().0)
}

fn round_trip(world: &Comm, data: &[f64], into: &mut [f64]) -> Result<()> {
    for sender in [Rank(0), Rank(1)] {
        match world.rank() == sender {
            true => world.send(data, other(world), Tag(0))?,
            false => _ = world.recv(into, sender, Tag(0))?,
        }
    }
    Ok(())
}

fn scoped_exchange(world: &Comm, data: &[f64], into: &mut [f64]) -> Result<()> {
    world.scope(|s| {
        s.recv(into, other(world), Tag(0))?;
        s.send(data, other(world), Tag(0)).map(drop)
    })
}

/// Rank 0's time for `iterations`, without the start of the job or the first touch of its rings.
fn time(operation: Operation, bytes: usize, iterations: u64) -> Duration {
    let times = Mpi::with_ranks(2).run_in_threads(|world| {
        let (data, mut into) = (vec![1.0; bytes / 8], vec![0.0; bytes / 8]);
        let mut run = |count| (0..count).try_for_each(|_| operation(world, &data, &mut into));
        run((2 << 20) / bytes.max(4096) as u64 + 1)?;
        let start = Instant::now();
        run(iterations).map(|()| start.elapsed())
    });
    times[0]
}

fn facade(criterion: &mut Criterion) {
    const SIZES: &[usize] = &[8, 4 << 10, 64 << 10, 4 << 20];
    let operations: [(&str, &[usize], Operation); 6] = [
        ("round trip", SIZES, round_trip),
        ("scoped exchange", SIZES, scoped_exchange),
        ("allreduce", SIZES, |world, data, into| {
            world.allreduce(data, into, Sum)
        }),
        ("barrier", &[0], |world, _, _| world.barrier()),
        ("duplicate, use, free", &[0], |world, _, _| {
            world.duplicate()?.barrier()
        }),
        ("split, use, free", &[0], |world, _, _| {
            world.split(0, 0)?.expect("a colour").barrier()
        }),
    ];
    for (name, sizes, operation) in operations {
        let mut group = criterion.benchmark_group(name);
        for &bytes in sizes {
            group
                .sample_size(10)
                .bench_function(BenchmarkId::from_parameter(bytes), |bencher| {
                    bencher.iter_custom(|iterations| time(operation, bytes, iterations));
                });
        }
    }
}

criterion_group!(benches, facade);
criterion_main!(benches);
