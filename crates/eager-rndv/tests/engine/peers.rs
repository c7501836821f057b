//! Peers that come and go, and failure by context.

use std::sync::Arc;

use eager_rndv::{
    Config, Context, Engine, Envelope, Error, Failure, Mode, Pattern, Peer, Sending, sim,
};

use crate::{WAYS, calm, envelope, noise, pending, settle};

fn cause() -> Failure {
    Arc::new(std::io::Error::other("a test"))
}

fn any(context: u64) -> Pattern {
    Pattern {
        peer: None,
        context: Context(context),
        tag: None,
    }
}

#[test]
fn wildcard_receives_work_again_in_the_context_where_a_loss_is_acknowledged() {
    let mut job: [Engine<_>; 4] = sim::engines();
    job[0].acknowledge(Context(2), Peer(2));
    let [before, spared] = [0, 2].map(|context| job[0].recv(any(context), Vec::new()));
    job[0].fail(Peer(2), cause());
    assert!(job[0].poll_recv(before).unwrap().1.is_err() && job[0].is_unmatched(spared));

    job[0].acknowledge(Context(0), Peer(2));
    let [here, elsewhere] = [0, 1].map(|context| job[0].recv(any(context), Vec::new()));
    let _ = job[1].send(envelope(0, 0), vec![1], Mode::Standard);
    settle(&mut job);
    assert!(job[0].poll_recv(here).unwrap().1.is_ok());
    assert!(job[0].poll_recv(elsewhere).unwrap().1.is_err());
    assert!(job[0].check_pattern(envelope(2, 0).into()).is_err());

    job[0].fail(Peer(3), cause());
    assert_eq!(job[0].lost_peers(), [Peer(2), Peer(3)]);
    let news = job[0].check_pattern(any(0));
    assert!(matches!(news, Err(Error::PeerFailed { peer: Peer(3), .. })));
}

#[test]
fn a_failed_context_ends_its_own_requests_until_it_is_reset() {
    let mut job: [Engine<_>; 2] = sim::engines();
    let to = |peer, context| Envelope {
        context: Context(context),
        ..envelope(peer, 0)
    };
    let recvs = [0, 1].map(|context| job[0].recv(any(context), Vec::new()));
    let sends = [0, 1].map(|n| pending(job[0].send(to(1, n), vec![], Mode::Synchronous)));
    job[0].fail_context(Context(1), cause());
    let _ = job[1].send(to(0, 1), vec![1], Mode::Standard);
    settle(&mut job);
    let late_recv = job[0].recv(any(1), Vec::new());
    let late_send = pending(job[0].send(to(1, 1), vec![], Mode::Standard));

    let errors = [
        job[0].poll_recv(recvs[1]).unwrap().1.unwrap_err(),
        job[0].poll_recv(late_recv).unwrap().1.unwrap_err(),
        job[0].poll_send(sends[1]).unwrap().1.unwrap_err(),
        job[0].poll_send(late_send).unwrap().1.unwrap_err(),
    ];
    assert!(
        errors
            .iter()
            .all(|error| error.to_string() == "context 1 has failed: a test")
    );
    assert!(job[1].probe(any(1)).is_none());
    assert!(job[0].is_unmatched(recvs[0]) && !job[0].is_sent(sends[0]));

    job[0].reset_context(Context(1));
    let recv = job[0].recv(any(1), Vec::new());
    assert_eq!(job[0].poll_recv(recv).unwrap().0, [1]);
    assert!(matches!(
        job[0].send(to(1, 1), vec![], Mode::Standard),
        Sending::Done(_)
    ));
}

#[test]
fn a_new_peer_inherits_nothing_from_the_one_that_had_its_number() {
    let ends = sim::network(4, calm(WAYS[0])).into_iter();
    let mut job: Vec<Engine<_>> =
        (ends.map(|end| Engine::new(end, 0, Config::default()))).collect();
    let everyone = job[0].recv(any(9), Vec::new());
    let mut leftovers = None;
    for round in 0..3 {
        job[0].add_peer(Peer(3));
        job[3].add_peer(Peer(0));
        if let Some((claimed, received)) = leftovers.take() {
            let recv = job[0].recv_claimed(claimed, Vec::new());
            assert!(job[0].poll_recv(recv).unwrap().1.is_err());
            job[0].withdraw_recv(received);
        }
        assert!(job[0].probe(any(0)).is_none());
        for len in [1, 5000, 1, 5000] {
            let _ = job[3].send(envelope(0, 0), noise(round, len), Mode::Standard);
            settle(&mut job);
        }
        assert_eq!(job[3].counters().starved_sends, round + 1);
        let received = job[0].recv(any(0), Vec::new());
        assert!(job[0].is_received(received));
        leftovers = Some((job[0].claim(any(0)).unwrap(), received));

        let named = job[0].recv(envelope(3, 7).into(), Vec::new());
        job[0].remove_peer(Peer(3));
        job[3].remove_peer(Peer(0));
        settle(&mut job);
        let [gone, never] = [named, job[0].recv(envelope(2, 0).into(), Vec::new())]
            .map(|recv| job[0].poll_recv(recv).unwrap().1.unwrap_err().to_string());
        assert_eq!(gone, "peer 3 is lost: it was removed, or never added");
        assert_eq!(never, "peer 2 is lost: it was removed, or never added");
        assert!(job[0].is_unmatched(everyone) && job[0].check(None).is_ok());
    }
}
