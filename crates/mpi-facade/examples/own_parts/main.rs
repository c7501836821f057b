//! A typed program on a transport and an allreduce algorithm of its own, which are in `parts.rs`.

#![forbid(unsafe_code)]

mod parts;

use std::sync::atomic::Ordering::Relaxed;

use mpi_facade::op::Sum;
use mpi_facade::{Builder, Comm, Mpi, Rank, Result, Tag};

use parts::{CHAINS_BUILT, Chain, FRAMES_SENT, UnixSockets};

fn main() -> Result<()> {
    Mpi::with_ranks(4).parts(assemble).run(program)
}

/// Sends every message over [`UnixSockets`], and runs every allreduce as a [`Chain`].
fn assemble(parts: Builder) -> Builder {
    parts
        .shared_memory(false)
        .network("Unix sockets", UnixSockets::open)
        .algorithm(Chain)
        .settings(|settings| settings.algorithms = "allreduce:chain".into())
}

fn program(world: &Comm) -> Result<()> {
    let (me, size) = (world.rank().0, world.size());
    let (left, right) = ((me + size - 1) % size, (me + 1) % size);
    let (mine, mut theirs) = (vec![me; 100_000], vec![0u32; 100_000]);
    world.send_recv(&mine, Rank(right), &mut theirs, Rank(left), Tag(0))?;
    assert!(theirs.iter().all(|&word| word == left));
    world.allreduce_in_place(&mut theirs, Sum)?;
    assert!(theirs.iter().all(|&sum| sum == size * (size - 1) / 2));

    let (frames, chains) = (FRAMES_SENT.load(Relaxed), CHAINS_BUILT.load(Relaxed));
    assert!(frames > 0 && chains > 0, "a part was not used");
    let mut counters = world.counters().into_iter();
    assert!(counters.all(|counter| counter.prefix != "shm_" || counter.value == 0));
    println!("rank {me}: {frames} frames over Unix sockets, {chains} schedule of the chain");
    Ok(())
}

#[test]
fn the_program_runs_on_its_own_parts() {
    Mpi::with_ranks(4).parts(assemble).run_in_threads(program);
}

#[test]
fn the_transport_conforms() {
    use eager_rndv::Peer;
    use mpi_transports::Network;
    use rustix::event::{PollFd, PollFlags, Timespec, poll};

    let mut ends = [0, 1, 2].map(|me| UnixSockets::open(Peer(me)).unwrap());
    let addresses = ends.each_ref().map(Network::address);
    for (me, end) in ends.iter_mut().enumerate() {
        for peer in (0..3).map(Peer).filter(|peer| peer.index() != me) {
            end.add_peer(peer, &addresses[peer.index()]).unwrap();
        }
    }
    eager_rndv::conformance::check(&mut ends, |descriptors| {
        let watch = |descriptor| PollFd::new(descriptor, PollFlags::IN);
        let mut descriptors: Vec<_> = descriptors.iter().map(watch).collect();
        let patience = Timespec {
            tv_sec: 60,
            tv_nsec: 0,
        };
        assert_ne!(poll(&mut descriptors, Some(&patience)).unwrap(), 0);
    });
}
