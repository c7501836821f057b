//! What the simulated fabric costs a test. None of this is the speed of RDMA.

use std::hint::black_box;
use std::time::Duration;

use criterion::{Criterion, Throughput, criterion_group, criterion_main};
use rdma_device::sim::{Fabric, SimCq, SimDevice, SimRc};
use rdma_device::*;

struct Node {
    device: SimDevice,
    cq: SimCq,
    memory: Buffer<SimDevice>,
}

impl Node {
    fn new(fabric: &Fabric) -> Self {
        let device = fabric.add_device();
        let cq = device.create_cq(128, None).unwrap();
        let memory = Buffer::new(&device, 64 << 10, Access::all()).unwrap();
        Self { device, cq, memory }
    }

    /// Posts `count` writes as one list, and signals the last.
    fn write(&self, qp: &mut SimRc, to: &Self, len: usize, count: usize) {
        let op = Op::Write {
            to: to.memory.remote(0),
            imm: None,
        };
        let local = &[self.memory.sge(0..len)];
        let mut list = [SendRequest {
            id: 0,
            op,
            local,
            flags: SendFlags::empty(),
        }; 32];
        list[count - 1].flags = SendFlags::SIGNALED;
        // SAFETY: every benchmark runs the fabric dry before it drops the memory.
        unsafe { qp.post_send(&list[..count]) }.unwrap();
    }

    fn completions(&mut self) -> usize {
        self.cq.poll(&mut [Completion::EMPTY; 64]).unwrap()
    }
}

fn connect(ends: [&Node; 2]) -> [SimRc; 2] {
    let mut qps = ends.map(|end| end.device.create_rc(&RcConfig::new(&end.cq)).unwrap());
    let psn = Psn::new(0);
    for (near, far) in [(0, 1), (1, 0)] {
        let peer = Endpoint {
            port: ends[far].device.address(),
            qp: qps[far].number(),
            psn,
        };
        qps[near].connect(psn, &peer, &Retries::default()).unwrap();
    }
    qps
}

fn two_devices(criterion: &mut Criterion) {
    let fabric = Fabric::new(1);
    let (mut a, b) = (Node::new(&fabric), Node::new(&fabric));
    let mut group = criterion.benchmark_group("sim");
    group.bench_function("connect and drop", |bencher| {
        bencher.iter(|| connect([&a, &b]))
    });
    group.bench_function("register and drop", |bencher| {
        // SAFETY: the keys are never used.
        bencher.iter(|| unsafe {
            a.device
                .register(black_box(a.memory.as_ptr()), 4096, Access::all())
        })
    });
    let [mut qp, _far] = connect([&a, &b]);
    for (len, count) in [(8, 1), (8, 32), (64 << 10, 1)] {
        group.throughput(Throughput::Elements(count as u64));
        group.bench_function(format!("{count} writes of {len} B"), |bencher| {
            bencher.iter(|| {
                a.write(&mut qp, &b, len, count);
                fabric.advance(Duration::from_millis(1));
                assert_eq!(a.completions(), 1);
            })
        });
    }
}

fn many_devices(criterion: &mut Criterion) {
    const DEVICES: usize = 1024;
    let mut group = criterion.benchmark_group("sim");
    group
        .sample_size(10)
        .bench_function("1024 devices, a write on each of 64 QPs", |bencher| {
            bencher.iter(|| {
                let fabric = Fabric::new(1);
                let mut nodes: Vec<_> = (0..DEVICES).map(|_| Node::new(&fabric)).collect();
                let mut qps = Vec::new();
                for index in 0..DEVICES * 32 {
                    let [a, b] =
                        [0, 1 + index / DEVICES].map(|step| &nodes[(index + step) % DEVICES]);
                    let [mut near, mut far] = connect([a, b]);
                    a.write(&mut near, b, 8, 1);
                    b.write(&mut far, a, 8, 1);
                    qps.push([near, far]);
                }
                fabric.advance(Duration::from_millis(1));
                assert!(nodes.iter_mut().all(|node| node.completions() == 64));
            })
        });
}

criterion_group!(benches, two_devices, many_devices);
criterion_main!(benches);
