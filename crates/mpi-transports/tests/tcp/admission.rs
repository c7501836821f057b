//! Only peers get in, and calls find the right listener.

use std::io::{Read, Write};
use std::net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream};

use eager_rndv::{Peer, Transport};
use mpi_transports::tcp::{Config, Interfaces, Tcp};

use crate::mock::{self, Message};
use crate::rig::{End, PATIENCE, TIMEOUT, open, pair, until};

fn call(end: &mut End) -> (TcpStream, Message) {
    mock::call(&mut end.tcp, |tcp| tcp.poll(&mut end.log))
}

fn is_welcomed(end: &mut End, mut socket: TcpStream, proof: &[u8]) -> bool {
    socket.write_all(proof).unwrap();
    mock::hear(&socket, || _ = end.poll()).is_some()
}

#[test]
fn junk_and_silent_strangers_change_nothing() {
    let [mut a, mut b] = pair(TIMEOUT);
    let silent: Vec<_> = (0..100).map(|_| call(&mut b).0).collect();
    // Those past the limit went at once.
    assert!(b.tcp.counters().strangers >= 35);
    for junk in [&b"GET / HTTP/1.1\r\n\r\n"[..], &[0; 36], &[0xff; 5000]] {
        call(&mut b).0.write_all(junk).unwrap();
    }
    a.deliver(1, &mut b, b"among strangers");
    for socket in &silent[..35] {
        assert_eq!(mock::hear(socket, || _ = b.poll()), None);
    }
    drop(silent);
    until(|| b.poll().failures.is_empty() && b.tcp.counters().strangers >= 103);
    b.deliver(0, &mut a, b"after them");
}

#[test]
fn a_proof_opens_only_its_own_connection_for_a_known_rank() {
    let [a, mut b] = pair(PATIENCE);
    let (address, (first, challenge)) = (b.tcp.address(), call(&mut b));
    let genuine = mock::proof(&address, &challenge, 0);
    let other_secret = [&a.tcp.address()[..16], &address[16..]].concat();
    let forgeries: [&dyn Fn(&Message) -> Message; 4] = [
        &|_| genuine,
        &|challenge| *challenge,
        &|challenge| mock::proof(&other_secret, challenge, 0),
        &|challenge| mock::proof(&address, challenge, 2),
    ];
    for forge in forgeries {
        let (socket, challenge) = call(&mut b);
        assert!(!is_welcomed(&mut b, socket, &forge(&challenge)));
    }
    assert_eq!(b.tcp.counters().strangers, 4);
    assert!(is_welcomed(&mut b, first, &genuine));
}

/// `address`, with `wrong` places to try before its own.
fn behind(wrong: &[SocketAddr], address: &[u8]) -> Vec<u8> {
    let ip = Ipv4Addr::LOCALHOST.to_ipv6_mapped().octets();
    let wrong = wrong.iter().map(|at| at.port().to_be_bytes());
    let wrong: Vec<_> = wrong.flat_map(|port| [&ip[..], &port].concat()).collect();
    [&address[..16], &wrong, &address[16..]].concat()
}

#[test]
fn wrong_listeners_are_passed_over_and_told_nothing() {
    let [mut a, mut b] = pair(PATIENCE);
    let [silent, relay] = [(); 2].map(|()| TcpListener::bind("127.0.0.1:0").unwrap());
    let mut other_job = End::new(open(1, PATIENCE));
    let at = [&relay, &silent].map(|listener| listener.local_addr().unwrap());
    let wrong = [at[0], other_job.tcp.listening()[0], at[1]];
    (a.tcp.add_peer(Peer(1), &behind(&wrong, &b.tcp.address()))).unwrap();

    assert!(!a.send(1, b"found"));
    let (mut relayed, _) = relay.accept().unwrap();
    let (_held, challenge) = call(&mut b);
    relayed.write_all(&challenge).unwrap();
    until(|| {
        other_job.poll();
        a.poll().failures.is_empty() && other_job.tcp.counters().strangers == 1
    });
    a.deliver(1, &mut b, b"found");
    for mut socket in [relayed, silent.accept().unwrap().0] {
        assert_eq!(socket.read(&mut [0; 64]).unwrap(), 0);
    }
}

#[test]
fn a_peer_that_is_nowhere_is_reported_with_what_was_tried() {
    let [mut a, b] = pair(PATIENCE);
    let at = b.tcp.listening()[0];
    assert!(!a.send(1, b"anyone?"));
    drop(b);
    let (peer, why) = a.failure();
    assert!(peer == Peer(1) && why.contains(&at.to_string()), "{why}");
}

#[test]
fn interfaces_are_chosen_by_name_or_subnet() {
    let open = |text: &str| {
        let interfaces = text.parse().unwrap();
        let config = Config {
            interfaces,
            ..Config::default()
        };
        Tcp::open(Peer(0), &config).map_err(|error| error.to_string())
    };
    for text in ["lo", "127.0.0.0/8", "127.0.0.1"] {
        assert_eq!(open(text).unwrap().listening()[0].ip(), Ipv4Addr::LOCALHOST);
    }
    assert!(
        open("no-such-one")
            .err()
            .unwrap()
            .contains("named \"no-such-one\"")
    );
    assert!("10.0.0.0/33".parse::<Interfaces>().is_err());
    assert!(open("lo").unwrap().add_peer(Peer(1), &[0; 33]).is_err());
}
