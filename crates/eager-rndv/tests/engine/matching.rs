//! Matching against a plain reference: two lists, searched from the front.

use eager_rndv::{
    Config, Context, Engine, Envelope, Error, Mode, Pattern, Peer, RecvId, Rendezvous, Tag,
};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use crate::{EAGER_LIMIT, calm, engines, settle};

#[derive(Clone, Debug)]
enum Action {
    Send {
        from: u32,
        context: u64,
        tag: u32,
        long: bool,
    },
    Recv(Pattern),
    Probe(Pattern),
    Claim(Pattern),
    Cancel(prop::sample::Index),
    Withdraw(prop::sample::Index),
}

fn pattern() -> impl Strategy<Value = Pattern> {
    (
        prop::option::weighted(0.7, 1..3u32),
        0..2u64,
        prop::option::weighted(0.7, 0..4u32),
    )
        .prop_map(|(peer, context, tag)| Pattern {
            peer: peer.map(Peer),
            context: Context(context),
            tag: tag.map(Tag),
        })
}

fn action() -> impl Strategy<Value = Action> {
    prop_oneof![
        6 => (1..3u32, 0..2u64, 0..4u32, any::<bool>())
            .prop_map(|(from, context, tag, long)| Action::Send { from, context, tag, long }),
        5 => pattern().prop_map(Action::Recv),
        1 => pattern().prop_map(Action::Probe),
        1 => pattern().prop_map(Action::Claim),
        1 => any::<prop::sample::Index>().prop_map(Action::Cancel),
        2 => any::<prop::sample::Index>().prop_map(Action::Withdraw),
    ]
}

/// Written out again, so that the model owes nothing to the crate.
fn accepts(pattern: &Pattern, envelope: &Envelope) -> bool {
    pattern.context == envelope.context
        && [None, Some(envelope.peer)].contains(&pattern.peer)
        && [None, Some(envelope.tag)].contains(&pattern.tag)
}

fn check(actions: impl IntoIterator<Item = Action>) {
    let mut engines: Vec<Engine<_>> = engines(3, calm(Rendezvous::Copy), &Config::default());
    let mut posted: Vec<(Pattern, RecvId)> = Vec::new();
    let mut unexpected: Vec<Envelope> = Vec::new();
    let mut received: Vec<(RecvId, Envelope)> = Vec::new();
    for (word, action) in (0..).zip(actions) {
        let oldest = |pattern| {
            unexpected
                .iter()
                .position(|envelope| accepts(&pattern, envelope))
        };
        let mut matched = None;
        match action {
            Action::Send {
                from,
                context,
                tag,
                long,
            } => {
                let envelope = Envelope {
                    peer: Peer(from),
                    context: Context(context),
                    tag: Tag(tag),
                    word,
                };
                let data = vec![0; if long { EAGER_LIMIT + 1 } else { 1 }];
                let _ = engines[from as usize].send(
                    Envelope {
                        peer: Peer(0),
                        ..envelope
                    },
                    data,
                    Mode::Standard,
                );
                match posted
                    .iter()
                    .position(|(pattern, _)| accepts(pattern, &envelope))
                {
                    Some(position) => matched = Some((posted.remove(position).1, envelope)),
                    None => unexpected.push(envelope),
                }
            }
            Action::Recv(pattern) => {
                let recv = engines[0].recv(pattern, Vec::new());
                match oldest(pattern) {
                    Some(position) => matched = Some((recv, unexpected.remove(position))),
                    None => posted.push((pattern, recv)),
                }
            }
            Action::Probe(pattern) => {
                let found = engines[0].probe(pattern).map(|status| status.envelope);
                assert_eq!(found, oldest(pattern).map(|position| unexpected[position]));
            }
            Action::Claim(pattern) => {
                let (message, expected) = (engines[0].claim(pattern), oldest(pattern));
                assert_eq!(message.is_some(), expected.is_some());
                let recv = message.map(|message| engines[0].recv_claimed(message, Vec::new()));
                matched = recv.zip(expected.map(|position| unexpected.remove(position)));
            }
            Action::Cancel(index) if !posted.is_empty() => {
                let (_, recv) = posted.remove(index.index(posted.len()));
                engines[0].cancel_recv(recv);
                assert!(matches!(
                    engines[0].poll_recv(recv),
                    Some((_, Err(Error::Cancelled)))
                ));
            }
            Action::Withdraw(index) if !received.is_empty() => {
                let (recv, envelope) = received.remove(index.index(received.len()));
                engines[0].withdraw_recv(recv);
                match (posted.iter()).position(|(pattern, _)| accepts(pattern, &envelope)) {
                    Some(position) => matched = Some((posted.remove(position).1, envelope)),
                    None => {
                        let older = unexpected.partition_point(|other| other.word < envelope.word);
                        unexpected.insert(older, envelope);
                    }
                }
            }
            Action::Cancel(_) | Action::Withdraw(_) => {}
        }
        settle(&mut engines);
        assert!(matched.is_none_or(|(recv, _)| engines[0].is_received(recv)));
        received.extend(matched);
    }
    for (recv, envelope) in received {
        let status = engines[0].poll_recv(recv).unwrap().1.unwrap();
        assert_eq!(status.envelope, envelope);
    }
    unexpected.retain(|envelope| envelope.context == Context(0));
    let listed = engines[0].unexpected(Context(0));
    assert!(listed.map(|status| status.envelope).eq(unexpected));
    assert_eq!(engines[0].pending_recvs().count(), posted.len());
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::with_cases(200) })]

    #[test]
    fn matching_agrees_with_the_reference(actions in prop::collection::vec(action(), ..200)) {
        check(actions);
    }
}

#[test]
fn deep_queues_agree_with_the_reference() {
    const DEPTH: usize = 3000;
    let rng = std::cell::RefCell::new(fastrand::Rng::with_seed(2));
    let random = |below: u32| rng.borrow_mut().u32(..below);
    let send = |_| Action::Send {
        from: 1 + random(2),
        context: 0,
        tag: random(500),
        long: false,
    };
    let recv = |_| {
        let (peer, tag) = (
            (random(4) > 0).then(|| Peer(1 + random(2))),
            (random(8) > 0).then(|| Tag(random(500))),
        );
        Action::Recv(Pattern {
            peer,
            context: Context(0),
            tag,
        })
    };
    check(
        (0..DEPTH)
            .map(send)
            .chain((0..2 * DEPTH).map(recv))
            .chain((0..DEPTH).map(send)),
    );
}
