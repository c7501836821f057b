//! Ends on loopback, driven from one thread.

use std::os::fd::BorrowedFd;

use eager_rndv::Peer;
use mpi_transports::tcp::{Config, Interfaces, Tcp};
use rustix::event::{PollFd, PollFlags, Timespec, poll};

pub(crate) fn network(size: u32) -> Vec<Tcp> {
    let config = Config {
        interfaces: Interfaces::loopback(),
        ..Config::default()
    };
    let mut ends: Vec<_> = (0..size)
        .map(|me| Tcp::open(Peer(me), &config).unwrap())
        .collect();
    let addresses: Vec<_> = ends.iter().map(Tcp::address).collect();
    for (me, end) in (0..).zip(&mut ends) {
        for (peer, address) in (0..).zip(&addresses).filter(|&(peer, _)| peer != me) {
            end.add_peer(Peer(peer), address).unwrap();
        }
    }
    ends
}

pub(crate) fn sleep(fds: &[BorrowedFd<'_>]) {
    let mut fds: Vec<_> = fds
        .iter()
        .map(|fd| PollFd::new(fd, PollFlags::IN))
        .collect();
    let patience = Timespec {
        tv_sec: 60,
        tv_nsec: 0,
    };
    assert_ne!(poll(&mut fds, Some(&patience)), Ok(0), "nobody woke us");
}
