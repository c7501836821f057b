//! One-sided communication: `mpi-window` on the runtime's engine and collectives.

mod access;
mod epoch;
mod open;

use std::ptr::NonNull;
use std::sync::atomic::Ordering::Relaxed;

use collectives::Landing;
use ctxid::ContextId;
use eager_rndv::{Context, Peer};
use mpi_transports::shm::Shm;
pub use mpi_window::{
    Access, Action, Backing, Error, Foreign, Lock, Misuse, Op, Part, Plain, Shape,
};
use mpi_window::{Lend, Mark, Windows};
use slab::Slab;

pub use self::open::Memory;
use super::buffer::{Place, Source};
use super::request::engine_error;
use super::{Comm, Core, Engine, Runtime};
use crate::{ErrorKind, Result};

/// A window, until it is given to [`Runtime::free_window`]. Accesses that are loads and stores
/// need no more than what it dereferences to.
#[must_use]
pub struct Window {
    inner: mpi_window::Window,
    /// For its barriers.
    comm: Comm,
}

pub(super) struct OneSided {
    pub(super) windows: Windows,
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
    pub(super) unsafe fn new(
        me: u32,
        threads: bool,
        offloads: bool,
        host_memory: Option<Shm>,
    ) -> Self {
        let config = mpi_window::Config {
            context: CONTEXT,
            threads,
            offloads,
        };
        // SAFETY: the caller gives them one engine, and drops that first.
        let mut windows = unsafe { Windows::new(Peer(me), config) };
        if let Some(host_memory) = host_memory {
            windows.set_host_memory(host_memory);
        }
        Self {
            windows,
            marks: Slab::new(),
        }
    }

    pub(super) fn has_ended(&self, request: u32) -> bool {
        self.windows.has_reached(self.marks[request as usize])
    }
}

/// The context of the collectives between the sides of the communicator `id`. An intra-communicator
/// has none, so no call of the program's can send or receive there.
const fn hidden_context(id: ContextId) -> Context {
    Context(id.to_u64() | 3 << 62)
}

/// That of the accesses of all windows.
pub(super) const CONTEXT: Context = hidden_context(ContextId::WORLD);

impl Core {
    #[inline(always)]
    fn on_windows<R>(&mut self, work: impl FnOnce(&mut Windows, &mut Engine) -> R) -> R {
        let windows = &mut self.one_sided.windows;
        let before = windows.counters();
        let result = work(windows, &mut self.engine);
        self.posted |= windows.counters() != before;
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
    #[inline(always)]
    fn on_windows<R>(
        &self,
        work: impl FnOnce(&mut Windows, &mut Engine) -> mpi_window::Result<R>,
    ) -> Result<R> {
        self.with(|core| (core.on_windows(work)).map_err(|error| core.window_error(error)))
    }

    /// Makes progress if there is a window. It is for calls that have nothing to wait for, which a
    /// target may repeat only to serve its origins.
    #[inline]
    pub fn serve(&self) {
        if self.windows.load(Relaxed) > 0 {
            self.poll();
        }
    }

    /// Makes progress now and then. It follows each call on a window that a program may spin on.
    #[inline(always)]
    pub fn tick(&self, window: &Window) {
        if window.tick() {
            self.poll();
        }
    }
}
