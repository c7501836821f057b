//! Who gets how much of a receiver's budget.

use eager_rndv::sim::{self, End};
use eager_rndv::{Config, Engine, Envelope, Error, Mode, Peer, Rendezvous, SendId, Sending};

use crate::{calm, engines, envelope, noise, pending, settle};

const BUDGET: usize = 256 << 10;
const OVERHEAD: usize = 160;

/// A blocking send to peer 0, during which only its two ends poll. Returns it if it is stuck.
fn send(job: &mut [Engine<End>], from: usize, word: u64, len: usize) -> Option<SendId> {
    let envelope = Envelope {
        word,
        ..envelope(0, 0)
    };
    let sending = job[from].send(envelope, noise(word, len), Mode::Standard);
    job[0].progress();
    let Sending::Pending(id) = sending else {
        return None;
    };
    for _ in 0..100 {
        job[0].progress();
        job[from].progress();
        if let Some((_, result)) = job[from].poll_send(id) {
            result.unwrap();
            return None;
        }
    }
    Some(id)
}

/// Sends until one is stuck, and returns how many completed.
fn fill(job: &mut [Engine<End>], from: usize, len: usize) -> (usize, SendId) {
    (0..)
        .find_map(|count| Some((count, send(job, from, count as u64, len)?)))
        .unwrap()
}

fn receive(job: &mut [Engine<End>], from: usize, words: std::ops::Range<usize>, len: usize) {
    for word in words {
        let recv = job[0].recv(envelope(from as u32, 0).into(), Vec::new());
        while !job[0].is_received(recv) {
            job[0].progress();
            job[from].progress();
        }
        let (data, status) = job[0].poll_recv(recv).unwrap();
        assert_eq!(status.unwrap().envelope.word, word as u64);
        assert!(data == noise(word as u64, len));
    }
}

fn job(peers: u32, seed: u64) -> Vec<Engine<End>> {
    let network = sim::Config {
        seed,
        mischief: 10,
        ..calm(Rendezvous::Copy)
    };
    engines(peers, network, &Config { budget: BUDGET })
}

#[test]
fn each_sender_in_turn_gets_half_of_the_budget_while_the_others_do_not_poll() {
    for (peers, len) in [(2, 0), (2, 8), (8, 500), (80, 100), (1000, 300)] {
        let mut job = job(peers, len as u64);
        for from in 1..peers.min(80) as usize {
            let (count, stuck) = fill(&mut job, from, len);
            let cost = len + OVERHEAD;
            assert!((count + 1) * cost > BUDGET / 2, "{count} from {from}");
            assert!(count * cost <= BUDGET, "{count} from {from}");
            assert!(job[from].lacks_budget(stuck));
            receive(&mut job, from, 0..count + 1, len);
            // So that it leaves with credit in hand.
            (0..50).for_each(|word| assert!(send(&mut job, from, word, len).is_none()));
            receive(&mut job, from, 0..50, len);
        }
    }
}

#[test]
fn the_default_budget_takes_what_other_mpis_buffer() {
    for (peers, count, len) in [(2, 100_000, 8), (8, 4000, 1024), (4096, 100_000, 8)] {
        let network = sim::Config {
            mischief: 0,
            ..Default::default()
        };
        let ends = sim::network(2, network).into_iter();
        let mut job: Vec<_> =
            (ends.map(|end| Engine::new(end, peers, Config::default()))).collect();
        assert!((0..count).all(|word| send(&mut job, 1, word, len).is_none()));
    }
}

#[test]
fn a_stuck_send_completes_once_any_message_makes_room() {
    for first in [1, 2] {
        let mut job = job(3, 0);
        let (count, stuck) = fill(&mut job, 1, 100);
        let (others, other) = fill(&mut job, 2, 100);
        assert!((count + others) * (100 + OVERHEAD) <= BUDGET);
        receive(&mut job, first, 0..10, 100);
        settle(&mut job);
        assert!(job[first].is_sent([stuck, other][first - 1]));
        if first == 1 {
            assert!(job[2].is_sent(other));
        }
    }
}

