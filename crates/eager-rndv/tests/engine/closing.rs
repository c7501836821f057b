//! Waits that can never end.

use eager_rndv::{Config, Engine, Error, Mode, Pattern, Peer, sim};

use crate::{WAYS, calm, engines, envelope, noise, pending, settle};

#[test]
fn only_requests_that_cannot_end_are_stranded_whenever_the_peer_closes() {
    for seed in 0..200 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let network = sim::Config {
            seed,
            capacity: rng.usize(1..5),
            mischief: 40,
            ..calm(WAYS[seed as usize % 3])
        };
        let budget = [0, 1 << 20][rng.usize(..2)];
        let mut job: Vec<Engine<_>> = engines(2, network, &Config { budget });
        let (mut sends, mut recvs) = (Vec::new(), Vec::new());
        if rng.bool() {
            job[0].watch(Peer(1));
        }
        for len in [1, 500, 5000] {
            let _ = job[1].send(envelope(0, 0), noise(0, len), Mode::Standard);
            job[1].recv(envelope(0, 0).into(), Vec::new());
            recvs.push(job[0].recv(envelope(1, 0).into(), Vec::new()));
            sends.push(pending(job[0].send(
                envelope(1, 0),
                noise(0, len),
                Mode::Synchronous,
            )));
        }
        let hopeless = job[0].recv(envelope(1, 0).into(), Vec::new());
        let any = Pattern {
            peer: None,
            ..envelope(1, 0).into()
        };
        let any = job[0].recv(any, Vec::new());
        let early = pending(job[0].send(envelope(1, 0), vec![0; 5000], Mode::Standard));

        let (closes, watches) = (rng.u32(..30), rng.u32(..30));
        for moment in 0..300 {
            if moment == closes {
                job[1].close();
            }
            if moment == watches {
                job[0].watch(Peer(1));
            }
            job[rng.usize(..2)].progress();
            assert!(moment >= closes || !job[0].has_closed(Peer(1)));
            assert!(
                !sends.iter().any(|&id| job[0].is_stranded(id)),
                "seed {seed}"
            );
            assert!(
                !recvs.iter().any(|&id| job[0].is_stranded(id)),
                "seed {seed}"
            );
        }
        let late = pending(job[0].send(envelope(1, 0), vec![], Mode::Synchronous));
        settle(&mut job);

        assert!(
            sends
                .iter()
                .all(|&id| matches!(job[0].poll_send(id), Some((_, Ok(())))))
        );
        assert!(
            recvs
                .iter()
                .all(|&id| matches!(job[0].poll_recv(id), Some((_, Ok(_)))))
        );
        assert!(job[0].is_stranded(hopeless) && !job[0].is_received(hopeless));
        assert!(job[0].is_unmatched(any) && !job[0].is_stranded(any));
        for send in [early, late] {
            assert!(
                job[0].is_stranded(send) && !job[0].is_sent(send),
                "seed {seed}"
            );
            job[0].cancel_send(send);
            settle(&mut job);
            assert!(matches!(
                job[0].poll_send(send),
                Some((_, Err(Error::Cancelled)))
            ));
        }
    }
}

#[test]
fn closing_sends_nothing_to_peers_that_do_not_watch() {
    let mut job: [Engine<_>; 3] = sim::engines();
    job[0].close();
    for _ in 0..3 {
        job[1].watch(Peer(0));
        settle(&mut job);
    }
    assert_eq!(job[0].traffic(Peer(1)), Some((1, 1)));
    assert_eq!(job[0].traffic(Peer(2)), Some((0, 0)));
}

#[test]
fn a_send_that_waits_for_the_budget_of_a_closed_peer_is_stranded() {
    let mut job: Vec<Engine<_>> = engines(2, calm(WAYS[0]), &Config { budget: 0 });
    let send = pending(job[0].send(envelope(1, 0), vec![0], Mode::Standard));
    job[0].watch(Peer(1));
    settle(&mut job);
    assert!(!job[0].is_stranded(send));
    job[1].close();
    settle(&mut job);
    assert!(job[0].is_stranded(send));
}

#[test]
fn a_send_that_is_being_cancelled_is_not_stranded_and_lacks_no_budget() {
    for hears_first in [true, false] {
        let mut job: Vec<Engine<_>> = engines(2, calm(WAYS[0]), &Config { budget: 0 });
        let send = pending(job[0].send(envelope(1, 0), vec![0], Mode::Standard));
        job[0].watch(Peer(1));
        settle(&mut job);
        job[1].close();
        if hears_first {
            settle(&mut job);
        }
        job[0].cancel_send(send);
        settle(&mut job[..1]);
        assert!(job[0].has_closed(Peer(1)) && !job[0].is_sent(send));
        assert!(!job[0].is_stranded(send) && !job[0].lacks_budget(send));
        settle(&mut job);
        let result = job[0].poll_send(send);
        assert!(matches!(result, Some((_, Err(Error::Cancelled)))));
    }
}
