//! The pool's own cost, on a device that does next to nothing. No figure here is a network's.

mod loopback;
mod memory;

use std::hint::black_box;

use criterion::{BenchmarkId, Criterion, Throughput};
use loopback::Loopback;
use qp_pool::{Config, Event, Op, Peer, Pool};

const HUB: Peer = Peer(0);

fn pool(id: u32, config: &Config) -> Pool<Loopback> {
    Pool::new(&Loopback::default(), Peer(id), config).unwrap()
}

/// Returns how many messages and completions there were.
fn poll(pool: &mut Pool<Loopback>) -> usize {
    let mut count = 0;
    let sink = |event: Event<'_>| {
        assert!(!matches!(black_box(event), Event::Failed(_)));
        count += 1;
    };
    pool.poll(sink).unwrap();
    count
}

/// Sends one message from the hub and receives it, connecting and evicting if need be.
fn deliver(hub: &mut Pool<Loopback>, peers: &mut [Pool<Loopback>], index: usize, bytes: &[u8]) {
    let to = Peer(index as u32 + 1);
    while (hub.try_send(to, bytes.len(), |buffer| buffer.copy_from_slice(bytes))).is_err() {
        peers.iter_mut().for_each(|peer| _ = poll(peer));
        poll(hub);
    }
    assert_eq!(poll(&mut peers[index]), 1);
    poll(hub);
}

/// A hub that has sent a message to each of its peers.
fn star(peers: u32, config: &Config) -> (Pool<Loopback>, Vec<Pool<Loopback>>) {
    let mut hub = pool(HUB.0, config);
    let mut peers: Vec<_> = (1..=peers).map(|id| pool(id, config)).collect();
    for index in 0..peers.len() {
        hub.add_peer(Peer(index as u32 + 1), peers[index].address());
        deliver(&mut hub, &mut peers, index, b"");
    }
    (hub, peers)
}

/// Each iteration is a send, the receiver's poll and the sender's.
fn messages(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("qp-pool/message");
    let evicting = Config {
        max_qps: 2,
        ..Config::default()
    };
    for (name, len, count, config) in [
        ("8 B", 8, 1, Config::default()),
        ("8 KiB", 8192, 1, Config::default()),
        ("8 B, 64 peers in turn", 8, 64, Config::default()),
        ("8 B, evicting and connecting", 8, 3, evicting),
    ] {
        let (mut hub, mut peers) = star(count, &config);
        let (bytes, mut turns) = (vec![1; len], (0..peers.len()).cycle());
        group.bench_function(name, |bencher| {
            bencher.iter(|| deliver(&mut hub, &mut peers, turns.next().unwrap(), &bytes));
        });
    }
}

fn bursts(criterion: &mut Criterion) {
    const BURST: usize = 16;
    let mut group = criterion.benchmark_group("qp-pool/16 messages of 8 B");
    group.throughput(Throughput::Elements(BURST as u64));
    for corked in [false, true] {
        let (mut hub, mut peers) = star(1, &Config::default());
        // Widens the window.
        (0..100).for_each(|_| deliver(&mut hub, &mut peers, 0, b""));
        group.bench_function(BenchmarkId::new("corked", corked), |bencher| {
            bencher.iter(|| {
                if corked {
                    hub.cork();
                }
                for _ in 0..BURST {
                    hub.try_send(Peer(1), 8, |buffer| buffer.fill(1)).unwrap();
                }
                hub.uncork();
                assert_eq!(poll(&mut peers[0]), BURST);
                poll(&mut hub)
            });
        });
    }
}

fn others(criterion: &mut Criterion) {
    let (mut hub, _peers) = star(64, &Config::default());
    criterion.bench_function("qp-pool/empty poll, 64 connections", |bencher| {
        bencher.iter(|| poll(&mut hub));
    });
    criterion.bench_function("qp-pool/one-sided operation", |bencher| {
        bencher.iter(|| {
            // SAFETY: a flush has no memory.
            unsafe { hub.try_post(Peer(1), Op::Flush, 0) }.unwrap();
            assert_eq!(poll(&mut hub), 1);
        });
    });
}

fn main() {
    if std::env::args().any(|argument| argument == "memory") {
        return memory::report();
    }
    let mut criterion = Criterion::default().configure_from_args();
    messages(&mut criterion);
    bursts(&mut criterion);
    others(&mut criterion);
    criterion.final_summary();
}
