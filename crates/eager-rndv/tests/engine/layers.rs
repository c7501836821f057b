//! What the engine carries for the layers above it.

use eager_rndv::{
    Access, Atomic, Config, Engine, Event, Layer, Mode, Peer, RemoteAddr, Rendezvous, Token,
    Transport, conformance, sim,
};

use crate::{calm, engines, envelope, settle};

#[test]
fn notices_flow_with_no_credit_and_one_sided_operations_complete() {
    let mut engines: Vec<Engine<_>> = engines(2, calm(Rendezvous::Copy), &Config { budget: 0 });
    let memory = engines[0].transport_mut().remote_memory(Peer(1)).unwrap();
    let window = memory.allocate(8).unwrap();
    // SAFETY: the window outlives the exposure and the operations.
    let exposure = unsafe { memory.expose(window.bytes(), Access::All) }.unwrap();
    (0..1000).for_each(|tag| _ = engines[0].send(envelope(1, tag), vec![0], Mode::Standard));
    engines[0]
        .notify(Peer(1), Layer(4), bytemuck::bytes_of(&exposure.addr()))
        .unwrap();
    settle(&mut engines);

    let Some(Event::Notice {
        from: Peer(0),
        layer: Layer(4),
        bytes,
    }) = engines[1].poll_event()
    else {
        panic!("no notice")
    };
    let at: RemoteAddr = bytemuck::pod_read_unaligned(&bytes);
    for old in [0, 5] {
        let memory = engines[1].transport_mut().remote_memory(Peer(0)).unwrap();
        // SAFETY: the word is exposed.
        unsafe { memory.atomic(Peer(0), at, Atomic::FetchAdd(5), Token(old)) }.unwrap();
        settle(&mut engines);
        assert!(
            matches!(engines[1].poll_event(), Some(Event::Completed { token, result: Ok(found) }) if [token.0, found] == [old; 2])
        );
    }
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
