//! Lost peers, and peers that break the protocol.

use eager_rndv::{
    Config, Engine, Error, Header, Mode, Pattern, Peer, Rendezvous, Sending, Transport, sim,
};

use crate::{WAYS, calm, engines, envelope, noise, settle};

#[test]
fn losing_a_peer_at_any_moment_ends_its_requests_and_no_others() {
    for (way, moment) in WAYS
        .into_iter()
        .flat_map(|way| (0..12).map(move |moment| (way, moment)))
    {
        let network = sim::Config {
            seed: moment,
            capacity: 2,
            mischief: 40,
            ..calm(way)
        };
        let mut engines: Vec<Engine<_>> = engines(3, network, &Config::default());
        for len in [1, 500, 5000] {
            for (me, other) in [(0, 1), (1, 0), (0, 2), (2, 0)] {
                let _ = engines[me].send(envelope(other, 0), noise(0, len), Mode::Standard);
                engines[me].recv(envelope(other, 0).into(), Vec::new());
            }
        }
        let any = engines[0].recv(
            Pattern {
                peer: None,
                ..envelope(0, 7).into()
            },
            Vec::new(),
        );
        let healthy = engines[0].recv(envelope(2, 9).into(), Vec::new());
        (0..moment).for_each(|_| engines.iter_mut().for_each(|engine| _ = engine.progress()));
        engines[1].transport_mut().sever();
        let _ = engines[2].send(envelope(0, 9), noise(9, 5000), Mode::Standard);
        settle(&mut engines);

        let engine = &mut engines[0];
        assert_eq!(
            engine.pending_sends().count() + engine.pending_recvs().count(),
            0
        );
        assert!(matches!(
            engine.poll_recv(any),
            Some((_, Err(Error::PeerFailed { peer: Peer(1), .. })))
        ));
        assert!(engine.poll_recv(healthy).unwrap().0 == noise(9, 5000));
        assert!(engine.check(Some(Peer(2))).is_ok() && engine.check(None).is_err());
        let any = engine.recv(
            Pattern {
                peer: None,
                ..envelope(0, 7).into()
            },
            Vec::new(),
        );
        assert!(engine.poll_recv(any).unwrap().1.is_err());
        let Sending::Pending(late) = engine.send(envelope(1, 0), vec![1], Mode::Standard) else {
            panic!("a send to a lost peer succeeded")
        };
        let error = engine.poll_send(late).unwrap().1.unwrap_err();
        assert_eq!(error.to_string(), "peer 1 is lost: the link was severed");
    }
}

#[test]
fn junk_frames_fail_their_sender_and_nothing_else() {
    for seed in 0..500 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let mut ends = sim::network(2, calm(Rendezvous::Copy));
        let mut liar = ends.pop().unwrap();
        let mut engine: Engine<_> = Engine::new(ends.pop().unwrap(), 2, Config::default());
        let _ = engine.send(envelope(1, 0), vec![0; 5000], Mode::Standard);
        engine.recv(envelope(1, 0).into(), Vec::new());
        while engine.check(None).is_ok() {
            // Small fields, so that they often name a real kind and request.
            let header = Header([
                rng.u64(..19) | rng.u64(..200) << 8 | rng.u64(..2) << 32,
                rng.u64(..2),
                rng.u64(..200),
            ]);
            let len = [0, 16, 32, 64, rng.usize(..200)][rng.usize(..5)];
            liar.try_send(Peer(0), header, 0..len, |bytes| {
                bytes.iter_mut().step_by(8).for_each(|b| *b = rng.u8(..3))
            });
            engine.progress();
        }
        assert!(
            engine
                .check(None)
                .unwrap_err()
                .to_string()
                .contains("broke the protocol")
        );
        assert_eq!(
            engine.pending_sends().count() + engine.pending_recvs().count(),
            0
        );
    }
}
