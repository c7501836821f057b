//! Either steers the pool's own scenario of traffic and faults, which checks that nothing is lost,
//! repeated or leaked; or tampers with the side channel, after which pools may fail each other
//! but must not panic, pass their cap, or deliver anything out of order.

#![no_main]

#[path = "../../crates/qp-pool/tests/common/chaos.rs"]
mod chaos;
#[path = "../../crates/qp-pool/tests/common/cluster.rs"]
mod cluster;
#[path = "../../crates/qp-pool/tests/common/node.rs"]
mod node;

use std::cell::RefCell;
use std::os::fd::BorrowedFd;
use std::time::Duration;

use arbitrary::Unstructured;
use qp_pool::wire::Handshake;
use qp_pool::{Config, Error, Event, Peer, Pool, SideChannel};
use rdma_device::Device;
use rdma_device::sim::Fabric;

const POOLS: usize = 4;

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let mut input = Unstructured::new(data);
    let mut choose = |options| input.choose_index(options).unwrap_or(0);
    match choose(2) {
        0 => drop(chaos::run(choose(256) as u64, choose)),
        _ => tamper(data.len(), choose),
    }
});

/// Shows the fuzzer every handshake, and delivers what it hands back.
struct Tap<'a> {
    sent: &'a RefCell<Vec<Handshake>>,
    inbox: Option<Handshake>,
}

impl SideChannel for Tap<'_> {
    fn reaches(&self, _: Peer) -> bool {
        true
    }

    fn send(&mut self, handshake: &Handshake) -> Result<(), Error> {
        self.sent.borrow_mut().push(*handshake);
        Ok(())
    }

    fn receive(&mut self) -> Result<Option<Handshake>, Error> {
        Ok(self.inbox.take())
    }

    fn descriptor(&self) -> Option<BorrowedFd<'_>> {
        None
    }
}

fn tamper(steps: usize, mut choose: impl FnMut(usize) -> usize) {
    let fabric = Fabric::new(0);
    let config = Config {
        max_qps: 2,
        max_message: 8,
        seed: Some(0),
        ..Config::default()
    };
    let handshakes = RefCell::new(Vec::new());
    let devices = [(); POOLS].map(|()| fabric.add_device());
    let mut pools: [_; POOLS] = std::array::from_fn(|id| {
        let tap = Tap {
            sent: &handshakes,
            inbox: None,
        };
        Pool::with_channel(&devices[id], Peer(id as u32), &config, tap).unwrap()
    });
    let [mut sent, mut received] = [[[0u32; POOLS]; POOLS]; 2];

    for _ in 0..steps / 3 {
        let mut id = choose(POOLS);
        match choose(8) {
            0 | 1 => {
                let to = choose(POOLS);
                let fill = |buffer: &mut [u8]| buffer.copy_from_slice(&sent[id][to].to_le_bytes());
                let accepted = pools[id].try_send(Peer(to as u32), 4, fill).is_ok();
                sent[id][to] += u32::from(accepted);
            }
            2 => fabric.advance(Duration::from_micros(10 << (5 * choose(5)))),
            3 if choose(8) == 0 => pools[id].shutdown(),
            action => {
                let age = choose(16);
                let Some(old) = handshakes.borrow().iter().nth_back(age).copied() else {
                    continue;
                };
                id = old.to.0 as usize % POOLS;
                let mut bytes = old.to_bytes();
                if action == 3 {
                    bytes[choose(bytes.len())] = choose(256) as u8;
                }
                pools[id].channel_mut().inbox = Handshake::from_bytes(&bytes);
            }
        }
        let check = |event: Event<'_>| {
            // A forged sender's name can put one pool's messages under another's.
            if let Event::Message { peer, bytes } = event
                && let Some(count) = received[id].get_mut(peer.0 as usize)
            {
                assert_eq!(bytes, count.to_le_bytes());
                *count += 1;
            }
        };
        pools[id].poll(check).unwrap();
        assert!(devices[id].counters().read().live.qps <= 2);
    }
    drop(pools);
    for device in devices {
        let live = device.counters().read().live;
        assert_eq!(live.qps + live.mrs + live.cqs + live.srqs, 0);
    }
}
