//! What `collectives` itself costs one rank, with the network taken away.

mod echo;

use std::hint::black_box;

use collectives::{
    Buffers, Collective, Element, Executor, Group, Hosts, LogGp, Operation, Rank, Reduction,
    Schedule,
};
use criterion::{BenchmarkId, Criterion, Throughput, criterion_group, criterion_main};

use echo::Echo;

const SIZES: [usize; 4] = [8, 4 << 10, 256 << 10, 16 << 20];
const RANKS: [u32; 4] = [2, 16, 256, 4096];

fn sum(len: usize) -> Collective<'static> {
    Collective::Allreduce {
        len,
        reduction: Reduction::of::<f64>(Operation::Sum).unwrap(),
    }
}

/// Rank 0 of a group whose other ranks answer at once.
struct Caller {
    executor: Executor<echo::Send, echo::Receive>,
    group: Group,
    network: Echo,
    input: Vec<u8>,
    output: Vec<u8>,
}

impl Caller {
    fn new(ranks: u32, len: usize) -> Self {
        Self {
            executor: Executor::default(),
            group: Group::new(Rank(0), Hosts::single(ranks)),
            network: Echo::default(),
            input: vec![0x40; len],
            output: vec![0x40; len],
        }
    }

    /// # Safety
    /// The collective stays within the `len` that was given to `new`.
    #[inline]
    unsafe fn call(&mut self, collective: &Collective<'_>) {
        let buffers = Buffers::new(self.input.as_ptr(), self.output.as_mut_ptr());
        // SAFETY: the caller's promise; the execution ends here.
        let mut execution =
            unsafe { self.executor.start(&mut self.group, collective, buffers) }.unwrap();
        assert!(
            execution
                .step(&mut self.network)
                .map(Result::unwrap)
                .is_ready()
        );
        self.executor.finish(&mut self.group, execution);
    }
}

/// Cache lookup, execution and reduction, against the number of ranks.
fn small_calls(c: &mut Criterion) {
    let mut group = c.benchmark_group("repeated call");
    for ranks in RANKS {
        let mut caller = Caller::new(ranks, 8);
        // SAFETY: a barrier has no data.
        group.bench_function(BenchmarkId::new("barrier, ranks", ranks), |b| {
            b.iter(|| unsafe { caller.call(&Collective::Barrier) })
        });
        group.bench_function(BenchmarkId::new("allreduce 8 B, ranks", ranks), |b| {
            // SAFETY: the buffers have 8 bytes.
            b.iter(|| unsafe { caller.call(&sum(black_box(8))) })
        });
    }
}

fn large_calls(c: &mut Criterion) {
    let mut group = c.benchmark_group("allreduce on 8 ranks, bytes");
    for len in SIZES {
        let mut caller = Caller::new(8, len);
        group.throughput(Throughput::Bytes(len as u64));
        // SAFETY: the buffers have `len` bytes.
        group.bench_function(BenchmarkId::from_parameter(len), |b| {
            b.iter(|| unsafe { caller.call(&sum(len)) })
        });
    }
}

/// What a call costs when its schedule is not cached, and what a new group costs.
fn first_calls(c: &mut Criterion) {
    let mut group = c.benchmark_group("set-up");
    for ranks in RANKS {
        let members = Group::new(Rank(0), Hosts::single(ranks));
        for (name, collective) in [
            ("allreduce", sum(8)),
            ("alltoall", Collective::Alltoall { block: 4096 }),
        ] {
            group.bench_function(
                BenchmarkId::new(format!("schedule {name}, ranks"), ranks),
                |b| {
                    b.iter(|| {
                        Schedule::new(&members, black_box(&collective), false, &LogGp::default())
                    })
                },
            );
        }
        let hosts = Hosts::new((0..ranks).map(|rank| rank % 32));
        group.bench_function(BenchmarkId::new("group, ranks", ranks), |b| {
            b.iter(|| Group::new(Rank(0), black_box(&hosts).clone()))
        });
    }
}

fn kernels(c: &mut Criterion) {
    let mut group = c.benchmark_group("kernel");
    for (element, operation) in [
        (Element::F64, Operation::Sum),
        (Element::F32, Operation::Max),
        (Element::I32, Operation::Sum),
        (Element::U8, Operation::LogicalAnd),
        (Element::ComplexF64, Operation::Product),
        (Element::F64I32, Operation::MinLoc),
    ] {
        let reduction = Reduction::builtin(element, operation).unwrap();
        for len in SIZES.map(|len| len.max(element.size())) {
            let (left, mut right) = (vec![0x40; len], vec![0x40; len]);
            group.throughput(Throughput::Bytes(len as u64));
            group.bench_function(
                BenchmarkId::new(format!("{operation} on {element}"), len),
                |b| b.iter(|| reduction.apply(black_box(&left), &mut right)),
            );
        }
    }
}

criterion_group!(benches, small_calls, large_calls, first_calls, kernels);
criterion_main!(benches);
