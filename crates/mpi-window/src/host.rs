//! What a process shares with its neighbours for the sake of all its windows.

use std::collections::hash_map::Entry;
use std::ptr::NonNull;

use eager_rndv::{Access, Exposure, Memory, Peer, Reach, RemoteAddr, RemoteMemory, Transport};
use rustc_hash::FxHashMap;

use crate::heap::{Block, LINE};
use crate::{Network, Windows};

/// The one-sided half of any transport.
pub(crate) trait Routes {
    fn to(&mut self, peer: Option<Peer>) -> Option<&mut dyn RemoteMemory>;
}

impl<T: Transport> Routes for T {
    fn to(&mut self, peer: Option<Peer>) -> Option<&mut dyn RemoteMemory> {
        self.remote_memory(peer?)
    }
}

/// The transport of an engine.
pub(crate) struct Via<'a>(pub(crate) &'a mut dyn Network);

impl Routes for Via<'_> {
    fn to(&mut self, peer: Option<Peer>) -> Option<&mut dyn RemoteMemory> {
        self.0.remote_memory(peer?)
    }
}

impl dyn Routes + '_ {
    pub(crate) fn reaches(&mut self, peer: Peer, reach: Reach) -> bool {
        (self.to(Some(peer))).is_some_and(|memory| memory.reach(peer) == reach)
    }

    /// The first of `peers` that can map what this process allocates.
    pub(crate) fn neighbour(&mut self, mut peers: impl Iterator<Item = Peer>) -> Option<Peer> {
        peers.find(|&peer| self.reaches(peer, Reach::Mapped))
    }

    /// Opens `bytes` to all who are reached as `peer` is.
    ///
    /// # Safety
    /// `bytes` must outlive the exposure.
    pub(crate) unsafe fn expose(
        &mut self,
        peer: Option<Peer>,
        bytes: NonNull<[u8]>,
    ) -> Option<Exposure> {
        // SAFETY: the caller keeps the bytes for that long.
        unsafe { self.to(peer)?.expose(bytes, Access::All) }.ok()
    }

    pub(crate) fn map(&mut self, peer: Peer, at: RemoteAddr, len: usize) -> Option<Memory> {
        self.reaches(peer, Reach::Mapped).then_some(())?;
        self.to(Some(peer))?.map(peer, at, len).ok()
    }
}

/// The lock that every accumulate at this process holds, and those of its neighbours.
#[derive(Default)]
pub(crate) struct AccumulateLocks {
    /// Dropped before the memory that it exposes.
    exposure: Option<Exposure>,
    own: Option<Block>,
    neighbours: FxHashMap<Peer, Memory>,
}

impl AccumulateLocks {
    /// Makes this process's lock, where a neighbour among `peers` can map it. One that nobody else
    /// knows of is replaced, unless it `is_in_use`.
    pub(crate) fn place(
        &mut self,
        routes: &mut dyn Routes,
        peers: impl Iterator<Item = Peer>,
        is_in_use: bool,
    ) -> NonNull<[u8]> {
        if self.own.is_none() || self.exposure.is_none() && !is_in_use {
            let neighbour = routes.neighbour(peers);
            // Two lines, since processors fetch them in pairs.
            let block = Block::preferring(routes.to(neighbour), 2 * LINE, 2 * LINE);
            self.own = Some(block.expect("memory for a few words"));
            self.expose(routes, neighbour);
        }
        self.own.as_ref().expect("it was made").bytes
    }

    /// The address of this process's lock, if `neighbour` can map it.
    pub(crate) fn expose(
        &mut self,
        routes: &mut dyn Routes,
        neighbour: Option<Peer>,
    ) -> Option<RemoteAddr> {
        if self.exposure.is_none() {
            // SAFETY: a lock that is exposed is never replaced, and is dropped after its exposure.
            self.exposure = unsafe { routes.expose(neighbour, self.own.as_ref()?.bytes) };
        }
        neighbour.and(self.exposure.as_ref().map(Exposure::addr))
    }

    /// The lock of `peer`, which is `at` that address and stays mapped.
    pub(crate) fn map(
        &mut self,
        routes: &mut dyn Routes,
        peer: Peer,
        at: RemoteAddr,
    ) -> Option<NonNull<[u8]>> {
        Some(match self.neighbours.entry(peer) {
            Entry::Occupied(known) => known.get().bytes(),
            Entry::Vacant(unknown) => unknown.insert(routes.map(peer, at, 1)?).bytes(),
        })
    }
}

impl Windows {
    /// Gives shared windows their memory, in a process whose engine reaches its neighbours by a
    /// transport that maps nothing. `transport` is never polled, and other windows do not use it.
    ///
    /// # Panics
    /// If a window was offered before.
    pub fn set_host_memory(&mut self, transport: impl Transport + Send + 'static) {
        assert!(self.locks.own.is_none(), "no window was offered before");
        self.host_memory = Some(Box::new(transport));
    }

    /// Looks for a neighbour among all `peers` of the engine's `transport`.
    ///
    /// Otherwise that is left to the first window. If none of its members is a neighbour, no part
    /// of this process can be mapped until all of its windows are closed.
    pub fn find_neighbour(&mut self, transport: &mut impl Transport, peers: u32) {
        let routes: &mut dyn Routes = match &mut self.host_memory {
            Some(host_memory) => &mut **host_memory,
            None => transport,
        };
        let others = (0..peers).map(Peer).filter(|&peer| peer != self.shared.me);
        self.locks.place(routes, others, !self.states.is_empty());
    }
}
