//! Request IDs, and reports of which request ended.

use eager_rndv::{Engine, Error, Layer, LayerEvent, Mode, RequestId, Token, sim};

use crate::{envelope, pending, settle};

#[test]
fn a_spent_id_never_touches_the_request_that_took_its_place() {
    let mut engines: [Engine<_>; 2] = sim::engines();
    let exchange = |engines: &mut [Engine<_>; 2], byte| {
        let recv = engines[1].recv(envelope(0, 0).into(), Vec::new());
        let send = engines[0].send(envelope(1, 0), vec![byte], Mode::Synchronous);
        (pending(send), recv)
    };
    let (old_send, old_recv) = exchange(&mut engines, 1);
    settle(&mut engines);
    assert!(engines[0].poll_send(old_send).is_some() && engines[1].poll_recv(old_recv).is_some());

    let misuse = |[sender, receiver]: &mut [Engine<_>; 2]| {
        assert!(!sender.is_sent(old_send) && !receiver.is_received(old_recv));
        assert!(sender.poll_send(old_send).is_none() && receiver.poll_recv(old_recv).is_none());
        sender.cancel_send(old_send);
        sender.detach_send(old_send);
        receiver.cancel_recv(old_recv);
        receiver.detach_recv(old_recv);
        receiver.withdraw_recv(old_recv);
    };
    misuse(&mut engines);
    let (send, recv) = exchange(&mut engines, 2);
    misuse(&mut engines);
    settle(&mut engines);
    misuse(&mut engines);
    let lengths = [old_recv, recv].map(|id| engines[1].received(id).map(|status| status.len));
    assert_eq!(lengths, [None, Some(1)]);
    assert!(matches!(engines[0].poll_send(send), Some((_, Ok(())))));
    assert!(matches!(engines[1].poll_recv(recv), Some((data, Ok(_))) if data == [2]));
}

#[test]
fn detaching_spends_the_id() {
    let mut engines: [Engine<_>; 2] = sim::engines();
    let recv = engines[1].recv(envelope(0, 0).into(), Vec::new());
    engines[1].detach_recv(recv);
    engines[1].cancel_recv(recv);
    assert_eq!(engines[1].pending_recvs().count(), 1);
}

#[test]
fn each_reported_request_is_told_once_to_its_own_layer_in_the_order_of_ending() {
    let mut engines: [Engine<_>; 2] = sim::engines();
    let recvs = [0, 1, 2, 3, 4, 5].map(|tag| engines[1].recv(envelope(0, tag).into(), Vec::new()));
    for (tag, layer) in [(0, 1), (1, 2), (2, 1), (3, 1)] {
        engines[1].report(recvs[tag], Layer(layer), Token(tag as u64));
    }
    engines[1].detach_recv(recvs[3]);
    engines[1].cancel_recv(recvs[2]);
    let send = pending(engines[0].send(envelope(1, 1), vec![], Mode::Synchronous));
    engines[0].report(send, Layer(1), Token(9));
    for tag in [5, 4, 3, 0] {
        let _ = engines[0].send(envelope(1, tag), vec![], Mode::Standard);
    }
    settle(&mut engines);
    engines[1].report(recvs[4], Layer(1), Token(4));

    let mut ended = |end: usize, layer| -> Vec<_> {
        let events = std::iter::from_fn(|| engines[end].poll_layer(Layer(layer)));
        (events.map(|event| match event {
            LayerEvent::Ended { request, token } => (request, token.0),
            other => panic!("{other:?}"),
        }))
        .collect()
    };
    let recv = |tag: usize| (RequestId::Recv(recvs[tag]), tag as u64);
    assert_eq!(ended(1, 1), [recv(2), recv(0), recv(4)]);
    assert_eq!(ended(1, 2), [recv(1)]);
    assert_eq!(ended(0, 1), [(send.into(), 9)]);
    assert!(engines[1].received(recvs[2]).is_none());
    let cancelled = engines[1].poll_recv(recvs[2]);
    assert!(matches!(cancelled, Some((_, Err(Error::Cancelled)))));
}
