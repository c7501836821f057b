//! Drives two simulated devices with arbitrary calls and faults, and parses arbitrary addresses.
//!
//! Whatever happens: nothing panics, no byte outside a region changes, requests complete at most
//! once and in order, every signaled one completes, and no object is left.

#![no_main]

use std::collections::VecDeque;
use std::time::Duration;

use arbitrary::Arbitrary;
use libfuzzer_sys::fuzz_target;
use rdma_device::sim::{Fabric, Faults, SimConfig, SimCq, SimDevice, SimMr, SimRc, SimSrq};
use rdma_device::*;

/// The registered part of a side's memory; the rest must stay zero.
const REGION: std::ops::Range<usize> = 64..960;
const MEMORY: usize = 1024;
/// Marks the ids of receives.
const RECEIVE: u64 = 1 << 63;

#[derive(Arbitrary, Debug)]
struct Input<'a> {
    seed: u8,
    shared_receives: bool,
    steps: Vec<(bool, Step)>,
    address: &'a [u8],
}

#[derive(Arbitrary, Debug)]
enum Step {
    Connect {
        psn: u8,
        peer_psn: u8,
    },
    Post {
        op: u8,
        flags: u8,
        local: Vec<(u8, u8)>,
        remote: u8,
    },
    Receive {
        local: Vec<(u8, u8)>,
    },
    Poll,
    Register {
        access: u8,
    },
    SetError,
    Reset,
    Link(bool),
    Faults {
        loss: u8,
        duplication: u8,
        jitter: u8,
    },
    Step,
    Advance(u16),
}

struct Side {
    qp: SimRc,
    srq: Option<SimSrq>,
    cq: SimCq,
    region: SimMr,
    memory: Buffer<SimDevice>,
    device: SimDevice,
    /// The send queue's unfinished requests, and whether each is signaled.
    pending: VecDeque<(u64, bool)>,
}

fn register(device: &SimDevice, memory: &Buffer<SimDevice>, access: Access) -> SimMr {
    // SAFETY: the memory outlives the region, and is reached only by copy.
    unsafe { device.register(memory.as_ptr().add(REGION.start), REGION.len(), access) }.unwrap()
}

impl Side {
    fn new(fabric: &Fabric, shared_receives: bool) -> Self {
        let config = SimConfig {
            mtu: Mtu::B256,
            read_depth: 2,
            ..SimConfig::default()
        };
        let device = fabric.add_device_with(&config);
        let mut memory = Buffer::new(&device, MEMORY, Access::empty()).unwrap();
        memory.write(REGION.start, &vec![1; REGION.len()]);
        let cq = device.create_cq(16, None).unwrap();
        let srq = shared_receives.then(|| device.create_srq(8, 2).unwrap());
        let capacity = QpCapacity {
            send_depth: 8,
            recv_depth: 8,
            max_sge: 2,
            max_inline: 64,
        };
        let qp = device
            .create_rc(&RcConfig {
                srq: srq.as_ref(),
                capacity,
                ..RcConfig::new(&cq)
            })
            .unwrap();
        let region = register(&device, &memory, Access::all());
        Self {
            qp,
            srq,
            cq,
            region,
            memory,
            device,
            pending: VecDeque::new(),
        }
    }

    /// Pieces that lie in the memory, as inline ones must, but not always in the region.
    fn pieces(&self, list: &[(u8, u8)]) -> Vec<Sge> {
        let piece = |&(start, len): &(u8, u8)| {
            let start = usize::from(start) * 4;
            let end = MEMORY.min(start + usize::from(len) * 2);
            Sge {
                key: self.region.local_key(),
                ..self.memory.sge(start..end)
            }
        };
        list.iter().map(piece).collect()
    }

    fn poll(&mut self) {
        let mut out = [Completion::EMPTY; 16];
        let count = self
            .cq
            .poll(&mut out)
            .expect("the queue has a slot for every request");
        for completion in out[..count]
            .iter()
            .filter(|completion| completion.id < RECEIVE)
        {
            while self
                .pending
                .pop_front_if(|&mut (id, signaled)| id < completion.id && !signaled)
                .is_some()
            {}
            let (id, signaled) = self.pending.pop_front().expect("a request completes once");
            assert_eq!(id, completion.id);
            assert!(signaled || completion.result.is_err());
        }
    }

