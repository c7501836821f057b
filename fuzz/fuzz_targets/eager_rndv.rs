//! An engine between an honest peer and one that sends any frames at all. Whatever
//! the liar does, nothing panics, and the honest messages arrive whole and in order,
//! through withdrawals too. After a close, exactly the requests that are left are stranded.

#![no_main]

use arbitrary::Arbitrary;
use eager_rndv::{
    Config, Context, Engine, Envelope, Error, Header, Mode, Peer, Rendezvous, Sending, Tag,
    Transport, Tuning, sim,
};

const HONEST: Peer = Peer(1);
const LIAR: Peer = Peer(2);

#[derive(Arbitrary, Debug)]
struct Script {
    seed: u64,
    budget: u16,
    actions: Vec<Action>,
}

#[derive(Arbitrary, Debug)]
enum Action {
    HonestSend {
        tag: bool,
        len: u16,
        synchronous: bool,
    },
    CancelHonestSend(u8),
    RecvHonest {
        tag: bool,
    },
    WithdrawHonestRecvs {
        newest_first: bool,
    },
    SendToLiar {
        len: u16,
    },
    RecvFromLiar {
        room: u16,
    },
    WithdrawLiarRecv(u8),
    DiscardFromLiar,
    ReplaceLiar,
    Lie {
        kind: u8,
        small: u16,
        number: u8,
        rest: [u8; 2],
        payload: Vec<u8>,
    },
    Progress(bool),
}

/// Takes so much and no more, whatever length a liar claims.
struct Bounded(Vec<u8>, u16);

impl eager_rndv::Unpack for Bounded {
    fn accept(&mut self, len: usize) -> usize {
        self.0.accept(len.min(self.1.into()))
    }

    fn unpack(&mut self, offset: usize, from: &[u8]) {
        self.0.unpack(offset, from);
    }

    fn read_back(&mut self, into: &mut [u8]) -> bool {
        self.0.read_back(into)
    }
}

fn envelope(peer: Peer, tag: bool, word: u64) -> Envelope {
    Envelope {
        peer,
        context: Context(0),
        tag: Tag(tag.into()),
        word,
    }
}

fn payload(word: u64, len: usize) -> Vec<u8> {
    (0..len)
        .map(|index| (index as u64 * 31 + word) as u8)
        .collect()
}

libfuzzer_sys::fuzz_target!(|script: Script| {
    let tuning = Tuning {
        eager_limit: 300,
        rendezvous: Rendezvous::Copy,
    };
    let mut ends = sim::network(
        3,
        sim::Config {
            seed: script.seed,
            tuning,
            capacity: 4,
            mischief: 20,
        },
    );
    let config = Config {
        budget: script.budget.into(),
    };
    let mut liar = ends.pop().unwrap();
    let mut honest: Engine<_> = Engine::new(ends.pop().unwrap(), 3, config.clone());
    let mut engine: Engine<_, Vec<u8>, Bounded> = Engine::new(ends.pop().unwrap(), 3, config);
    let (mut sends, mut recvs, mut liar_recvs) = (Vec::new(), Vec::new(), Vec::new());

    for (word, action) in (0..).zip(script.actions) {
        match action {
            Action::HonestSend {
                tag,
                len,
                synchronous,
            } => {
                let (len, mode) = (
                    usize::from(len) % 2000,
                    if synchronous {
                        Mode::Synchronous
                    } else {
                        Mode::Standard
                    },
                );
                let id = match honest.send(envelope(Peer(0), tag, word), payload(word, len), mode) {
                    Sending::Pending(id) => Some(id),
                    Sending::Done(_) => None,
                };
                sends.push((tag, word, len, id));
            }
            Action::CancelHonestSend(index) => {
                if let Some(&(.., Some(id))) = sends.get(usize::from(index)) {
                    honest.cancel_send(id);
                }
            }
            Action::RecvHonest { tag } => recvs.push((
                tag,
                engine.recv(
                    envelope(HONEST, tag, 0).into(),
                    Bounded(Vec::new(), u16::MAX),
                ),
            )),
            Action::SendToLiar { len } => {
                _ = engine.send(
                    envelope(LIAR, false, 0),
                    vec![0; len.into()],
                    Mode::Standard,
                )
            }
            Action::WithdrawHonestRecvs { newest_first } => {
                if newest_first {
                    recvs.reverse();
                }
                for (_, recv) in recvs.drain(..) {
                    engine.withdraw_recv(recv);
                }
            }
            Action::RecvFromLiar { room } => {
                let place = Bounded(Vec::new(), room);
                liar_recvs.push(engine.recv(envelope(LIAR, false, 0).into(), place));
            }
            Action::WithdrawLiarRecv(index) => {
                if let Some(&recv) = liar_recvs.get(usize::from(index)) {
                    engine.withdraw_recv(recv);
                }
            }
            Action::DiscardFromLiar => {
                if let Some(message) = engine.claim(envelope(LIAR, false, 0).into()) {
                    engine.discard(message);
                }
            }
            Action::ReplaceLiar => {
                engine.remove_peer(LIAR);
                engine.add_peer(LIAR);
            }
            Action::Lie {
                kind,
                small,
                number,
                rest,
                payload,
            } => {
                let first = u64::from(kind % 20)
                    | u64::from(small) << 8
                    | u64::from(number & 0x7f) << 32
                    // The bit that names a staging buffer.
                    | u64::from(number >> 7) << 63;
                liar.try_send_bytes(
                    Peer(0),
                    Header([first, rest[0].into(), rest[1].into()]),
                    &payload,
                    0,
                );
            }
            Action::Progress(true) => _ = engine.progress(),
            Action::Progress(false) => _ = honest.progress(),
        }
    }

    engine.close();
    honest.close();
    engine.watch(HONEST);
    honest.watch(Peer(0));
    let mut quiet = 0;
    while quiet < 50 {
        quiet = if engine.progress() | honest.progress() {
            0
        } else {
            quiet + 1
        };
    }
    assert!(honest.pending_sends().all(|(id, _)| honest.is_stranded(id)));
    assert!((recvs.iter()).all(|&(_, id)| engine.is_stranded(id) != engine.is_received(id)));
    sends.retain(|&(.., id)| {
        !matches!(
            id.and_then(|id| honest.poll_send(id)),
            Some((_, Err(Error::Cancelled)))
        )
    });
    for (tag, recv) in recvs {
        let expected = sends
            .iter()
            .position(|send| send.0 == tag)
            .map(|position| sends.remove(position));
        let received = engine
            .poll_recv(recv)
            .map(|(data, status)| (status.unwrap().envelope.word, data.0));
        assert_eq!(
            received,
            expected.map(|(_, word, len, _)| (word, payload(word, len)))
        );
    }
});