#[test]
fn only_a_starved_send_lacks_budget_and_it_can_be_cancelled() {
    let mut job = job(2, 0);
    let (_, stuck) = fill(&mut job, 1, 100);
    let long = pending(job[1].send(envelope(0, 0), vec![0; 9000], Mode::Standard));
    let synchronous = pending(job[1].send(envelope(0, 0), vec![], Mode::Synchronous));
    settle(&mut job);
    let lacks = [stuck, long, synchronous].map(|id| job[1].lacks_budget(id));
    assert_eq!(lacks, [true, false, false]);
    job[1].cancel_send(stuck);
    settle(&mut job);
    assert!(matches!(
        job[1].poll_send(stuck),
        Some((_, Err(Error::Cancelled)))
    ));
}

#[test]
fn a_receiver_that_does_not_poll_is_not_blamed_on_its_budget() {
    let network = calm(Rendezvous::Copy);
    let mut job: Vec<Engine<_>> = engines(1000, network, &Config { budget: BUDGET });
    let starved = pending(job[1].send(envelope(0, 0), vec![0; 500], Mode::Standard));
    settle(&mut job[1..2]);
    assert!(job[1].counters().starved_sends == 1 && !job[1].lacks_budget(starved));
}

#[test]
fn credit_moves_from_earlier_senders_to_the_one_that_is_busy() {
    let mut job = job(100, 0);
    for from in 1..100 {
        for _ in 0..20 {
            (0..4).for_each(|word| assert!(send(&mut job, from, word, 500).is_none()));
            receive(&mut job, from, 0..4, 500);
            job.iter_mut().for_each(|engine| _ = engine.progress());
        }
        let starved = job[from].counters().starved_sends;
        assert!(starved < 25, "{starved} of 80 sends from {from}");
    }
}

#[test]
fn peers_that_were_added_do_not_keep_the_credit_from_later_ones() {
    let ends = sim::network(60, calm(Rendezvous::Copy)).into_iter();
    let config = Config { budget: BUDGET };
    let mut job: Vec<Engine<_>> = (ends.map(|end| Engine::new(end, 0, config.clone()))).collect();
    for from in 1..60 {
        job[0].add_peer(Peer(from as u32));
        job[from].add_peer(Peer(0));
        (0..150).for_each(|word| assert!(send(&mut job, from, word, 500).is_none()));
        receive(&mut job, from, 0..150, 500);
        for _ in 0..10 {
            job.iter_mut().for_each(|engine| _ = engine.progress());
            assert!(send(&mut job, from, 0, 500).is_none());
            receive(&mut job, from, 0..1, 500);
        }
        let sending = job[from].send(envelope(0, 0), noise(0, 500), Mode::Standard);
        assert!(matches!(sending, Sending::Done(_)), "peer {from}");
        receive(&mut job, from, 0..1, 500);
    }
}

/// Frames in both directions between peer 0 and the others.
fn frames(job: &[Engine<End>]) -> usize {
    let with = |peer| job[0].traffic(Peer(peer)).unwrap();
    let counts = (1..job.len() as u32).map(with);
    counts.map(|(sent, got)| (sent + got) as usize).sum()
}

#[test]
fn a_burst_past_the_window_costs_an_offer_an_answer_and_a_payload_each() {
    const COUNT: usize = 1000;
    let network = sim::Config {
        capacity: 4 * COUNT,
        ..calm(Rendezvous::Copy)
    };
    let mut job: Vec<Engine<_>> = engines(2, network, &Config { budget: BUDGET });
    for _ in 0..COUNT {
        let _ = job[1].send(envelope(0, 0), vec![0; 8], Mode::Standard);
    }
    settle(&mut job);
    assert_eq!(job[1].pending_sends().count(), 0);
    assert!(frames(&job) < 3 * COUNT, "{}", frames(&job));
}

