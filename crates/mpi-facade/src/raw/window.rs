//! One-sided communication: `mpi-window` on the runtime's engine and collectives.

use std::ptr::NonNull;
use std::task::Poll;

use bytemuck::Pod;
use collectives::Landing;
use ctxid::ContextId;
use eager_rndv::{Context, Peer, Transport};
use mpi_transports::shm;
pub use mpi_window::{
    Access, Action, Backing, Error, Foreign, Lock, Misuse, Op, Part, Plain, Shape,
};
use mpi_window::{Heap, Lend, Mark, Wait, Windows};
use slab::Slab;

use super::buffer::{Place, Source};
use super::leaks::Item;
use super::request::{Kind, engine_error};
use super::{Buffers, Collective, Comm, Core, Engine, Request, Runtime, Stall};
use crate::{ErrorKind, Group, Rank, Result};

/// A window, until it is given to [`Runtime::free_window`]. Accesses that are loads and stores
/// need no more than what it dereferences to.
#[must_use]
pub struct Window {
    inner: mpi_window::Window,
    /// For its barriers.
    comm: Comm,
}

/// The memory that a process brings to a window.
#[derive(Clone, Copy, Debug)]
pub enum Memory {
    /// Any backing but a shared one, which needs the others' sizes.
    Own(Backing<'static>),
    /// `len` bytes of memory that all members map, at a multiple of the largest `align`.
    Shared {
        /// The size in bytes.
        len: usize,
        /// A power of two.
        align: usize,
    },
}

pub(super) struct OneSided {
    pub(super) windows: Windows,
    heap: Heap,
    /// By request.
    marks: Slab<Mark>,
}

impl std::ops::Deref for Window {
    type Target = mpi_window::Window;

    #[inline(always)]
    fn deref(&self) -> &Self::Target {
        &self.inner
    }
}

impl Lend for Source {
    unsafe fn lend(bytes: NonNull<[u8]>) -> Self {
        // SAFETY: the caller's promise.
        unsafe { Self::new(bytes) }
    }
}

impl Lend for Place {
    unsafe fn lend(bytes: NonNull<[u8]>) -> Self {
        // SAFETY: the caller's promise.
        unsafe { Self::new(Landing::plain(bytes)) }
    }
}

impl OneSided {
    /// # Safety
    /// As for [`Windows::new`].
    pub(super) unsafe fn new(me: u32, threads: bool, offloads: bool) -> Self {
        let config = mpi_window::Config {
            context: CONTEXT,
            threads,
            offloads,
        };
        Self {
            // SAFETY: the caller's promise.
            windows: unsafe { Windows::new(Peer(me), config) },
            heap: Heap::default(),
            marks: Slab::new(),
        }
    }

    pub(super) fn has_ended(&self, request: u32) -> bool {
        self.windows.has_reached(self.marks[request as usize])
    }
}

/// That of the collectives between the sides of the world, which has only one.
pub(super) const CONTEXT: Context = Context(ContextId::WORLD.to_u64() | 3 << 62);

impl Core {
    #[inline(always)]
    fn on_windows<R>(&mut self, work: impl FnOnce(&mut Windows, &mut Engine) -> R) -> R {
        let windows = &mut self.one_sided.windows;
        let before = windows.counters();
        let result = work(windows, &mut self.engine);
        let after = windows.counters();
        self.posted |= after != before;
        if after.stalls != before.stalls {
            // The process in the way may be dead, and the retries keep this one from sleeping.
            self.hear_launcher();
        }
        result
    }

    #[inline(never)]
    pub(super) fn serve_windows(&mut self) {
        self.on_windows(|windows, engine| windows.progress(engine));
    }

    #[inline(never)]
    pub(super) fn send_waiting_accesses(&mut self) {
        self.on_windows(|windows, engine| windows.send_waiting(engine));
    }

    #[inline(never)]
    pub(super) fn collect_access(&mut self, request: u32) -> Option<Result<()>> {
        self.one_sided.has_ended(request).then(|| {
            let mark = self.one_sided.marks.remove(request as usize);
            (self.one_sided.windows.result(mark)).map_err(|error| self.window_error(error))
        })
    }

    #[cold]
    fn window_error(&self, error: Error) -> crate::Error {
        match error {
            Error::Network(error) => engine_error(self.me, error),
            error => ErrorKind::Window(error).into(),
        }
    }
}

impl Runtime {
    /// The `value` of each rank.
    fn gather<T: Pod>(&self, comm: &Comm, value: T) -> Result<Vec<T>> {
        let mut values = vec![value; comm.group().size() as usize];
        let block = size_of::<T>();
        let buffers = Buffers::in_place(values.as_mut_ptr().cast());
        // SAFETY: the buffer has a block of plain data for each rank, and outlives the call.
        unsafe { self.run(comm, &Collective::Allgather { block }, buffers) }?;
        Ok(values)
    }

