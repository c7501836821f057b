//! What a subscriber hears of connections and registrations. It serves the whole process.

use std::io::{Read, Seek};

use eager_rndv::{Config, Context, Engine, Envelope, Mode, Peer, Tag, Transport};
use mpi_transports::rdma::Rdma;
use mpi_transports::shm::Endpoint;
use mpi_transports::tcp::{self, Interfaces, Tcp};

/// Sends one long message, and drops both ends.
fn transfer(ends: [impl Transport; 2]) {
    let mut engines: [Engine<_>; 2] = ends.map(|end| Engine::new(end, 2, Config::default()));
    // SAFETY: the transports, peers and buffers are the test's own.
    (engines.iter_mut()).for_each(|engine| unsafe { engine.allow_zero_copy() });
    let envelope = |peer| Envelope {
        peer: Peer(peer),
        context: Context(0),
        tag: Tag(0),
        word: 0,
    };
    let _ = engines[0].send(envelope(1), vec![7; 100_000], Mode::Standard);
    let recv = engines[1].recv(envelope(0).into(), Vec::new());
    while !engines[1].is_received(recv) {
        engines.iter_mut().for_each(|engine| _ = engine.progress());
    }
}

#[test]
fn each_block_tells_of_its_changes_of_state() {
    let mut log = tempfile::tempfile().unwrap();
    let subscriber = tracing_subscriber::fmt().with_max_level(tracing::Level::DEBUG);
    subscriber.with_writer(log.try_clone().unwrap()).init();

    let endpoints = [(); 2].map(|()| Endpoint::open().unwrap());
    let members = [0, 1].map(|n| (Peer(n), endpoints[n as usize].address()));
    transfer(endpoints.map(|endpoint| endpoint.join(&members).unwrap()));

    let config = tcp::Config {
        interfaces: Interfaces::loopback(),
        ..Default::default()
    };
    let [mut a, mut b] = [0, 1].map(|me| Tcp::open(Peer(me), &config).unwrap());
    a.add_peer(Peer(1), &b.address()).unwrap();
    b.add_peer(Peer(0), &a.address()).unwrap();
    transfer([a, b]);

    let fabric = rdma_device::sim::Fabric::real_time(0);
    let open = |me| Rdma::open(fabric.add_device(), Peer(me), &Default::default()).unwrap();
    let [mut a, mut b] = [0, 1].map(open);
    a.add_peer(Peer(1), &b.address()).unwrap();
    b.add_peer(Peer(0), &a.address()).unwrap();
    transfer([a, b]);

    let mut text = String::new();
    log.rewind().unwrap();
    log.read_to_string(&mut text).unwrap();
    for (block, event) in [
        ("shm", "joined"),
        ("shm", "ring to the peer opened"),
        ("tcp", "calling"),
        ("tcp", "connected"),
        ("qp_pool", "Requesting"),
        ("qp_pool", "Accepted"),
        ("qp_pool", "Open"),
        ("regcache", " registered"),
        ("regcache", "deregistered"),
    ] {
        let tells = |line: &str| line.contains(block) && line.contains(event);
        assert!(text.lines().any(tells), "no {event} from {block}:\n{text}");
    }
}
