//! The transports that wrap another.

use eager_rndv::wrap::{FaultInjector, Faults, Tracer};
use eager_rndv::{Config, Engine, Error, Mode, Peer, Rendezvous, conformance, sim};

use crate::{calm, envelope, noise, settle};

#[test]
fn the_wrappers_conform_alone_and_stacked() {
    let ends = || sim::network(3, calm(Rendezvous::Copy)).into_iter();
    let faulty = || ends().map(|end| FaultInjector::new(end, Faults::default()));
    conformance::check(&mut Vec::from_iter(ends().map(Tracer::new)), |_| {});
    conformance::check(&mut Vec::from_iter(faulty()), |_| {});
    conformance::check(&mut Vec::from_iter(faulty().map(Tracer::new)), |_| {});
}

/// Passes long messages from peer 0 to 1. Returns the receives' results, and how many frames came.
fn transfer(faults: &Faults) -> (Vec<Result<(), Error>>, u32) {
    let ends = sim::network(2, calm(Rendezvous::Copy)).into_iter();
    let mut job: Vec<Engine<_>> = (ends.map(|end| FaultInjector::new(end, faults.clone())))
        .map(|end| Engine::new(end, 2, Config::default()))
        .collect();
    let recvs = Vec::from_iter((0..20).map(|n| {
        let _ = job[0].send(envelope(1, 0), noise(n, 5000), Mode::Standard);
        (n, job[1].recv(envelope(0, 0).into(), Vec::new()))
    }));
    settle(&mut job);
    let results = recvs.into_iter().map(|(n, recv)| {
        let (data, result) = job[1].poll_recv(recv).unwrap();
        result.map(|_| assert!(data == noise(n, 5000)))
    });
    (results.collect(), job[1].traffic(Peer(0)).unwrap().1)
}

#[test]
fn injected_faults_follow_their_seed_and_only_a_loss_does_harm() {
    let mut faults = Faults::default();
    let (results, frames) = transfer(&faults);
    assert!(results.iter().all(Result::is_ok) && frames > 40);
    assert_eq!(transfer(&faults).1, frames);

    faults.loss = Some((Peer(0), 50));
    let (results, _) = transfer(&faults);
    assert!(results[0].is_ok());
    let error = results[19].as_ref().unwrap_err().to_string();
    assert_eq!(error, "peer 0 is lost: a fault injector cut it off");
}
