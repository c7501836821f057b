//! Payloads arrive whole and in order, whatever the network does.

use std::collections::HashMap;

use eager_rndv::{
    Config, Engine, Envelope, Error, GRAIN, Mode, Pack, Peer, Receiving, Rendezvous, Sending,
    Unpack, sim,
};

use crate::{EAGER_LIMIT, WAYS, calm, engines, envelope, noise, settle};

const PEERS: u32 = 3;

fn random_traffic(seed: u64) {
    let mut rng = fastrand::Rng::with_seed(seed);
    let network = sim::Config {
        seed,
        capacity: rng.usize(1..20),
        mischief: rng.u8(..50),
        ..calm(WAYS[seed as usize % 3])
    };
    let budget = [0, 4 << 10, 1 << 20][rng.usize(..3)];
    let mut engines: Vec<Engine<_>> = engines(PEERS, network, &Config { budget });
    let (mut sends, mut unposted, mut recvs) = (Vec::new(), Vec::new(), Vec::new());
    let payload = |word: u64| noise(word, (word >> 32) as usize);

    for serial in 0..150 {
        let (from, to, tag) = (rng.u32(..PEERS), rng.u32(..PEERS), rng.u32(..3));
        let scale = rng.u32(..13);
        let word = rng.u64(..=1 << scale) << 32 | serial;
        let mode = [
            Mode::Standard,
            Mode::Standard,
            Mode::Batched,
            Mode::Synchronous,
        ][rng.usize(..4)];
        let sending = engines[from as usize].send(
            Envelope {
                word,
                ..envelope(to, tag)
            },
            payload(word),
            mode,
        );
        let id = if let Sending::Pending(id) = sending {
            Some(id)
        } else {
            None
        };
        sends.push((from, to, tag, word, id));
        unposted.push((from, to, tag));
        while !unposted.is_empty() && (serial == 149 || rng.u8(..5) < 2) {
            let (from, to, tag) = unposted.swap_remove(rng.usize(..unposted.len()));
            recvs.push((
                from,
                to,
                tag,
                engines[to as usize].recv(envelope(from, tag).into(), Vec::new()),
            ));
        }
        if let (from, .., Some(id)) = sends[rng.usize(..sends.len())]
            && rng.u8(..8) == 0
        {
            engines[from as usize].cancel_send(id);
        }
        engines[rng.usize(..PEERS as usize)].progress();
    }
    settle(&mut engines);

    let (mut sent, mut received) = (HashMap::<_, Vec<_>>::new(), HashMap::<_, Vec<_>>::new());
    for (from, to, tag, word, id) in sends {
        match id.map(|id| {
            engines[from as usize]
                .poll_send(id)
                .expect("every send ends")
        }) {
            Some((_, Err(Error::Cancelled))) => continue,
            Some((data, result)) => assert!(result.is_ok() && data == payload(word), "seed {seed}"),
            None => {}
        }
        sent.entry((from, to, tag)).or_default().push(word);
    }
    for (from, to, tag, id) in recvs {
        // The receives of cancelled sends stay posted.
        if let Some((data, status)) = engines[to as usize].poll_recv(id) {
            let word = status.unwrap().envelope.word;
            assert!(data == payload(word), "seed {seed}");
            received.entry((from, to, tag)).or_default().push(word);
        }
    }
    assert_eq!(sent, received, "seed {seed}");
    assert!(engines.iter().all(Engine::is_flushed), "seed {seed}");
    for (a, b) in (0..PEERS).flat_map(|a| (0..PEERS).map(move |b| (a, b))) {
        let traffic = |me: u32, peer| engines[me as usize].traffic(Peer(peer)).unwrap();
        assert_eq!(traffic(a, b).0, traffic(b, a).1, "seed {seed}");
    }
}

#[test]
fn random_traffic_loses_and_reorders_nothing() {
    (0..300).for_each(random_traffic);
}

#[test]
fn a_message_too_long_for_its_buffer_is_an_error_and_the_next_is_unharmed() {
    for (way, len, room) in WAYS.into_iter().flat_map(|way| {
        [
            (way, 9, 5),
            (way, 500, 70),
            (way, 5000, 1000),
            (way, 5000, 0),
        ]
    }) {
        let (data, mut short, mut whole) = (noise(0, len), vec![0; room], vec![0; len]);
        let network = sim::Config {
            mischief: 30,
            ..calm(way)
        };
        let mut engines = engines::<&[u8], &mut [u8]>(2, network, &Config::default());
        let recvs = [&mut short, &mut whole].map(|into| {
            let _ = engines[0].send(envelope(1, 0), &data, Mode::Standard);
            engines[1].recv(envelope(0, 0).into(), into)
        });
        settle(&mut engines);
        let [(short, first), (whole, second)] =
            recvs.map(|recv| engines[1].poll_recv(recv).unwrap());
        assert!(
            matches!(first, Err(Error::Truncated { status, capacity }) if (status.len, capacity) == (len, room))
        );
        assert!(second.is_ok() && *short == data[..room] && *whole == data);
        assert_eq!(engines[0].pending_sends().count(), 0);
    }
}

