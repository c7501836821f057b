//! The engine alone, on a transport that costs next to nothing.

use std::hint::black_box;
use std::ops::Range;

use criterion::{BenchmarkId, Criterion, Throughput, criterion_group, criterion_main};
use eager_rndv::{
    Config, Context, Engine, Envelope, Header, Mode, Pattern, Peer, Rendezvous, Sending, Sink, Tag,
    Transport, Tuning,
};

const FRAME: usize = 16 << 10;

/// One frame, which an engine sends to itself.
struct Mirror {
    frame: Option<(Peer, Header, usize)>,
    payload: Vec<u8>,
}

impl Transport for Mirror {
    fn tuning(&self, _: Peer) -> Tuning {
        Tuning {
            eager_limit: FRAME,
            rendezvous: Rendezvous::Copy,
        }
    }

    fn try_send(
        &mut self,
        to: Peer,
        header: Header,
        unsent: Range<usize>,
        fill: impl FnOnce(&mut [u8]),
    ) -> Option<usize> {
        self.frame.is_none().then(|| {
            let len = unsent.len().min(FRAME);
            fill(&mut self.payload[..len]);
            self.frame = Some((to, header, len));
            len
        })
    }

    fn poll(&mut self, sink: &mut impl Sink) {
        if let Some((peer, header, len)) = self.frame.take() {
            sink.frame(peer, header, &self.payload[..len]);
        }
    }
}

type Bench<'a> = Engine<Mirror, &'a [u8], Vec<u8>>;

fn engine<'a>() -> Bench<'a> {
    Engine::new(
        Mirror {
            frame: None,
            payload: vec![0; FRAME],
        },
        1,
        Config::default(),
    )
}

/// Message `n` differs from every other in a field that its class of pattern names.
fn message(class: &str, n: u32) -> (Envelope, Pattern) {
    let (context, tag) = match class {
        "exact" | "any source" => (0, n),
        _ => (n, 0),
    };
    let envelope = Envelope {
        peer: Peer(0),
        context: Context(context.into()),
        tag: Tag(tag),
        word: 0,
    };
    let exact = Pattern::from(envelope);
    let pattern = match class {
        "exact" => exact,
        "any source" => Pattern {
            peer: None,
            ..exact
        },
        "any tag" => Pattern { tag: None, ..exact },
        _ => Pattern {
            peer: None,
            tag: None,
            ..exact
        },
    };
    (envelope, pattern)
}

fn deliver(engine: &mut Bench<'_>, envelope: Envelope) {
    let _ = engine.send(envelope, &[], Mode::Standard);
    while engine.progress() {}
}

/// A whole message that matches the newest entry of a queue of `depth` others.
fn matching(criterion: &mut Criterion) {
    for queue in ["posted", "unexpected"] {
        let mut group = criterion.benchmark_group(queue);
        for class in ["exact", "any source", "any tag", "any source and tag"] {
            for depth in [10, 100_000] {
                let mut engine = engine();
                for (envelope, pattern) in (0..depth).map(|n| message(class, n)) {
                    match queue {
                        "posted" => _ = engine.recv(pattern, Vec::new()),
                        _ => deliver(&mut engine, envelope),
                    }
                }
                let (envelope, pattern) = message(class, depth);
                group.bench_function(BenchmarkId::new(class, depth), |bencher| {
                    bencher.iter(|| {
                        let early = (queue == "posted").then(|| engine.recv(pattern, Vec::new()));
                        deliver(&mut engine, envelope);
                        let recv = early.unwrap_or_else(|| engine.recv(pattern, Vec::new()));
                        engine.poll_recv(recv).expect("it has matched").1.is_ok()
                    });
                });
            }
        }
    }
}

/// Post, send, deliver and collect: eagerly up to 16 KiB, then by rendezvous.
fn transfer(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("transfer");
    for len in [8, 1 << 10, 64 << 10, 4 << 20] {
        let (data, mut into) = (vec![1; len], vec![0; len]);
        let mut engine = engine();
        let (envelope, pattern) = message("exact", 0);
        group.throughput(Throughput::Bytes(len as u64));
        group.bench_function(BenchmarkId::from_parameter(len), |bencher| {
            bencher.iter(|| {
                let recv = engine.recv(pattern, std::mem::take(&mut into));
                if let Sending::Pending(send) =
                    engine.send(envelope, black_box(&data), Mode::Standard)
                {
                    engine.detach_send(send);
                }
                while !engine.is_received(recv) {
                    engine.progress();
                }
                into = engine.poll_recv(recv).expect("it has ended").0;
            });
        });
    }
}

criterion_group!(benches, matching, transfer);
criterion_main!(benches);