    fn apply(&mut self, id: u64, step: Step, peer: &Self, fabric: &Fabric) {
        match step {
            Step::Connect { psn, peer_psn } => {
                let near_wrap = |psn| Psn::new(0xff_fffc + u32::from(psn % 8));
                let peer = Endpoint {
                    port: peer.device.address(),
                    qp: peer.qp.number(),
                    psn: near_wrap(peer_psn),
                };
                let retries = Retries {
                    ack_timeout: Duration::from_micros(10),
                    not_ready_delay: Duration::ZERO,
                    not_ready_resends: Some(2),
                    ..Retries::default()
                };
                let _ = self.qp.connect(near_wrap(psn), &peer, &retries);
            }
            Step::Post {
                op,
                flags,
                local,
                remote,
            } => {
                let at = RemoteAddr {
                    key: peer.region.remote_key(),
                    ..peer.memory.remote(usize::from(remote) * 4)
                };
                let imm = (op >= 128).then_some(1);
                let op = match op % 5 {
                    0 => Op::Send { imm },
                    1 => Op::Write { to: at, imm },
                    2 => Op::Read { from: at },
                    3 => Op::FetchAdd { at, add: 1 },
                    _ => Op::CompareSwap {
                        at,
                        expected: 0,
                        new: 1,
                    },
                };
                let flags = SendFlags::from_bits_truncate(flags.into());
                let request = SendRequest {
                    id,
                    op,
                    local: &self.pieces(&local),
                    flags,
                };
                // SAFETY: the memory outlives the QP, and one thread does everything.
                if unsafe { self.qp.post_send(&[request]) }.is_ok() {
                    self.pending
                        .push_back((id, flags.contains(SendFlags::SIGNALED)));
                }
            }
            Step::Receive { local } => {
                let list = [RecvRequest {
                    id: RECEIVE,
                    local: &self.pieces(&local),
                }];
                let queue: &mut dyn ReceiveQueue = match &mut self.srq {
                    Some(srq) => srq,
                    None => &mut self.qp,
                };
                // SAFETY: as above.
                let _ = unsafe { queue.post_recv(&list) };
            }
            Step::Poll => self.poll(),
            Step::Register { access } => {
                self.region = register(
                    &self.device,
                    &self.memory,
                    Access::from_bits_truncate(access.into()),
                );
            }
            Step::SetError => self.qp.set_error().unwrap(),
            Step::Reset => {
                self.qp.reset().unwrap();
                self.pending.clear();
            }
            Step::Link(up) => self.device.set_link(up),
            Step::Faults {
                loss,
                duplication,
                jitter,
            } => fabric.set_faults(Faults {
                loss: f64::from(loss) / 255.0,
                duplication: f64::from(duplication) / 255.0,
                jitter: Duration::from_micros(jitter.into()),
                ..Faults::default()
            }),
            Step::Step => _ = fabric.step(),
            Step::Advance(time) => fabric.advance(Duration::from_nanos(u64::from(time) * 10)),
        }
    }

    fn finish(mut self) {
        self.poll();
        assert!(
            self.pending.iter().all(|&(_, signaled)| !signaled),
            "a request never completed"
        );
        let mut bytes = [0; MEMORY];
        self.memory.read(0, &mut bytes);
        assert!(
            bytes[..REGION.start]
                .iter()
                .chain(&bytes[REGION.end..])
                .all(|&byte| byte == 0)
        );
        let counters = self.device.counters().clone();
        drop(self);
        assert_eq!(counters.read().live.total(), 0);
    }
}

fuzz_target!(|input: Input<'_>| {
    if let Some(endpoint) = Endpoint::from_bytes(input.address) {
        assert_eq!(endpoint.to_bytes(), input.address);
    }
    let fabric = Fabric::new(input.seed.into());
    let [mut a, mut b] = [(); 2].map(|()| Side::new(&fabric, input.shared_receives));
    a.apply(
        0,
        Step::Connect {
            psn: 0,
            peer_psn: 0,
        },
        &b,
        &fabric,
    );
    b.apply(
        0,
        Step::Connect {
            psn: 0,
            peer_psn: 0,
        },
        &a,
        &fabric,
    );
    for (id, (first, step)) in (0..).zip(input.steps) {
        let (side, peer) = if first { (&mut a, &b) } else { (&mut b, &a) };
        side.apply(id, step, peer, &fabric);
    }
    while fabric.step() {}
    a.finish();
    b.finish();
});
