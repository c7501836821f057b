//! The calls that synchronise.

use std::ptr::NonNull;
use std::task::Poll;

use mpi_window::{Wait, Windows};

use super::{Error, Lock, Window};
use crate::{Buffers, Collective, Runtime, Stall};
use crate::{ErrorKind, Group, Rank, Result};

impl Runtime {
    fn pass_barrier(&self, window: &Window) -> Result<()> {
        let nothing = Buffers::in_place(NonNull::dangling().as_ptr());
        // SAFETY: a barrier has no buffers.
        unsafe { self.run(&window.comm, &Collective::Barrier, nothing) }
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
        self.block_on(0, |core, stage| {
            match core.on_windows(|windows, engine| windows.poll(engine, window, &mut wait)) {
                Poll::Ready(result) => Some(result.map_err(|error| core.window_error(error))),
                Poll::Pending if stage.is_stalled() => {
                    let (what, peers) = core.one_sided.windows.explain(window, &wait);
                    core.stalls.push(Stall::Window(what, peers));
                    None
                }
                Poll::Pending => None,
            }
        })
    }

    /// Waits until no member uses the window any more, after which it may be freed. Collective.
    /// Fails, and changes nothing, if an epoch is open.
    pub fn settle(&self, window: &Window) -> Result<()> {
        self.synchronise(window, |windows| windows.settle(window))?;
        self.pass_barrier(window)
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