    fn pass_barrier(&self, window: &Window) -> Result<()> {
        let nothing = Buffers::in_place(NonNull::dangling().as_ptr());
        // SAFETY: a barrier has no buffers.
        unsafe { self.run(&window.comm, &Collective::Barrier, nothing) }
    }

    #[inline(always)]
    fn on_windows<R>(
        &self,
        work: impl FnOnce(&mut Windows, &mut Engine) -> mpi_window::Result<R>,
    ) -> Result<R> {
        self.with(|core| (core.on_windows(work)).map_err(|error| core.window_error(error)))
    }

    /// Begins a call that synchronises, and waits for its end.
    #[inline(always)]
    fn synchronise(
        &self,
        window: &Window,
        begin: impl FnOnce(&mut Windows) -> mpi_window::Result<Wait>,
    ) -> Result<()> {
        let pending = self.on_windows(|windows, engine| {
            let mut wait = begin(windows)?;
            match windows.poll(engine, window, &mut wait) {
                Poll::Ready(result) => result.map(|()| None),
                Poll::Pending => Ok(Some(wait)),
            }
        })?;
        pending.map_or(Ok(()), |wait| self.finish(window, wait))
    }

    #[inline(never)]
    fn finish(&self, window: &Window, mut wait: Wait) -> Result<()> {
        self.block_on(|core, stalled| {
            match core.on_windows(|windows, engine| windows.poll(engine, window, &mut wait)) {
                Poll::Ready(result) => Some(result.map_err(|error| core.window_error(error))),
                Poll::Pending if stalled => {
                    let (what, peers) = core.one_sided.windows.explain(window, &wait);
                    core.stalls.push(Stall::Window(what, peers));
                    None
                }
                Poll::Pending => None,
            }
        })
    }

    /// Sets the function that carries out [`Op::Foreign`] on this rank.
    pub fn define_foreign(&self, function: Foreign) {
        self.with(|core| core.one_sided.windows.define_foreign(function));
    }

    /// Memory at a multiple of `align`, a power of two, that the ranks of this host can map when
    /// it is in a window. It lasts until [`deallocate`](Self::deallocate), or the runtime's end.
    pub fn allocate(&self, len: usize, align: usize) -> Result<NonNull<u8>> {
        self.with(|core| {
            let transport = core.engine.transport_mut();
            let block = (core.one_sided.heap).allocate(transport, self.size, len, align);
            block.map_err(|error| core.window_error(error))
        })
    }

    /// Frees what [`allocate`](Self::allocate) gave. Returns `false` if `start` is no such block.
    #[must_use]
    pub fn deallocate(&self, start: NonNull<u8>) -> bool {
        self.with(|core| core.one_sided.heap.free(start))
    }

    /// Makes a window, in which displacements in this rank's part count in `unit` bytes. Collective.
    ///
    /// # Safety
    /// Memory that is given must stay valid, and free for others to read and write, until the
    /// window is freed.
    #[track_caller]
    pub unsafe fn make_window(&self, comm: &Comm, memory: Memory, unit: usize) -> Result<Window> {
        if comm.remote_group().is_some() {
            return Err(crate::Error::argument(
                "an inter-communicator can have no window",
            ));
        }
        let own = self.duplicate(comm)?;
        // SAFETY: the caller's promise.
        match unsafe { self.open_window(&own, memory, unit) } {
            Ok(inner) => {
                self.with(|core| core.forget(Item::Comm(own.slot)));
                self.note(Item::Window(own.slot));
                Ok(Window { inner, comm: own })
            }
            Err(error) => {
                self.free(own);
                Err(error)
            }
        }
    }

    /// # Safety
    /// As for [`make_window`](Self::make_window).
    unsafe fn open_window(
        &self,
        comm: &Comm,
        memory: Memory,
        unit: usize,
    ) -> Result<mpi_window::Window> {
        let (lens, mut segment): (Vec<_>, _);
        let backing = match memory {
            Memory::Own(backing) => {
                segment = None;
                backing
            }
            Memory::Shared { len, align } => {
                let wishes = self.gather(comm, [len, align])?;
                lens = wishes.iter().map(|&[len, _]| len).collect();
                let align = wishes.iter().fold(1, |most, &[_, align]| align.max(most));
                segment = self.join_segment(comm)?;
                Backing::Shared { lens: &lens, align }
            }
        };
        let group = comm.group();
        // SAFETY: the caller's promise.
        let offer = self.on_windows(|windows, engine| unsafe {
            Ok(match &mut segment {
                Some(segment) => windows.offer(segment, group, backing, unit),
                None => windows.offer(engine.transport_mut(), group, backing, unit),
            })
        })?;
        match self.gather(comm, offer.card()) {
            // SAFETY: they are the members' cards, and the transport is the same.
            Ok(cards) => self.on_windows(|windows, engine| unsafe {
                match &mut segment {
                    Some(segment) => windows.open(segment, offer, &cards),
                    None => windows.open(engine.transport_mut(), offer, &cards),
                }
            }),
            Err(error) => {
                self.with(|core| core.one_sided.windows.withdraw(offer));
                Err(error)
            }
        }
    }

