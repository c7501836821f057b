//! Two parts from outside Tenon: a transport over Unix sockets, and an allreduce algorithm.

use std::io::IoSliceMut;
use std::ops::Range;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use collectives::{CustomAlgorithm, Family, Job};
use eager_rndv::{Header, Peer, Rendezvous, Sink, Transport, Tuning};
use mpi_transports::{Network, NetworkError};
use rustix::event::{PollFd, PollFlags, Timespec, epoll};
use rustix::io::{Errno, Result};
use rustix::net::{self, AddressFamily, SendFlags, SocketAddrUnix, SocketFlags, SocketType};

/// How many frames this process has sent over [`UnixSockets`].
pub(crate) static FRAMES_SENT: AtomicU64 = AtomicU64::new(0);
/// How many schedules [`Chain`] has written in this process.
pub(crate) static CHAINS_BUILT: AtomicU64 = AtomicU64::new(0);

/// A multiple of [`eager_rndv::GRAIN`], and far less than a socket's buffer.
const MAX_PAYLOAD: usize = 16 << 10;
const FLAGS: SocketFlags = SocketFlags::NONBLOCK.union(SocketFlags::CLOEXEC);

/// One connection for each direction between two ranks. A packet is a frame: its header, the
/// sender's number, and the payload.
pub(crate) struct UnixSockets {
    me: Peer,
    listener: OwnedFd,
    name: Vec<u8>,
    /// Readable when the listener or an incoming connection is.
    epoll: OwnedFd,
    incoming: Vec<OwnedFd>,
    /// By peer.
    outgoing: Vec<Option<OwnedFd>>,
    buffer: Vec<u8>,
    /// When to try again after a socket had no room.
    retry: Option<Instant>,
    lost: Vec<(Peer, Errno)>,
}

type Prefix = [u64; 4];

fn socket() -> Result<OwnedFd> {
    net::socket_with(AddressFamily::UNIX, SocketType::SEQPACKET, FLAGS, None)
}

impl UnixSockets {
    pub(crate) fn open(me: Peer) -> Result<Self> {
        let listener = socket()?;
        // The kernel chooses an unused abstract name.
        net::bind(&listener, &SocketAddrUnix::new_unnamed())?;
        net::listen(&listener, 4096)?;
        let address = SocketAddrUnix::try_from(net::getsockname(&listener)?)?;
        let sockets = Self {
            me,
            listener,
            name: address.abstract_name().ok_or(Errno::INVAL)?.to_vec(),
            epoll: epoll::create(epoll::CreateFlags::CLOEXEC)?,
            incoming: Vec::new(),
            outgoing: Vec::new(),
            buffer: vec![0; size_of::<Prefix>() + MAX_PAYLOAD],
            retry: None,
            lost: Vec::new(),
        };
        sockets.watch(&sockets.listener)?;
        Ok(sockets)
    }

    fn watch(&self, socket: &OwnedFd) -> Result<()> {
        let data = epoll::EventData::new_u64(0);
        epoll::add(&self.epoll, socket, data, epoll::EventFlags::IN)
    }

    fn accept(&mut self) -> Result<()> {
        let socket = net::accept_with(&self.listener, FLAGS)?;
        // Any user of the host can reach an abstract name.
        if net::sockopt::socket_peercred(&socket)?.uid == rustix::process::geteuid() {
            self.watch(&socket)?;
            self.incoming.push(socket);
        }
        Ok(())
    }
}

impl Network for UnixSockets {
    fn address(&self) -> Vec<u8> {
        self.name.clone()
    }

    fn add_peer(&mut self, peer: Peer, address: &[u8]) -> std::result::Result<(), NetworkError> {
        // This needs only room in the peer's backlog, so it does not wait.
        let socket = socket()?;
        net::connect(&socket, &SocketAddrUnix::new_abstract_name(address)?)?;
        let peers = self.outgoing.len().max(peer.index() + 1);
        self.outgoing.resize_with(peers, || None);
        self.outgoing[peer.index()] = Some(socket);
        Ok(())
    }
}

impl Transport for UnixSockets {
    fn tuning(&self, _: Peer) -> Tuning {
        Tuning {
            eager_limit: MAX_PAYLOAD,
            rendezvous: Rendezvous::Copy,
        }
    }

    fn try_send(
        &mut self,
        to: Peer,
        Header([a, b, c]): Header,
        unsent: Range<usize>,
        fill: impl FnOnce(&mut [u8]),
    ) -> Option<usize> {
        let socket = self.outgoing[to.index()].as_ref()?;
        // A frame that has been filled must go, so look for room first.
        let room = &mut [PollFd::new(socket, PollFlags::OUT)];
        if rustix::event::poll(room, Some(&Timespec::default())) != Ok(1) {
            self.retry = Some(Instant::now() + Duration::from_millis(1));
            return None;
        }
        let len = unsent.len().min(MAX_PAYLOAD);
        let packet = &mut self.buffer[..size_of::<Prefix>() + len];
        let (prefix, payload) = packet.split_at_mut(size_of::<Prefix>());
        prefix.copy_from_slice(bytemuck::bytes_of::<Prefix>(&[a, b, c, self.me.0.into()]));
        fill(payload);
        if let Err(error) = net::send(socket, packet, SendFlags::NOSIGNAL) {
            self.outgoing[to.index()] = None;
            self.lost.push((to, error));
        }
        FRAMES_SENT.fetch_add(1, Relaxed);
        Some(len)
    }

    fn poll(&mut self, sink: &mut impl Sink) {
        self.retry = self.retry.filter(|&retry| retry > Instant::now());
        for (peer, error) in self.lost.drain(..) {
            sink.failed(peer, Arc::new(error));
        }
        while self.accept().is_ok() {}
        self.incoming.retain(|socket| {
            let mut prefix = Prefix::default();
            let parts = [bytemuck::bytes_of_mut(&mut prefix), &mut self.buffer];
            match rustix::io::readv(socket, &mut parts.map(IoSliceMut::new)) {
                Err(Errno::AGAIN | Errno::INTR) => true,
                // The peer has ended. If it died, the launcher says so.
                Ok(0) | Err(_) => false,
                Ok(len) => {
                    let [a, b, c, from] = prefix;
                    let payload = &self.buffer[..len - size_of::<Prefix>()];
                    sink.frame(Peer(from as u32), Header([a, b, c]), payload);
                    true
                }
            }
        });
    }

    fn arm(&mut self) -> bool {
        self.lost.is_empty()
    }

    fn descriptors(&self) -> Vec<BorrowedFd<'_>> {
        vec![self.epoll.as_fd()]
    }

    fn deadline(&self) -> Option<Instant> {
        self.retry
    }
}

/// An allreduce that passes the running result from each rank to the next, and has the last tell all.
pub(crate) struct Chain;

impl CustomAlgorithm for Chain {
    fn name(&self) -> &str {
        "chain"
    }

    fn family(&self) -> Family {
        Family::Allreduce
    }

    fn build(&self, steps: &mut collectives::Builder<'_>, job: &Job<'_>) {
        CHAINS_BUILT.fetch_add(1, Relaxed);
        let (me, last) = (steps.me(), steps.size() - 1);
        match me {
            0 => steps.copy(job.input, job.output),
            _ => steps.receive_reduce(me - 1, job.input, job.output),
        }
        steps.wait();
        if me == last {
            steps.others().for_each(|peer| steps.send(peer, job.output));
        } else {
            steps.send(me + 1, job.output);
            steps.wait();
            steps.receive(last, job.output);
        }
    }
}
