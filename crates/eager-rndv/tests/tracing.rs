//! What `tracing` is told. The subscriber is global, so this test has a process of its own.

use std::fmt;
use std::sync::{Arc, Mutex};

use eager_rndv::wrap::Tracer;
use eager_rndv::{Config, Context, Engine, Envelope, Mode, Peer, Tag, sim};
use tracing::field::Field;
use tracing::span::{Attributes, Id, Record};

/// Keeps the message of each event.
#[derive(Default)]
struct Messages(Mutex<Vec<String>>);

impl tracing::Subscriber for Messages {
    fn event(&self, event: &tracing::Event<'_>) {
        event.record(&mut |field: &Field, value: &dyn fmt::Debug| {
            if field.name() == "message" {
                self.0.lock().unwrap().push(format!("{value:?}"));
            }
        });
    }

    fn enabled(&self, _: &tracing::Metadata<'_>) -> bool {
        true
    }

    fn new_span(&self, _: &Attributes<'_>) -> Id {
        Id::from_u64(1)
    }

    fn record(&self, _: &Id, _: &Record<'_>) {}
    fn record_follows_from(&self, _: &Id, _: &Id) {}
    fn enter(&self, _: &Id) {}
    fn exit(&self, _: &Id) {}
}

#[test]
fn a_short_message_is_traced_only_by_the_wrapper_and_a_death_reaches_the_transport() {
    let messages = Arc::new(Messages::default());
    tracing::subscriber::set_global_default(messages.clone()).unwrap();
    let calm = sim::Config {
        mischief: 0,
        ..Default::default()
    };
    let ends = sim::network(2, calm).into_iter();
    let envelope = |peer| Envelope {
        peer: Peer(peer),
        context: Context(0),
        tag: Tag(0),
        word: 0,
    };
    let mut job: Vec<Engine<_>> =
        (ends.map(|end| Engine::new(Tracer::new(end), 2, Config::default()))).collect();
    let _ = job[0].send(envelope(1), vec![1], Mode::Standard);
    job[1].recv(envelope(0).into(), Vec::new());
    job[1].progress();
    job[1].fail(Peer(0), Arc::new(std::io::Error::other("a test")));
    let expected = [
        "frame sent",
        "frame received",
        "peer declared dead",
        "peer lost",
    ];
    assert_eq!(*messages.0.lock().unwrap(), expected);
}
