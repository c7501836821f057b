//! Withdrawn receives lose no message.

use eager_rndv::{Config, Engine, Error, Mode, Rendezvous, Unpack, sim};

use crate::{WAYS, calm, engines, envelope, noise, settle};

/// A buffer of so many bytes.
struct Bounded(Vec<u8>, usize);

impl Unpack for Bounded {
    fn accept(&mut self, len: usize) -> usize {
        self.0.accept(len.min(self.1))
    }

    fn unpack(&mut self, offset: usize, from: &[u8]) {
        self.0.unpack(offset, from);
    }

    fn contiguous(&mut self) -> Option<std::ptr::NonNull<[u8]>> {
        self.0.contiguous()
    }

    fn read_back(&mut self, into: &mut [u8]) -> bool {
        self.0.read_back(into)
    }
}

fn room(len: usize) -> Bounded {
    Bounded(Vec::new(), len)
}

#[test]
fn receives_of_any_size_withdrawn_at_any_moment_leave_every_message_whole_and_in_order() {
    for seed in 0..600 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let network = sim::Config {
            seed,
            capacity: rng.usize(1..6),
            mischief: rng.u8(..60),
            ..calm(WAYS[seed as usize % 3])
        };
        let budget = [5000, 1 << 20][rng.usize(..2)];
        let mut job = engines::<Vec<u8>, _>(2, network, &Config { budget });
        let sizes = [0, 9, 100, 500, 1000, 5000];
        let messages: Vec<_> = (0..20).map(|n| noise(n, sizes[rng.usize(..6)])).collect();
        for message in &messages {
            let mode = [Mode::Standard, Mode::Standard, Mode::Synchronous][rng.usize(..3)];
            let _ = job[0].send(envelope(1, 0), message.clone(), mode);
        }

        let (mut live, mut withdrawn) = (Vec::new(), Vec::new());
        for _ in 0..rng.usize(..150) {
            match rng.u8(..5) {
                0 => live.push(job[1].recv(envelope(0, 0).into(), room(sizes[rng.usize(..6)]))),
                1 if !live.is_empty() => {
                    withdrawn.push(live.swap_remove(rng.usize(..live.len())));
                    job[1].withdraw_recv(withdrawn[withdrawn.len() - 1]);
                }
                _ => _ = job[rng.usize(..2)].progress(),
            }
        }
        withdrawn.extend(live);
        withdrawn.iter().for_each(|&id| job[1].withdraw_recv(id));
        let recvs: Vec<_> = (0..20)
            .map(|_| job[1].recv(envelope(0, 0).into(), room(5000)))
            .collect();
        settle(&mut job);

        for id in withdrawn {
            let result = job[1].poll_recv(id).map(|(_, result)| result);
            assert!(matches!(result, Some(Err(Error::Cancelled))), "seed {seed}");
        }
        for (id, message) in recvs.into_iter().zip(messages) {
            let (data, result) = job[1].poll_recv(id).expect("every receive ends");
            assert!(result.is_ok() && data.0 == message, "seed {seed}");
        }
        assert_eq!(job[0].pending_sends().count(), 0);
    }
}

#[test]
fn a_message_that_could_not_be_kept_whole_gives_its_next_receive_an_error() {
    let mut job = engines::<Vec<u8>, _>(2, calm(Rendezvous::Copy), &Config { budget: 1000 });
    let _ = job[0].send(envelope(1, 0), noise(0, 5000), Mode::Standard);
    let short = job[1].recv(envelope(0, 0).into(), room(100));
    settle(&mut job);
    job[1].withdraw_recv(short);
    let next = job[1].recv(envelope(0, 0).into(), room(5000));
    let (data, result) = job[1].poll_recv(next).unwrap();
    assert!(
        matches!(result, Err(Error::Truncated { status, capacity: 100 }) if status.len == 5000)
    );
    assert!(data.0[..100] == noise(0, 5000)[..100]);
}

#[test]
fn losing_the_sender_ends_a_withdrawn_receive_and_its_heir() {
    for (way, moment) in WAYS
        .into_iter()
        .flat_map(|way| (0..20).map(move |n| (way, n)))
    {
        let network = sim::Config {
            seed: moment,
            mischief: 50,
            ..calm(way)
        };
        let mut job: Vec<Engine<_>> = engines(2, network, &Config::default());
        let _ = job[0].send(envelope(1, 0), noise(0, 5000), Mode::Standard);
        let [first, heir] = [0, 1].map(|_| job[1].recv(envelope(0, 0).into(), Vec::new()));
        (0..moment).for_each(|n| _ = job[n as usize % 2].progress());
        job[1].withdraw_recv(first);
        job[0].transport_mut().sever();
        settle(&mut job);
        assert!(job[1].poll_recv(first).unwrap().1.is_err());
        let (data, result) = job[1].poll_recv(heir).unwrap();
        assert!(result.is_err() || data == noise(0, 5000));
    }
}
