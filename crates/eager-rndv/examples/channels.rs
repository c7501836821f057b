//! Tagged messaging over a transport of your own: here, bounded queues between threads.
//!
//! Workers send rows of very different lengths, and the collector takes them in an
//! order of its own. Short rows go eagerly; long ones wait until they are wanted.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Mutex;

use eager_rndv::{
    Config, Context, Engine, Envelope, Error, Header, Mode, Pattern, Peer, Rendezvous, Sink, Tag,
    Transport, Tuning,
};

const PEERS: u32 = 4;
const ROWS: u32 = 6;
const MAX_FRAME: usize = 4096;
const MAX_QUEUED: usize = 32;

type Inbox = Mutex<VecDeque<(Peer, Header, Vec<u8>)>>;

struct Queues<'a> {
    me: Peer,
    inboxes: &'a [Inbox],
}

/// These three methods are all that a transport must have.
impl Transport for Queues<'_> {
    fn tuning(&self, _: Peer) -> Tuning {
        Tuning {
            eager_limit: MAX_FRAME,
            rendezvous: Rendezvous::Copy,
        }
    }

    fn try_send(
        &mut self,
        to: Peer,
        header: Header,
        unsent: Range<usize>,
        fill: impl FnOnce(&mut [u8]),
    ) -> Option<usize> {
        let mut inbox = self.inboxes[to.index()].lock().unwrap();
        let len = unsent.len().min(MAX_FRAME);
        (inbox.len() < MAX_QUEUED).then(|| {
            let mut payload = vec![0; len];
            fill(&mut payload);
            inbox.push_back((self.me, header, payload));
            len
        })
    }

    fn poll(&mut self, sink: &mut impl Sink) {
        let frames = std::mem::take(&mut *self.inboxes[self.me.index()].lock().unwrap());
        for (from, header, payload) in frames {
            sink.frame(from, header, &payload);
        }
    }
}

fn wait<R>(
    engine: &mut Engine<Queues<'_>>,
    mut ready: impl FnMut(&mut Engine<Queues<'_>>) -> Option<R>,
) -> R {
    loop {
        if let Some(result) = ready(engine) {
            return result;
        } else if !engine.progress() {
            std::thread::yield_now();
        }
    }
}

fn row(worker: Peer, number: u32) -> Vec<u8> {
    vec![worker.0 as u8; 10usize.pow(number)]
}

fn work(mut engine: Engine<Queues<'_>>, me: Peer) {
    for number in 0..ROWS {
        let envelope = Envelope {
            peer: Peer(0),
            context: Context(0),
            tag: Tag(number),
            word: 0,
        };
        let _ = engine.send(envelope, row(me, number), Mode::Standard);
    }
    wait(&mut engine, |engine| {
        engine.pending_sends().next().is_none().then_some(())
    });
}

fn main() -> Result<(), Error> {
    let inboxes: Vec<_> = (0..PEERS).map(|_| Inbox::default()).collect();
    let engine = |me| {
        Engine::new(
            Queues {
                me,
                inboxes: &inboxes,
            },
            PEERS,
            Config::default(),
        )
    };
    std::thread::scope(|threads| {
        for me in (1..PEERS).map(Peer) {
            threads.spawn(move || work(engine(me), me));
        }
        let mut engine = engine(Peer(0));
        for number in (0..ROWS).rev() {
            for _ in 1..PEERS {
                let recv = engine.recv(
                    Pattern {
                        peer: None,
                        context: Context(0),
                        tag: Some(Tag(number)),
                    },
                    Vec::new(),
                );
                let (data, status) = wait(&mut engine, |engine| engine.poll_recv(recv));
                let worker = status?.envelope.peer;
                assert_eq!(data, row(worker, number));
                println!("row {number} from worker {worker}: {} bytes", data.len());
            }
        }
        Ok(())
    })
}
