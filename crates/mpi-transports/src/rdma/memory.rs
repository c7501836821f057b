//! One-sided access, under leases that last until the device or the peer is done.

use std::io;
use std::ptr::NonNull;

use eager_rndv::{
    Access, Atomic, Exposure, Memory, Peer, Reach, Refused, RemoteAddr, RemoteMemory, Token,
};
use qp_pool::{Op, SendError, Span};
use rdma_device::{Atomics, Device, MemoryRegion, RemoteKey};
use regcache::Access as Rights;

use super::Rdma;

/// Empty ranges need no registration, and have none.
type Lease<D> = Option<regcache::Lease<'static, D>>;

#[derive(Debug)]
pub(super) struct Operation<D: Device> {
    token: Token,
    _lease: Lease<D>,
}

impl<D: Device> Operation<D> {
    /// Releases the lease, which must happen before the buffer's owner hears that it is free.
    pub(super) fn end(self) -> Token {
        self.token
    }
}

impl<D: Device> RemoteMemory for Rdma<D> {
    fn reach(&self, _: Peer) -> Reach {
        Reach::Offloaded
    }

    fn allocate(&mut self, len: usize) -> io::Result<Memory> {
        let buffer = self.cache.allocate(len.max(1))?;
        let start = NonNull::new(buffer.addr()).expect("a buffer has an address");
        // SAFETY: the buffer has these bytes until it is dropped.
        Ok(unsafe { Memory::new(NonNull::slice_from_raw_parts(start, len), buffer) })
    }

    unsafe fn expose(&mut self, bytes: NonNull<[u8]>, access: Access) -> Result<Exposure, Refused> {
        let rights = match access {
            Access::Read => Rights::REMOTE_READ,
            Access::Write => Rights::REMOTE_WRITE,
            Access::All if self.has_atomics() => Rights::all(),
            Access::All => Rights::REMOTE_READ | Rights::REMOTE_WRITE,
        };
        // SAFETY: the caller keeps the bytes, and the job's peers use a key only as they are told.
        let lease = unsafe { self.lease(bytes, rights) }?;
        let key = lease
            .as_ref()
            .map_or(0, |lease| lease.remote_key().0.into());
        Ok(Exposure::new(
            RemoteAddr {
                addr: address(bytes),
                key,
            },
            lease,
        ))
    }

    unsafe fn read(
        &mut self,
        peer: Peer,
        from: RemoteAddr,
        into: NonNull<[u8]>,
        token: Token,
    ) -> Result<(), Refused> {
        let read = |local| Op::Read {
            local,
            from: on_device(from),
        };
        // SAFETY: the caller lends us `into`, and the peer exposes `from`, until the token completes.
        unsafe { self.transfer(peer, into, Rights::LOCAL_WRITE, read, token) }?;
        self.counters.bytes_read += into.len() as u64;
        Ok(())
    }

    unsafe fn write(
        &mut self,
        peer: Peer,
        from: NonNull<[u8]>,
        to: RemoteAddr,
        token: Token,
    ) -> Result<(), Refused> {
        let write = |local| Op::Write {
            local,
            to: on_device(to),
        };
        // SAFETY: the caller lends us `from`, and the peer exposes `to`, until the token completes.
        unsafe { self.transfer(peer, from, Rights::empty(), write, token) }?;
        self.counters.bytes_written += from.len() as u64;
        Ok(())
    }

    unsafe fn atomic(
        &mut self,
        peer: Peer,
        at: RemoteAddr,
        operation: Atomic,
        token: Token,
    ) -> Result<(), Refused> {
        if !self.has_atomics() {
            return Err(Refused::Unavailable);
        }
        let at = on_device(at);
        let op = match operation {
            Atomic::FetchAdd(add) => Op::FetchAdd { at, add },
            Atomic::CompareSwap { expected, new } => Op::CompareSwap { at, expected, new },
        };
        // SAFETY: the caller vouches for the word, and the result goes to the pool's own memory.
        unsafe { self.post(peer, op, token, None) }
    }

    fn flush(&mut self, peer: Peer, token: Token) -> Result<(), Refused> {
        // SAFETY: a flush names no memory.
        unsafe { self.post(peer, Op::Flush, token, None) }
    }
}

impl<D: Device> Rdma<D> {
    fn has_atomics(&self) -> bool {
        self.device().limits().atomics != Atomics::None
    }

    /// # Safety
    /// `bytes` must stay mapped, and allow `rights`, while the lease lasts.
    unsafe fn lease(&mut self, bytes: NonNull<[u8]>, rights: Rights) -> Result<Lease<D>, Refused> {
        if bytes.is_empty() {
            return Ok(None);
        }
        // SAFETY: the caller keeps the bytes for as long as the lease.
        let lease = unsafe { self.cache.lease(bytes.cast().as_ptr(), bytes.len(), rights) };
        self.counters.refusals += u64::from(lease.is_err());
        lease
            .map(|lease| Some(lease.into_owned()))
            .or(Err(Refused::Unavailable))
    }

    /// # Safety
    /// `bytes`, which need not be registered, and the peer's memory that `op` names must be free
    /// for the device to use until `token` completes.
    unsafe fn transfer(
        &mut self,
        peer: Peer,
        bytes: NonNull<[u8]>,
        rights: Rights,
        op: impl FnOnce(Span) -> Op,
        token: Token,
    ) -> Result<(), Refused> {
        // Ask first, or memory that cannot be cached would be registered anew at every retry.
        let pool = self.pool.as_mut().ok_or(Refused::Unavailable)?;
        pool.ready(qp_pool::Peer(peer.0))
            .map_err(|error| refusal(peer, error))?;
        // SAFETY: the caller keeps the bytes until the operation ends, and so does the lease.
        unsafe {
            let lease = self.lease(bytes, rights)?;
            let key = lease
                .as_ref()
                .map(|lease| lease.local_key())
                .unwrap_or_default();
            let local = Span {
                addr: address(bytes),
                len: bytes.len() as u64,
                key,
            };
            self.post(peer, op(local), token, lease)
        }
    }

    /// # Safety
    /// The memory that `op` names on both sides must be registered, and free for the device to use
    /// until `token` completes.
    unsafe fn post(
        &mut self,
        peer: Peer,
        op: Op,
        token: Token,
        lease: Lease<D>,
    ) -> Result<(), Refused> {
        let pool = self.pool.as_mut().ok_or(Refused::Unavailable)?;
        let entry = self.operations.vacant_entry();
        // SAFETY: the caller keeps what `op` names, and its lease is kept below until it ends.
        unsafe { pool.try_post(qp_pool::Peer(peer.0), op, entry.key() as u64) }
            .map_err(|error| refusal(peer, error))?;
        entry.insert(Operation {
            token,
            _lease: lease,
        });
        Ok(())
    }
}

fn refusal(peer: Peer, error: SendError) -> Refused {
    match error {
        SendError::Busy => Refused::Busy,
        // The caller turns to messages, which say why the peer is lost.
        SendError::Failed => Refused::Unavailable,
        error => panic!("cannot reach the memory of peer {peer}: {error}"),
    }
}

fn address(bytes: NonNull<[u8]>) -> u64 {
    bytes.as_ptr().expose_provenance() as u64
}

fn on_device(RemoteAddr { addr, key }: RemoteAddr) -> rdma_device::RemoteAddr {
    rdma_device::RemoteAddr {
        addr,
        key: RemoteKey(key as u32),
    }
}
