//! The default side channel: one unreliable datagram queue pair.

use std::collections::VecDeque;
use std::collections::hash_map::Entry;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;

use rdma_device::{
    Access, Buffer, Completion, CompletionChannel, CompletionQueue, Datagram, Device, Done, Notify,
    PortAddress, QpCapacity, QpNum, QueuePair, SendFlags, UD_HEADER, UdConfig, UdQueuePair,
};
use rustc_hash::FxHashMap;

use crate::buffers::ReceiveBuffers;
use crate::wire::Handshake;
use crate::{Error, Peer, SideChannel};

const QKEY: u32 = 0x7170_6f6f;
/// The receiver's secret, the sender's address, and a handshake.
const DATAGRAM: usize = size_of::<Secret>() + Address::BYTES + Handshake::BYTES;

type Secret = [u8; 8];

/// All that a peer needs in order to reach a pool.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Address {
    port: PortAddress,
    qp: QpNum,
    /// Random, and repeated in each datagram to this address. It keeps out those meant for an
    /// earlier owner of the QP number, and is no defence against an attacker.
    secret: Secret,
}

impl Address {
    /// The length of the serialised form.
    pub const BYTES: usize = PortAddress::BYTES + size_of::<u32>() + size_of::<Secret>();

    /// Serialises, in the same way on every architecture.
    pub fn to_bytes(&self) -> [u8; Self::BYTES] {
        concat([
            &self.port.to_bytes(),
            &self.qp.0.to_be_bytes(),
            &self.secret,
        ])
    }

    /// Parses exactly what [`to_bytes`](Self::to_bytes) makes.
    pub fn from_bytes(bytes: &[u8]) -> Option<Self> {
        let (rest, &secret) = bytes.split_last_chunk()?;
        let (port, &qp) = rest.split_last_chunk()?;
        Some(Self {
            port: PortAddress::from_bytes(port)?,
            qp: QpNum(u32::from_be_bytes(qp)),
            secret,
        })
    }
}

fn concat<const N: usize>(parts: [&[u8]; 3]) -> [u8; N] {
    parts.concat().try_into().expect("the parts add up")
}

/// A [`SideChannel`] over one UD queue pair, however many peers there are.
///
/// Each datagram carries its sender's [`Address`], so only the side that connects first needs to
/// know the other's.
#[derive(Debug)]
pub struct UdChannel<D: Device> {
    // First, so that it is dropped before the memory and routes that its requests use.
    qp: D::Ud,
    send_cq: D::Cq,
    receive_cq: D::Cq,
    notifications: D::Channel,
    inbox: ReceiveBuffers<D>,
    outbox: Buffer<D>,
    /// The routes of the datagrams in flight, oldest first. They fill `outbox` as a ring.
    in_flight: VecDeque<Arc<D::Ah>>,
    next: usize,
    depth: usize,
    /// Routes to the ports last sent to; emptied when it has `depth` of them.
    routes: FxHashMap<PortAddress, Arc<D::Ah>>,
    peers: FxHashMap<Peer, Address>,
    address: Address,
    device: D,
}

impl<D: Device> UdChannel<D> {
    /// Makes a channel that holds `depth` datagrams each way, and drops any more.
    pub(crate) fn new(device: &D, depth: u32) -> Result<Self, Error> {
        let limits = device.limits();
        let depth = depth.min(limits.max_qp_depth).min(limits.max_cq_capacity);
        let inbox = ReceiveBuffers::new(device, depth, UD_HEADER + DATAGRAM)?;
        let outbox = Buffer::new(device, depth as usize * DATAGRAM, Access::empty())?;
        let notifications = device.create_channel()?;
        let send_cq = device.create_cq(depth, None)?;
        let receive_cq = device.create_cq(depth, Some(&notifications))?;
        let qp = device.create_ud(&UdConfig {
            send_cq: &send_cq,
            recv_cq: &receive_cq,
            qkey: QKEY,
            capacity: QpCapacity {
                send_depth: depth,
                recv_depth: depth,
                max_sge: 1,
                max_inline: 0,
            },
        })?;
        let mut channel = Self {
            address: Address {
                port: device.address(),
                qp: qp.number(),
                secret: fastrand::u64(..).to_ne_bytes(),
            },
            qp,
            send_cq,
            receive_cq,
            notifications,
            inbox,
            outbox,
            in_flight: VecDeque::new(),
            next: 0,
            depth: depth as usize,
            routes: FxHashMap::default(),
            peers: FxHashMap::default(),
            device: device.clone(),
        };
        channel.replenish()?;
        Ok(channel)
    }