    /// Memory for the ranks of one host to share, where their messages go by another transport.
    fn join_segment(&self, comm: &Comm) -> Result<Option<impl Transport + use<>>> {
        let group = comm.group();
        let host = |process| self.hosts.as_ref().map(|hosts| hosts[process as usize]);
        let first = group.process(0).and_then(host);
        if self.settings.allows(crate::settings::Path::Shm)
            || group.size() == 1
            || group.iter().any(|process| host(process) != first)
        {
            return Ok(None);
        }
        let endpoint =
            shm::Endpoint::open().map_err(crate::Error::startup("open a local socket"))?;
        let addresses = self.gather(comm, endpoint.address())?;
        let mut members: Vec<_> = group.iter().map(Peer).zip(addresses).collect();
        members.sort_by_key(|&(peer, _)| peer);
        (endpoint.join(&members).map(Some)).map_err(crate::Error::startup("set up shared memory"))
    }

    /// Waits until no member uses the window any more, after which it may be freed. Collective.
    /// Fails, and changes nothing, if an epoch is open.
    pub fn settle(&self, window: &Window) -> Result<()> {
        self.synchronise(window, |windows| windows.settle(window))?;
        self.pass_barrier(window)
    }

    /// Frees a window and the memory that it allocated, with no message.
    ///
    /// # Safety
    /// [`settle`](Self::settle) must have succeeded, with no access since.
    pub unsafe fn free_window(&self, Window { inner, comm }: Window) {
        self.with(|core| {
            core.forget(Item::Window(comm.slot));
            core.one_sided.windows.close(inner);
        });
        self.free(comm);
    }

    /// Adds memory to a dynamic window.
    ///
    /// # Safety
    /// As for [`make_window`](Self::make_window), until it is detached.
    pub unsafe fn attach_memory(&self, window: &Window, bytes: *mut [u8]) -> Result<()> {
        // SAFETY: the caller's promise.
        self.on_windows(|windows, _| unsafe { windows.attach(window, bytes) })
    }

    /// Takes the memory that starts at `start` out of a dynamic window.
    pub fn detach_memory(&self, window: &Window, start: *const u8) -> Result<()> {
        self.on_windows(|windows, _| windows.detach(window, start))
    }

    /// Issues a plain access that the window could not [perform](mpi_window::Window::perform).
    ///
    /// # Safety
    /// As for [`Windows::access`].
    #[inline]
    pub unsafe fn issue_plain(&self, window: &Window, plain: Plain) -> Result<()> {
        // SAFETY: the caller's promise.
        let try_batch = |windows: &mut Windows, engine: &mut Engine| unsafe {
            windows.try_batch(engine, window, plain)
        };
        if self.with(|core| core.on_windows(try_batch)) {
            return Ok(());
        }
        // SAFETY: the caller's promise.
        unsafe { self.access(window, plain.try_into().map_err(ErrorKind::Window)?) }
    }

    /// Issues an access, which completes with the next flush or the end of its epoch.
    ///
    /// # Safety
    /// As for [`Windows::access`].
    pub unsafe fn access(&self, window: &Window, mut access: Access<'_>) -> Result<()> {
        self.block_on(|core, stalled| {
            // SAFETY: the caller's promise.
            match core.on_windows(|windows, engine| unsafe {
                windows.access(engine, window, &mut access)
            }) {
                Poll::Ready(result) => Some(result.map_err(|error| core.window_error(error))),
                Poll::Pending => {
                    if stalled && let Some(peer) = window.group().process(access.rank()) {
                        let what =
                            format!("for rank {peer} to carry out earlier accesses to a window");
                        core.stalls.push(Stall::Window(what, vec![Peer(peer)]));
                    }
                    None
                }
            }
        })
    }

