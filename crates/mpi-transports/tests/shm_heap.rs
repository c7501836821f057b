//! The memory that the members of a segment allocate, and map of each other.

use eager_rndv::{Access, Memory, Peer, Transport};
use mpi_transports::shm::Endpoint;

fn holds(memory: &Memory, byte: u8) -> bool {
    // SAFETY: the memory is alive, and this thread is its only user.
    let bytes = unsafe { memory.bytes().as_ref() };
    *bytes == *vec![byte; bytes.len()]
}

#[test]
fn blocks_start_as_zeros_and_keep_their_bytes_while_others_come_and_go() {
    let endpoints = [(); 2].map(|()| Endpoint::open().unwrap());
    let members = [0, 1].map(|peer| (Peer(peer), endpoints[peer as usize].address()));
    let [mut owner, mut other] = endpoints.map(|endpoint| endpoint.join(&members).unwrap());
    let owner = owner.remote_memory(Peer(1)).unwrap();
    let other = other.remote_memory(Peer(0)).unwrap();

    let (mut rng, mut live) = (fastrand::Rng::with_seed(1), Vec::new());
    for _ in 0..2000 {
        if live.len() > rng.usize(..100) {
            let (block, view, byte) = live.swap_remove(rng.usize(..live.len()));
            assert!(holds(&block, byte) && holds(&view, byte));
            continue;
        }
        let (bits, byte) = (rng.u32(..22), rng.u8(1..));
        let len = rng.usize(..1 << bits);
        let block = owner.allocate(len).unwrap();
        assert!(block.bytes().len() == len && holds(&block, 0));
        // SAFETY: the view is not used after the block is dropped.
        let exposure = unsafe { owner.expose(block.bytes(), Access::All) }.unwrap();
        let view = other.map(Peer(0), exposure.addr(), len).unwrap();
        // SAFETY: the view has that many bytes.
        unsafe { view.bytes().cast::<u8>().write_bytes(byte, len) };
        live.push((block, view, byte));
    }
}