#[test]
fn long_contiguous_messages_are_not_copied_where_the_transport_can_avoid_it() {
    for (way, by_sender, by_receiver) in [
        (Rendezvous::Copy, 0, 0),
        (Rendezvous::Read, 0, 9000),
        (Rendezvous::Write, 9000, 0),
    ] {
        let mut engines: Vec<Engine<_>> = engines(2, calm(way), &Config::default());
        let _ = engines[0].send(envelope(1, 0), noise(0, 9000), Mode::Standard);
        let recv = engines[1].recv(envelope(0, 0).into(), Vec::new());
        settle(&mut engines);
        assert!(engines[1].poll_recv(recv).unwrap().0 == noise(0, 9000));
        assert_eq!(
            [0, 1].map(|peer| engines[peer].counters().zero_copy_bytes),
            [by_sender, by_receiver]
        );
    }
}

/// Every third byte of a vector.
struct Strided(Vec<u8>);

impl Pack for Strided {
    fn packed_len(&self) -> usize {
        self.0.len() / 3
    }

    fn pack(&mut self, offset: usize, into: &mut [u8]) {
        assert!(offset.is_multiple_of(GRAIN));
        into.iter_mut()
            .zip(self.0[3 * offset..].iter().step_by(3))
            .for_each(|(to, from)| *to = *from);
    }
}

impl Unpack for Strided {
    fn accept(&mut self, len: usize) -> usize {
        len.min(self.packed_len())
    }

    fn unpack(&mut self, offset: usize, from: &[u8]) {
        assert!(offset.is_multiple_of(GRAIN));
        self.0[3 * offset..]
            .iter_mut()
            .step_by(3)
            .zip(from)
            .for_each(|(to, from)| *to = *from);
    }
}

#[test]
fn buffers_need_not_be_contiguous() {
    for (way, len) in WAYS
        .into_iter()
        .flat_map(|way| [(way, EAGER_LIMIT), (way, 10_000)])
    {
        let network = sim::Config {
            mischief: 50,
            ..calm(way)
        };
        let mut engines = engines(2, network, &Config::default());
        let _ = engines[0].send(envelope(1, 0), Strided(noise(0, 3 * len)), Mode::Standard);
        let recv = engines[1].recv(envelope(0, 0).into(), Strided(vec![0; 3 * len]));
        settle(&mut engines);
        let expected = noise(0, 3 * len)
            .into_iter()
            .enumerate()
            .map(|(i, byte)| if i % 3 == 0 { byte } else { 0 });
        assert!(
            engines[1]
                .poll_recv(recv)
                .unwrap()
                .0
                .0
                .into_iter()
                .eq(expected)
        );
    }
}

#[test]
fn credit_comes_back_and_a_busy_pair_in_a_huge_job_earns_more() {
    // An even share of the budget is too small for even one of these messages.
    let mut ends = sim::network(2, calm(Rendezvous::Copy)).into_iter();
    let mut engines: Vec<Engine<_>> = (&mut ends)
        .map(|end| Engine::new(end, 100_000, Config::default()))
        .collect();
    for _ in 0..1000 {
        let _ = engines[0].send(envelope(1, 0), vec![0; EAGER_LIMIT], Mode::Standard);
        let recv = engines[1].recv(envelope(0, 0).into(), Vec::new());
        settle(&mut engines);
        assert!(engines[1].poll_recv(recv).unwrap().1.is_ok());
    }
    assert_eq!(engines[0].counters().starved_sends, 1);
}

#[test]
fn polling_receives_keep_the_order_of_messages_and_return_credit() {
    for seed in 0..50 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let network = sim::Config {
            seed,
            mischief: 20,
            ..calm(WAYS[seed as usize % 3])
        };
        let mut engines: Vec<Engine<_>> = engines(2, network, &Config { budget: 64 << 10 });
        let mut direct = 0;
        for round in 0..100 {
            let messages = [0, 1, 2].map(|n| {
                (
                    rng.u32(..2),
                    noise(round * 3 + n, [9, 9, 300, 900][rng.usize(..4)]),
                )
            });
            for (tag, data) in messages.clone() {
                let _ = engines[0].send(envelope(1, tag), data, Mode::Standard);
            }
            let (first, second): (Vec<_>, Vec<_>) =
                messages.into_iter().partition(|(tag, _)| *tag == 0);
            for (tag, expected) in first.into_iter().chain(second) {
                let data =
                    match engines[1]
                        .recv_polling(envelope(0, tag).into(), Vec::new(), || rng.bool())
                    {
                        Receiving::Done(data, _) => {
                            direct += 1;
                            data
                        }
                        Receiving::Pending(recv) => {
                            settle(&mut engines);
                            engines[1].poll_recv(recv).unwrap().0
                        }
                    };
                assert!(data == expected, "seed {seed}");
            }
        }
        assert!(
            direct > 0 && engines[0].counters().starved_sends == 0,
            "seed {seed}"
        );
    }
}
