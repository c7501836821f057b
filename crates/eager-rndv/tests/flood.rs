//! What a flood costs its receiver, by a count of every byte that it allocates.

use eager_rndv::{Config, Context, Engine, Envelope, Mode, Peer, Sending, Tag, sim};

type Flooded = Engine<sim::End, &'static [u8]>;

fn job(peers: u32, config: &Config) -> Vec<Flooded> {
    let ends = sim::network(
        peers,
        sim::Config {
            mischief: 0,
            ..Default::default()
        },
    );
    ends.into_iter()
        .map(|end| Engine::new(end, peers, config.clone()))
        .collect()
}

fn envelope(peer: u32, tag: u32) -> Envelope {
    Envelope {
        peer: Peer(peer),
        context: Context(0),
        tag: Tag(tag),
        word: tag.into(),
    }
}

/// Sends one message to peer 0, and lets both ends finish with it. Returns whether the send
/// completed, and what it cost the receiver: what the polls allocated and did not free.
fn send(job: &mut [Flooded], from: usize, tag: u32, data: &'static [u8]) -> (bool, isize) {
    let sending = job[from].send(envelope(0, tag), data, Mode::Standard);
    // A frame's payload is allocated by its sender and freed by its receiver.
    let mut cost = if let Sending::Done(_) = sending {
        data.len() as i64
    } else {
        16
    };
    let polls = || while job[0].progress() | job[from].progress() {};
    cost += allocation_counter::measure(polls).bytes_current;
    let done = match sending {
        Sending::Done(_) => true,
        Sending::Pending(id) => job[from].poll_send(id).is_some(),
    };
    (done, cost as isize)
}

#[test]
fn a_million_sends_cost_128_bytes_each_past_the_budget_and_complete_in_reverse() {
    const COUNT: u32 = 1_000_000;
    let config = Config::default();
    let mut job = job(2, &config);
    let (mut incomplete, mut held) = (0, 0);
    for tag in 0..COUNT {
        let (done, cost) = send(&mut job, 1, tag, &[7; 1000]);
        incomplete += isize::from(!done);
        held += cost;
        assert!(
            held <= config.budget as isize + 128 * incomplete,
            "{held} bytes after {tag} sends"
        );
    }
    assert!(incomplete > 900_000);
    for tag in (0..COUNT).rev() {
        let recv = job[0].recv(envelope(1, tag).into(), Vec::new());
        job[1].progress();
        while job[0].progress() && !job[0].is_received(recv) {}
        let (data, status) = job[0].poll_recv(recv).unwrap();
        assert_eq!(
            (data.len(), status.unwrap().envelope.word),
            (1000, tag.into())
        );
    }
    assert_eq!(job[1].pending_sends().count(), 0);
}

#[test]
fn memory_stays_flat_while_peers_come_and_go() {
    let mut job = job(2, &Config::default());
    let mut visit = || {
        for (me, other) in [(0, 1), (1, 0)] {
            job[me].remove_peer(Peer(other));
            job[me].add_peer(Peer(other));
        }
        (0..50).for_each(|tag| assert!(send(&mut job, 1, tag, &[7; 1000]).0));
    };
    visit();
    let grown = allocation_counter::measure(|| (0..500).for_each(|_| visit())).bytes_current;
    assert!(grown < 1000, "{grown} bytes");
}

#[test]
fn the_budget_holds_whatever_the_number_of_peers_and_the_size_of_messages() {
    let config = Config { budget: 4 << 20 };
    for (peers, data) in [
        (2, &[][..]),
        (2, &[7; 1000]),
        (300, &[7; 24]),
        (300, &[7; 1000]),
    ] {
        let mut job = job(peers, &config);
        let (mut incomplete, mut held) = (0, 0);
        for tag in 0..30_000 {
            let (done, cost) = send(&mut job, 1 + tag as usize % (peers as usize - 1), tag, data);
            incomplete += isize::from(!done);
            held += cost;
        }
        assert!(
            incomplete > 0 && held <= config.budget as isize + 128 * incomplete,
            "{held} bytes from {peers} peers"
        );
    }
}