#[test]
fn many_senders_that_compete_for_credit_cost_a_few_frames_a_message() {
    const SENDERS: usize = 255;
    const ROUNDS: usize = 8;
    let network = calm(Rendezvous::Copy);
    let mut job: Vec<Engine<_>> = engines(SENDERS as u32 + 1, network, &Config { budget: BUDGET });
    for _ in 0..ROUNDS {
        for from in 1..=SENDERS {
            // It is longer than the first window, and the budget cannot widen them all so far.
            assert!(send(&mut job, from, 0, 500).is_none());
            receive(&mut job, from, 0..1, 500);
        }
    }
    settle(&mut job);
    assert!(frames(&job) < 7 * SENDERS * ROUNDS, "{}", frames(&job));
}

#[test]
fn discarding_messages_at_any_stage_ends_their_sends_and_frees_their_room() {
    let mut job = job(2, 0);
    let mut rng = fastrand::Rng::with_seed(0);
    for _ in 0..5000 {
        let data = vec![0; [0, 9, 500, 5000][rng.usize(..4)]];
        let _ = job[1].send(envelope(0, 0), data, Mode::Standard);
    }
    let mut left = 5000;
    while left > 0 {
        job[rng.usize(..2)].progress();
        if let Some(message) = job[0].claim(envelope(1, 0).into()) {
            job[0].discard(message);
            left -= 1;
        }
    }
    settle(&mut job);
    assert_eq!(job[1].pending_sends().count(), 0);
    assert!(fill(&mut job, 1, 100).0 * (100 + OVERHEAD) > BUDGET / 2);
}

#[test]
fn the_share_of_a_peer_that_is_removed_goes_to_one_that_waits() {
    let mut job = job(3, 0);
    fill(&mut job, 1, 100);
    let (_, stuck) = fill(&mut job, 2, 100);
    job[0].remove_peer(Peer(1));
    settle(&mut job);
    assert!(job[2].is_sent(stuck));
}

#[test]
fn under_random_traffic_the_budget_holds_and_no_send_waits_while_half_of_it_is_free() {
    const PEERS: usize = 6;
    for seed in 0..40 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let network = sim::Config {
            seed,
            capacity: rng.usize(2..50),
            mischief: rng.u8(..40),
            ..calm(Rendezvous::Copy)
        };
        let budget = rng.usize(..40_000);
        let mut job: Vec<Engine<_>> = engines(PEERS as u32, network, &Config { budget });
        let mut unreceived = Vec::new();
        for round in 0..20 {
            let (sends, senders) = (rng.u8(..100), rng.usize(2..=PEERS));
            for step in 0..100 {
                if rng.u8(..100) < sends {
                    let (from, len) = (rng.usize(1..senders), rng.usize(..500));
                    let tag = round * 100 + step;
                    let sending = job[from].send(envelope(0, tag), vec![0; len], Mode::Standard);
                    unreceived.push((from, tag, len + OVERHEAD, sending));
                } else if !unreceived.is_empty() {
                    let (from, tag, ..) = unreceived.swap_remove(rng.usize(..unreceived.len()));
                    job[0].recv(envelope(from as u32, tag).into(), Vec::new());
                }
                job[rng.usize(..PEERS)].progress();
            }
            settle(&mut job);
            assert_eq!(job[0].pending_recvs().count(), 0, "seed {seed}");

            let (mut held, mut least_stuck) = (0, None::<usize>);
            for &(from, _, cost, ref sending) in &unreceived {
                match *sending {
                    Sending::Pending(id) if !job[from].is_sent(id) => {
                        assert!(job[from].lacks_budget(id), "seed {seed}");
                        least_stuck = Some(least_stuck.map_or(cost, |least| least.min(cost)));
                    }
                    _ => held += cost,
                }
            }
            assert!(held <= budget, "seed {seed}");
            assert!(
                least_stuck.is_none_or(|cost| held + cost > budget / 2),
                "seed {seed}"
            );
        }
    }
}
