//! Puts, gets and accumulates that are more than a load or a store.

use std::task::Poll;

use eager_rndv::Peer;
use mpi_window::Windows;

use super::{Access, Foreign, Plain, Window};
use crate::request::Kind;
use crate::{Engine, Request, Runtime, Stall};
use crate::{ErrorKind, Rank, Result};

impl Runtime {
    /// Sets the function that carries out [`Op::Foreign`](mpi_window::Op::Foreign) on this rank.
    pub fn define_foreign(&self, function: Foreign) {
        self.with(|core| core.one_sided.windows.define_foreign(function));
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
        self.block_on(0, |core, stage| {
            // SAFETY: the caller's promise.
            match core.on_windows(|windows, engine| unsafe {
                windows.access(engine, window, &mut access)
            }) {
                Poll::Ready(result) => Some(result.map_err(|error| core.window_error(error))),
                Poll::Pending => {
                    if stage.is_stalled()
                        && let Some(peer) = window.group().process(access.rank())
                    {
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
        Some(self.issue(0, Kind::Access(request)))
    }
}
