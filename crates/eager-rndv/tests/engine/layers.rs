//! What the engine carries for the layers above it.

use eager_rndv::{
    Access, Atomic, Config, Engine, Layer, LayerEvent, Mode, Peer, RemoteAddr, Rendezvous,
    Transport, conformance, sim,
};

use crate::{calm, engines, envelope, settle};

#[test]
fn active_messages_need_no_credit_and_each_layer_gets_only_its_own_events() {
    let mut engines: Vec<Engine<_>> = engines(2, calm(Rendezvous::Copy), &Config { budget: 0 });
    let memory = engines[0].transport_mut().remote_memory(Peer(1)).unwrap();
    let window = memory.allocate(8).unwrap();
    // SAFETY: the window outlives the exposure and the operations.
    let exposure = unsafe { memory.expose(window.bytes(), Access::All) }.unwrap();
    (0..1000).for_each(|tag| _ = engines[0].send(envelope(1, tag), vec![0], Mode::Standard));
    engines[0]
        .send_active(Peer(1), Layer(4), 9, bytemuck::bytes_of(&exposure.addr()))
        .unwrap();
    settle(&mut engines);

    assert!(engines[1].poll_layer(Layer(5)).is_none());
    let Some(LayerEvent::ActiveMessage {
        from: Peer(0),
        word: 9,
        bytes,
    }) = engines[1].poll_layer(Layer(4))
    else {
        panic!("no active message")
    };
    let at: RemoteAddr = bytemuck::pod_read_unaligned(&bytes);
    for (old, layer, other) in [(0, Layer(4), Layer(5)), (5, Layer(5), Layer(4))] {
        let memory = engines[1].transport_mut().remote_memory(Peer(0)).unwrap();
        // SAFETY: the word is exposed.
        unsafe { memory.atomic(Peer(0), at, Atomic::FetchAdd(5), layer.token(7)) }.unwrap();
        settle(&mut engines);
        assert!(engines[1].poll_layer(other).is_none());
        let Some(LayerEvent::Completed { token, result }) = engines[1].poll_layer(layer) else {
            panic!("no completion")
        };
        assert_eq!((token, result.unwrap()), (layer.token(7), old));
    }
}

#[test]
fn one_drain_takes_in_all_that_waits() {
    let mut engines: [Engine<_>; 2] = sim::engines();
    (0..50).for_each(|word| {
        engines[0]
            .send_active(Peer(1), Layer(1), word, &[])
            .unwrap()
    });
    let events =
        |engine: &mut Engine<_>| std::iter::from_fn(|| engine.poll_layer(Layer(1))).count();
    assert!(engines[1].progress() && events(&mut engines[1]) == 1);
    assert!(engines[1].drain() && events(&mut engines[1]) == 49);
    assert!(!engines[1].drain());
}

#[test]
fn the_simulated_network_conforms() {
    for seed in 0..3 {
        conformance::check(
            &mut sim::network(
                4,
                sim::Config {
                    seed,
                    ..Default::default()
                },
            ),
            |_| {},
        );
    }
}