    pub(crate) fn address(&self) -> Address {
        self.address
    }

    pub(crate) fn add_peer(&mut self, peer: Peer, address: Address) {
        self.peers.insert(peer, address);
    }

    fn replenish(&mut self) -> Result<(), Error> {
        // SAFETY: the QP is dropped before the buffers.
        Ok(unsafe { self.inbox.post(&mut self.qp, 0) }?)
    }

    /// Revives the queue pair under its published number, dropping all datagrams. An oversized
    /// one fails it, and so on Soft-RoCE does a send while the link is down.
    #[cold]
    fn restart(&mut self) -> Result<(), Error> {
        self.qp.restart()?;
        for cq in [&mut self.send_cq, &mut self.receive_cq] {
            while cq.poll(&mut [Completion::EMPTY; 32])? > 0 {}
        }
        self.in_flight.clear();
        // They name the port's own GID by an index, which may have changed.
        self.routes.clear();
        self.inbox.take_all();
        self.replenish()
    }

    /// Frees the places of the datagrams that have left.
    fn reap(&mut self) -> Result<(), Error> {
        let mut done = [Completion::EMPTY];
        while self.send_cq.poll(&mut done)? > 0 {
            if done[0].result.is_err() {
                return self.restart();
            }
            self.in_flight.pop_front();
        }
        Ok(())
    }

    /// `None` while there is no route, as when the link is down.
    fn route(&mut self, port: PortAddress) -> Option<Arc<D::Ah>> {
        if self.routes.len() >= self.depth {
            self.routes.clear();
        }
        Some(Arc::clone(match self.routes.entry(port) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(new) => new.insert(Arc::new(self.device.create_ah(&port).ok()?)),
        }))
    }

    fn accept(&mut self, id: u64, len: u32) -> Option<Handshake> {
        // SAFETY: `id` comes from a receive completion that was just polled.
        let datagram = unsafe { self.inbox.take(id, len) }.get(UD_HEADER..)?;
        let rest = datagram.strip_prefix(&self.address.secret)?;
        let (sender, handshake) = rest.split_at_checked(Address::BYTES)?;
        let sender = Address::from_bytes(sender)?;
        let handshake = Handshake::from_bytes(handshake)?;
        (*self.peers.entry(handshake.from).or_insert(sender) == sender).then_some(handshake)
    }
}

impl<D: Device> SideChannel for UdChannel<D> {
    fn reaches(&self, peer: Peer) -> bool {
        self.peers.contains_key(&peer)
    }

    fn send(&mut self, handshake: &Handshake) -> Result<(), Error> {
        self.reap()?;
        let has_room = self.in_flight.len() < self.depth;
        let Some(&to) = self.peers.get(&handshake.to).filter(|_| has_room) else {
            return Ok(());
        };
        let Some(route) = self.route(to.port) else {
            return Ok(());
        };
        let bytes: [u8; DATAGRAM] =
            concat([&to.secret, &self.address.to_bytes(), &handshake.to_bytes()]);
        let start = self.next * DATAGRAM;
        self.outbox.write(start, &bytes);
        let datagram = Datagram {
            id: 0,
            to: &*route,
            qp: to.qp,
            local: &[self.outbox.sge(start..start + DATAGRAM)],
            flags: SendFlags::SIGNALED,
        };
        // SAFETY: `in_flight` keeps the route, and this place in the ring, until the completion.
        unsafe { self.qp.post_send(&[datagram]) }.map_err(|refused| refused.cause)?;
        self.in_flight.push_back(route);
        self.next = (self.next + 1) % self.depth;
        Ok(())
    }

    #[inline]
    fn receive(&mut self) -> Result<Option<Handshake>, Error> {
        let mut done = [Completion::EMPTY];
        while self.receive_cq.poll(&mut done)? > 0 {
            let Ok(Done::ReceivedDatagram { len, .. }) = done[0].result else {
                self.restart()?;
                continue;
            };
            let handshake = self.accept(done[0].id, len);
            self.replenish()?;
            if handshake.is_some() {
                return Ok(handshake);
            }
        }
        Ok(None)
    }

    fn arm(&mut self) -> Result<(), Error> {
        self.notifications.drain()?;
        Ok(self.receive_cq.arm(Notify::Any)?)
    }

    fn descriptor(&self) -> Option<BorrowedFd<'_>> {
        Some(self.notifications.as_fd())
    }
}
