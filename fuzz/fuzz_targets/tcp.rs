//! Feeds the TCP transport, over loopback, a stranger's bytes and then a proven peer's records.

#![no_main]

#[path = "../../crates/mpi-transports/tests/tcp/mock.rs"]
mod mock;

use std::io::Write;
use std::net::TcpStream;
use std::ptr::NonNull;
use std::time::Duration;

use arbitrary::Arbitrary;
use eager_rndv::{Access, Failure, Flow, Header, Peer, RemoteMemory, Sink, Token, Transport};
use libfuzzer_sys::fuzz_target;
use mpi_transports::tcp::{Config, Interfaces, Tcp};

#[derive(Arbitrary, Debug)]
struct Input {
    junk: Vec<u8>,
    /// The lengths of the reads that the transport has under way.
    reads: [u8; 2],
    steps: Vec<Step>,
}

#[derive(Arbitrary, Debug)]
enum Step {
    Bytes(Vec<u8>),
    /// A head that aims near the writable exposure or the other one.
    Head {
        kind: u8,
        len: u8,
        writable: bool,
        offset: i8,
    },
    Poll,
    Revoke,
}

#[derive(Default)]
struct Tally {
    completions: usize,
    failures: usize,
}

impl Sink for Tally {
    fn frame(&mut self, from: Peer, _: Header, _: &[u8]) -> Flow {
        assert_eq!((from, self.failures), (Peer(1), 0));
        Flow::Continue
    }

    fn completed(&mut self, _: Token, _: Result<u64, Failure>) {
        self.completions += 1;
    }

    fn failed(&mut self, _: Peer, _: Failure) {
        self.failures += 1;
    }
}

/// An orderly close would hold a port for a minute, and the host would soon run out.
fn reset(socket: TcpStream) {
    rustix::net::sockopt::set_socket_linger(socket, Some(Duration::ZERO)).unwrap();
}

fuzz_target!(|input: Input| {
    let config = Config {
        interfaces: Interfaces::loopback(),
        ..Config::default()
    };
    let (mut tcp, mut tally) = (Tcp::open(Peer(0), &config).unwrap(), Tally::default());
    // It never calls this peer, so any address will do.
    tcp.add_peer(Peer(1), &tcp.address()).unwrap();

    let (mut stranger, _) = mock::call(&mut tcp, |tcp| tcp.poll(&mut tally));
    let _ = stranger.write_all(&input.junk);
    reset(stranger);
    while tcp.counters().strangers == 0 {
        tcp.poll(&mut tally);
    }
    assert_eq!(tcp.counters().connections, 0);

    // Each is an allocation of its own, so that the sanitizer sees any stray access.
    let (mut writable, fixed) = (vec![0u8; 64], vec![0u8; 64]);
    let mut buffers = input.reads.map(|len| vec![0u8; len.into()]);
    let mut peer = mock::join(&mut tcp, 1, |tcp| tcp.poll(&mut tally));
    // SAFETY: every buffer outlives its exposure or its read.
    let (open, readable) = unsafe {
        let readable = tcp.expose(NonNull::from(&fixed[..]), Access::Read).unwrap();
        for buffer in &mut buffers {
            let into = NonNull::from(&mut buffer[..]);
            tcp.read(Peer(1), readable.addr(), into, Token(0)).unwrap();
        }
        let open = tcp.expose(NonNull::from(&mut writable[..]), Access::All);
        (open.unwrap(), readable)
    };
    let targets = [readable.addr(), open.addr()];
    let mut open = Some((open, writable));
    for step in input.steps {
        match step {
            Step::Bytes(bytes) => drop(peer.write_all(&bytes)),
            Step::Head {
                kind,
                len,
                writable,
                offset,
            } => {
                let at = targets[usize::from(writable)].offset(offset as u64);
                let _ = peer.write_all(&mock::head([
                    (kind % 9).into(),
                    len.into(),
                    at.addr,
                    at.key,
                    0,
                ]));
            }
            Step::Poll => tcp.poll(&mut tally),
            Step::Revoke => drop(open.take()),
        }
    }
    tcp.poll(&mut tally);
    reset(peer);
    while tally.failures == 0 {
        tcp.poll(&mut tally);
    }
    assert_eq!((tally.failures, tally.completions), (1, buffers.len()));
    assert_eq!(fixed, [0; 64]);
});
