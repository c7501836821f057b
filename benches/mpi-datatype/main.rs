//! Packing and unpacking 16 KiB, by the shape of the type.

use std::hint::black_box;

use criterion::{Criterion, Throughput, criterion_group, criterion_main};
use mpi_datatype::{Datatype, Error, Order, Slab};

const PACKED: usize = 16 << 10;

fn shapes() -> Result<Vec<(String, Datatype)>, Error> {
    let (byte, int, double) = (
        Datatype::of::<u8>(),
        Datatype::of::<i32>(),
        Datatype::of::<f64>(),
    );
    let mut shapes = Vec::new();
    for len in [1, 4, 8, 24, 200, 1024] {
        shapes.push((
            format!("vector_{len}"),
            byte.vector(PACKED / len, len, 2 * len as isize)?,
        ));
    }
    let particle = Datatype::structure([(1, 0, &int), (3, 8, &double), (1, 36, &byte)])?;
    shapes.push((
        "structs".into(),
        particle.contiguous(PACKED / particle.size())?,
    ));
    let mut rng = fastrand::Rng::with_seed(0);
    let indices = (0..PACKED as isize / 8).map(|block| 4 * block + rng.isize(0..3));
    shapes.push(("indexed_block".into(), double.indexed_block(1, indices)?));
    let blocks = (0..PACKED as isize / 16).map(|block| (rng.usize(1..4), 4 * block));
    shapes.push(("indexed".into(), double.indexed(blocks)?));
    let slabs = [32, 32, 2].map(|len| Slab {
        size: 34,
        start: 1,
        len,
    });
    shapes.push(("face".into(), double.subarray(&slabs, Order::RowMajor)?));
    Ok(shapes)
}

fn copy(criterion: &mut Criterion) {
    for (name, datatype) in shapes().unwrap() {
        let (mut memory, mut packed) = (
            vec![1; datatype.span(1).unwrap().end as usize],
            vec![1; datatype.size()],
        );
        let mut group = criterion.benchmark_group(name);
        group.throughput(Throughput::Bytes(packed.len() as u64));
        group.bench_function("pack", |bencher| {
            bencher.iter(|| {
                datatype
                    .pack(black_box(&memory), 1, 0, black_box(&mut packed))
                    .unwrap()
            });
        });
        group.bench_function("unpack", |bencher| {
            bencher.iter(|| {
                datatype
                    .unpack(black_box(&mut memory), 1, 0, black_box(&packed))
                    .unwrap()
            });
        });
    }
}

fn construct(criterion: &mut Criterion) {
    let double = Datatype::of::<f64>();
    criterion.bench_function("construct/vector", |bencher| {
        bencher.iter(|| double.vector(black_box(1 << 30), 2, 5).unwrap());
    });
    criterion.bench_function("construct/indexed_1000", |bencher| {
        let blocks = (0..1000).map(|block| (1 + block % 3, 4 * block as isize));
        bencher.iter(|| double.indexed(black_box(blocks.clone())).unwrap());
    });
}

criterion_group!(benches, copy, construct);
criterion_main!(benches);
