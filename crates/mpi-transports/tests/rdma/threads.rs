//! Ranks that are threads, on a fabric that follows the wall clock and loses packets.

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use eager_rndv::{Engine, Mode, Rendezvous, Transport};
use mpi_transports::rdma::Rdma;
use rdma_device::sim::{Fabric, Faults, SimDevice};

use crate::job::{ends, envelope, message, readable};
use crate::suite::config;

const RANKS: usize = 4;
const PATIENCE: Duration = Duration::from_secs(60);

/// Sleeps at once if there is nothing to do, and only until the transport says.
fn step(engine: &mut Engine<Rdma<SimDevice>>) {
    if !engine.progress() && engine.transport_mut().arm() {
        let left = (engine.transport().deadline()).map(|end| end.duration_since(Instant::now()));
        let woken = readable(&engine.transport().descriptors(), left.unwrap_or(PATIENCE));
        assert!(woken || left.is_some(), "never woken");
        engine.transport_mut().disarm();
    }
}

#[test]
fn a_ring_of_threads_sleeps_and_wakes_with_one_queue_pair_each() {
    let fabric = Fabric::real_time(1);
    fabric.set_faults(Faults {
        loss: 0.02,
        duplication: 0.02,
        jitter: Duration::from_micros(50),
        ..Faults::default()
    });
    let mut config = config(Rendezvous::Read);
    // Probes would hide a lost wake-up.
    (config.pool.max_qps, config.pool.keepalive) = (1, None);
    let receiving = &AtomicU32::new(RANKS as u32);
    let run = |me: usize, end| {
        let mut engine = Engine::new(end, RANKS as u32, Default::default());
        // SAFETY: every peer is one of these engines, and they own their buffers.
        unsafe { engine.allow_zero_copy() };
        let (next, previous) = ((me + 1) % RANKS, (me + RANKS - 1) % RANKS);
        for len in [8, 9000, 100_000].repeat(4) {
            let _ = engine.send(envelope(next), message(me, len), Mode::Standard);
            let recv = engine.recv(envelope(previous).into(), Vec::new());
            while !engine.is_received(recv) {
                step(&mut engine);
            }
            assert!(engine.poll_recv(recv).unwrap().0 == message(previous, len));
        }
        receiving.fetch_sub(1, SeqCst);
        let give_up = Instant::now() + 2 * PATIENCE;
        while receiving.load(SeqCst) > 0 {
            assert!(Instant::now() < give_up, "another rank is stuck");
            engine.progress();
            std::thread::yield_now();
        }
        assert_eq!(engine.transport().counters().bytes_read, 400_000);
    };
    std::thread::scope(|scope| {
        let ends = ends((0..RANKS).map(|_| fabric.add_device()), &config);
        for (me, end) in ends.into_iter().enumerate() {
            scope.spawn(move || run(me, end));
        }
    });
    assert_eq!(fabric.violations(), []);
}
