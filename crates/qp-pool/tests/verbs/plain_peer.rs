//! A pooled queue pair talks to a program that has only the `ibverbs` crate, and `qp_pool::wire`
//! for the formats. The side channel is the caller's own: a pair of in-memory queues.

use std::os::fd::BorrowedFd;
use std::sync::mpsc::{Receiver, Sender, channel};
use std::time::Duration;

use qp_pool::wire::{Handshake, Header, Kind, Offer, Step};
use qp_pool::{Config, Error, Event, Peer, Pool, SideChannel};
use rdma_device::{Endpoint, RemoteAddr, RemoteKey};

use crate::lab;
use crate::rig::Lab;

const POOL: Peer = Peer(0);
const PLAIN: Peer = Peer(1);
const MESSAGES: u32 = 50;

struct Queues(Sender<Handshake>, Receiver<Handshake>);

impl SideChannel for Queues {
    fn reaches(&self, peer: Peer) -> bool {
        peer == PLAIN
    }

    fn send(&mut self, handshake: &Handshake) -> Result<(), Error> {
        let _ = self.0.send(*handshake);
        Ok(())
    }

    fn receive(&mut self) -> Result<Option<Handshake>, Error> {
        Ok(self.1.try_recv().ok())
    }

    fn descriptor(&self) -> Option<BorrowedFd<'_>> {
        None
    }
}

/// Accepts one connection, and answers each message with its bytes reversed.
fn plain_program(Queues(outbox, inbox): Queues) {
    let request = inbox.recv().unwrap();
    let Step::Request(offer) = request.step else {
        panic!("{request:?}")
    };
    let reply = |step, received| {
        let (from, to, connection) = (PLAIN, POOL, request.connection);
        outbox
            .send(Handshake {
                from,
                to,
                connection,
                received,
                step,
            })
            .unwrap();
    };

    let devices = ibverbs::devices().unwrap();
    let context = devices.get(0).unwrap().open().unwrap();
    let (cq, pd) = (
        context.create_cq(8, 0).unwrap(),
        context.alloc_pd().unwrap(),
    );
    let mailbox = pd.allocate::<u64>(1).unwrap();
    // One buffer for its single credit, one for the pool's credit messages, and one to send from.
    let [mut even, mut odd, mut out] = [(); 3].map(|()| pd.allocate::<u8>(8200).unwrap());
    let remote = ibverbs::QueuePairEndpoint::from(offer.endpoint);
    let gid = context
        .gid_table()
        .iter()
        .rfind(|entry| Some(entry.gid) == remote.gid);
    let prepared = (pd.create_qp(&cq, &cq, ibverbs::ibv_qp_type::IBV_QPT_RC))
        .set_gid_index(gid.unwrap().gid_index)
        .set_rq_psn(offer.endpoint.psn.get())
        .set_max_recv_wr(2)
        .set_max_send_wr(4)
        .allow_remote_rw()
        .build()
        .unwrap();
    let accept = Step::Accept(Offer {
        endpoint: Endpoint::from_ibverbs(prepared.endpoint(), offer.endpoint.port.mtu),
        mailbox: RemoteAddr {
            addr: mailbox.as_ptr() as u64,
            key: RemoteKey(mailbox.rkey().key),
        },
        credits: 1,
        max_message: offer.max_message,
    });
    let mut qp = prepared.handshake(remote).unwrap();
    let mut inboxes = [&mut even, &mut odd];
    for (memory, id) in inboxes.iter_mut().zip(0..) {
        // SAFETY: the memory outlives the QP, and is read only after its completion.
        unsafe { qp.post_receive(memory, .., id) }.unwrap();
    }
    reply(accept, 0);

    let mut received = 0;
    while !inbox
        .try_iter()
        .any(|handshake| handshake.step == Step::Close)
    {
        std::thread::sleep(Duration::from_micros(200));
        for completion in cq.poll(&mut [Default::default()]).unwrap() {
            assert_eq!(completion.error(), None);
            let Some(memory) = inboxes.get_mut(completion.wr_id() as usize) else {
                continue;
            };
            let bytes = memory[..completion.len()].to_vec();
            // SAFETY: as above.
            unsafe { qp.post_receive(memory, .., completion.wr_id()) }.unwrap();
            let (Header { kind, .. }, payload) = Header::split(&bytes).unwrap();
            if kind == Kind::Credits {
                continue;
            }
            assert_eq!(kind, Kind::Message { sequence: received });
            received += 1;
            let (header, body) = out[..bytes.len()].split_at_mut(Header::BYTES);
            header.copy_from_slice(&Header { kind, credits: 1 }.to_bytes());
            body.copy_from_slice(payload);
            body.reverse();
            // SAFETY: the pool has no credit for another message until this one has reached it.
            unsafe { qp.post_send(&mut out, ..bytes.len(), 2) }.unwrap();
        }
    }
    assert_eq!(received, MESSAGES);
    reply(Step::Gone, received);
}

#[test]
fn a_plain_ibverbs_program_exchanges_messages_with_a_pool() {
    let lab = lab();
    let [(to_plain, from_pool), (to_pool, from_plain)] = [channel(), channel()];
    let plain = std::thread::spawn(|| plain_program(Queues(to_pool, from_pool)));
    let queues = Queues(to_plain, from_plain);
    let mut pool = Pool::with_channel(&lab.device(), POOL, &Config::default(), queues).unwrap();

    let message = |number: u32| (0..number * 160).map(|index| (index % 251) as u8);
    let (mut sent, mut answered) = (0, 0);
    while !pool.is_shut_down() {
        let bytes: Vec<u8> = message(sent).collect();
        let fill = |buffer: &mut [u8]| buffer.copy_from_slice(&bytes);
        if sent < MESSAGES && pool.try_send(PLAIN, bytes.len(), fill).is_ok() {
            sent += 1;
        }
        let check = |event: Event<'_>| {
            let bytes = &message(answered).rev().collect::<Vec<u8>>();
            assert_eq!(event, Event::Message { peer: PLAIN, bytes });
            answered += 1;
        };
        pool.poll(check).unwrap();
        if answered == MESSAGES {
            pool.shutdown();
        }
        lab.pause();
    }
    plain.join().unwrap();
    assert_eq!(pool.counters().connections, 1);
}
