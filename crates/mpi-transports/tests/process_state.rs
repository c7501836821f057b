//! Transports in a process with closed streams and tight limits. There is one test, since both
//! belong to the whole process.

use std::fs::File;
use std::os::fd::{AsRawFd, BorrowedFd};

use eager_rndv::{Peer, conformance};
use mpi_transports::rdma::{self, Rdma};
use mpi_transports::shm::{Endpoint, Shm};
use mpi_transports::tcp::{self, Interfaces, Tcp};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

fn sleep(descriptors: &[BorrowedFd<'_>]) {
    let watch = |fd| PollFd::new(fd, PollFlags::IN);
    let mut fds: Vec<_> = descriptors.iter().map(watch).collect();
    let minute = Timespec::try_from(std::time::Duration::from_secs(60)).unwrap();
    assert!(poll(&mut fds, Some(&minute)).unwrap() > 0, "never woken");
}

fn shm() -> [Shm; 2] {
    let endpoints = [(); 2].map(|()| Endpoint::open().unwrap());
    let members = [0, 1].map(|n| (Peer(n), endpoints[n as usize].address()));
    endpoints.map(|endpoint| endpoint.join(&members).unwrap())
}

fn no_descriptor_takes_a_closed_stream() {
    // SAFETY: nothing in this process uses its standard input.
    unsafe { libc::close(0) };
    let mut shm = shm();
    conformance::check(&mut shm, sleep);

    let config = tcp::Config {
        interfaces: Interfaces::loopback(),
        ..Default::default()
    };
    let mut tcp = [0, 1].map(|me| Tcp::open(Peer(me), &config).unwrap());
    let fabric = rdma_device::sim::Fabric::real_time(0);
    let config = rdma::Config::default();
    let mut rdma = [0, 1].map(|me| Rdma::open(fabric.add_device(), Peer(me), &config).unwrap());
    for (me, other) in [(0, 1), (1, 0)] {
        let addresses = (tcp[other].address(), rdma[other].address());
        tcp[me].add_peer(Peer(other as u32), &addresses.0).unwrap();
        rdma[me].add_peer(Peer(other as u32), &addresses.1).unwrap();
    }
    conformance::check(&mut tcp, sleep);
    conformance::check(&mut rdma, sleep);
    assert_eq!(File::open("/dev/null").unwrap().as_raw_fd(), 0);
}

fn rings_need_no_room_under_the_limit_on_file_sizes() {
    let before = getrlimit(Resource::Fsize);
    let current = Some(0);
    setrlimit(Resource::Fsize, Rlimit { current, ..before }).unwrap();
    let mut ends = shm();
    setrlimit(Resource::Fsize, before).unwrap();
    conformance::check(&mut ends, sleep);
}

#[test]
fn transports_work_with_closed_streams_and_under_limits() {
    no_descriptor_takes_a_closed_stream();
    rings_need_no_room_under_the_limit_on_file_sizes();
}