    /// A request that is complete once the buffers of the accesses to `rank` so far are free.
    /// `None` means that they are already.
    #[track_caller]
    pub fn track(&self, window: &Window, rank: Rank) -> Option<Request> {
        let request = self.with(|core| {
            let mark = core.on_windows(|windows, engine| windows.mark(engine, window, rank.0))?;
            Some(core.one_sided.marks.insert(mark) as u32)
        })?;
        Some(self.issue(Kind::Access(request)))
    }

    /// Makes progress now and then. It follows each call on a window that a program may spin on.
    #[inline(always)]
    pub fn tick(&self, window: &Window) {
        if window.tick() {
            self.poll();
        }
    }

    /// Locks `rank`'s part. See [`Windows::lock`].
    pub fn lock(&self, window: &Window, rank: Rank, lock: Lock, checked: bool) -> Result<()> {
        self.synchronise(window, |windows| {
            windows.lock(window, rank.0, lock, checked)
        })
    }

    /// Takes a shared lock on every part.
    pub fn lock_all(&self, window: &Window, checked: bool) -> Result<()> {
        self.synchronise(window, |windows| windows.lock_all(window, checked))
    }

    /// Completes the accesses to `rank` and unlocks it; for `None`, undoes [`lock_all`](Self::lock_all).
    pub fn unlock(&self, window: &Window, rank: Option<Rank>) -> Result<()> {
        self.synchronise(window, |windows| {
            windows.unlock(window, rank.map(|rank| rank.0))
        })?;
        self.tick(window);
        Ok(())
    }

    /// Completes the accesses to `rank`, or to all ranks.
    #[inline(always)]
    pub fn flush(&self, window: &Window, rank: Option<Rank>) -> Result<()> {
        if !window.flush_directly(rank.map(|rank| rank.0)) {
            return self.flush_links(window, rank, Windows::flush);
        }
        self.tick(window);
        Ok(())
    }

    /// Waits until the buffers of the accesses to `rank`, or to all ranks, are free.
    #[inline(always)]
    pub fn flush_local(&self, window: &Window, rank: Option<Rank>) -> Result<()> {
        if !window.can_flush_directly(rank.map(|rank| rank.0)) {
            return self.flush_links(window, rank, Windows::flush_local);
        }
        self.tick(window);
        Ok(())
    }

    #[inline(never)]
    fn flush_links(
        &self,
        window: &Window,
        rank: Option<Rank>,
        flush: impl FnOnce(&mut Windows, &mpi_window::Window, Option<u32>) -> mpi_window::Result<Wait>,
    ) -> Result<()> {
        self.synchronise(window, |windows| {
            flush(windows, window, rank.map(|rank| rank.0))
        })?;
        self.tick(window);
        Ok(())
    }

    /// Orders this thread's own loads and stores of the window with those of accesses.
    #[inline]
    pub fn sync(&self, window: &Window) {
        self.tick(window);
        std::sync::atomic::fence(std::sync::atomic::Ordering::SeqCst);
    }

    /// Completes every member's accesses since the last fence and, if it `opens` an epoch, allows
    /// more. Collective.
    pub fn fence(&self, window: &Window, opens: bool) -> Result<()> {
        let flushed = self.synchronise(window, |windows| windows.fence(window, opens));
        // An access that its target refused must not leave the others waiting.
        if let Err(error) = &flushed
            && !matches!(error.kind(), ErrorKind::Window(Error::Refused(_)))
        {
            return flushed;
        }
        self.pass_barrier(window).and(flushed)
    }

    /// Exposes this rank's part to the `origins`.
    pub fn post(&self, window: &Window, origins: &Group, checked: bool) -> Result<()> {
        self.on_windows(|windows, engine| windows.post(engine, window, origins, checked))
    }

    /// Waits for the posts of the `targets`, and opens an epoch of access to them.
    pub fn start_epoch(&self, window: &Window, targets: &Group, checked: bool) -> Result<()> {
        self.synchronise(window, |windows| windows.start(window, targets, checked))
    }

    /// Ends the epoch that [`start_epoch`](Self::start_epoch) opened.
    pub fn complete_epoch(&self, window: &Window) -> Result<()> {
        self.synchronise(window, |windows| windows.complete(window))
    }

    /// Ends the epoch that [`post`](Self::post) opened, once its origins have completed.
    pub fn wait_epoch(&self, window: &Window) -> Result<()> {
        self.synchronise(window, |windows| windows.wait(window))
    }

    /// As [`wait_epoch`](Self::wait_epoch), but gives up after one poll. Returns whether it ended.
    pub fn test_epoch(&self, window: &Window) -> Result<bool> {
        self.poll();
        self.on_windows(|windows, engine| {
            let mut wait = windows.wait(window)?;
            Ok(windows.poll(engine, window, &mut wait)?.is_ready())
        })
    }
}
