//! Whole calls, for a caller that can block: each is a sequence of the steps that [`Windows`] offers.

use std::ptr::NonNull;
use std::sync::atomic::Ordering::SeqCst;
use std::task::Poll;

use collectives::{Blocking, Buffers, Collective};
use eager_rndv::Peer;
use mpi_group::Group;

use crate::{Access, Backing, Error, Network, Plain, Result, Wait, Window, Windows, create};

/// The memory that a process brings to [`Driver::create`].
#[derive(Clone, Copy, Debug)]
pub enum Memory {
    /// Any backing that does not need the others' sizes.
    Own(Backing<'static>),
    /// A part of memory that all members map. Each part lies at a multiple of the largest `align`.
    Shared {
        /// Its size in bytes.
        len: usize,
        /// A power of two.
        align: usize,
    },
    /// The same without gaps, so that only the first part is aligned.
    Contiguous {
        /// Its size in bytes.
        len: usize,
        /// A power of two.
        align: usize,
    },
}

/// A call on a window that [`Driver::block_on`] must see to its end.
pub trait Task {
    /// Takes it as far as it goes.
    fn poll(&mut self, windows: &mut Windows, network: &mut dyn Network) -> Poll<Result>;

    /// What it is pending for, in words that follow "waits", and the peers that it needs.
    fn explain(&self, windows: &mut Windows) -> (String, Vec<Peer>);
}

struct Waiting<'a>(&'a Window, Wait);

impl Task for Waiting<'_> {
    #[inline]
    fn poll(&mut self, windows: &mut Windows, network: &mut dyn Network) -> Poll<Result> {
        windows.poll(network, self.0, &mut self.1)
    }

    fn explain(&self, windows: &mut Windows) -> (String, Vec<Peer>) {
        windows.explain(self.0, &self.1)
    }
}

struct Issuing<'a>(&'a Window, Access<'a>);

impl Task for Issuing<'_> {
    fn poll(&mut self, windows: &mut Windows, network: &mut dyn Network) -> Poll<Result> {
        // SAFETY: only `Driver::access` makes this task, and its caller vouches for the buffers.
        unsafe { windows.access(network, self.0, &mut self.1) }
    }

    fn explain(&self, _: &mut Windows) -> (String, Vec<Peer>) {
        let peer = self.0.view.peer(self.1.rank());
        let what = format!("for rank {peer} to carry out earlier accesses to a window");
        (what, vec![peer])
    }
}

/// The owner of a process's [`Windows`] and their engine. It says how to reach them and how to wait,
/// and gets MPI's one-sided calls in return.
///
/// `members` is always the window's group. A collective call that fails on one member before it has
/// waited for the others makes them fail too, so that all stay in step.
pub trait Driver {
    /// Why a call failed, which may also be for a collective.
    type Error;

    /// Converts an error.
    fn error(&self, error: Error) -> Self::Error;

    /// Lends the windows and their engine to `work`, which never waits.
    fn with<R>(&self, work: impl FnOnce(&mut Windows, &mut dyn Network) -> R) -> R;

    /// Makes progress until `task` is ready.
    fn block_on(&self, task: impl Task) -> Result;

    /// Makes progress once, and then calls [`Windows::send_waiting`] if there was none.
    fn progress(&self);

    /// Makes a window among `group`, in which displacements in this process's part count in `unit`
    /// bytes. Collective.
    ///
    /// # Safety
    /// Memory that is given must stay valid for as long as [`Windows::offer`] says. The other
    /// `members` may match these collectives with nothing but this call.
    unsafe fn create(
        &self,
        members: &mut impl Blocking<Error = Self::Error>,
        group: &Group,
        memory: Memory,
        unit: usize,
    ) -> Result<Window, Self::Error> {
        // SAFETY: the caller vouches for the memory and the members.
        unsafe { create::create(self, members, group, memory, unit) }
    }

    /// Makes a call that never waits, such as [`Windows::post`].
    fn call<R>(
        &self,
        work: impl FnOnce(&mut Windows, &mut dyn Network) -> Result<R>,
    ) -> Result<R, Self::Error> {
        self.with(work).map_err(|error| self.error(error))
    }

    /// Begins a call that synchronises, such as [`Windows::lock`], and waits for its end.
    #[inline]
    fn synchronise(
        &self,
        window: &Window,
        begin: impl FnOnce(&mut Windows) -> Result<Wait>,
    ) -> Result<(), Self::Error> {
        finish(self, window, begin).map_err(|error| self.error(error))
    }

    /// Completes every member's accesses since the last fence and, if it `opens` an epoch, allows
    /// more. Collective.
    fn fence(
        &self,
        members: &mut impl Blocking<Error = Self::Error>,
        window: &Window,
        opens: bool,
    ) -> Result<(), Self::Error> {
        let flushed = finish(self, window, |windows| windows.fence(window, opens));
        match flushed {
            // An access that its target refused concerns only its origin.
            Ok(()) | Err(Error::Refused(_)) => barrier(members)?,
            Err(_) => members.refuse(),
        }
        flushed.map_err(|error| self.error(error))
    }

    /// Waits until no member uses the window any more, after which it may be
    /// [closed](Windows::close). Collective. It fails everywhere if a member has an epoch open.
    fn settle(
        &self,
        members: &mut impl Blocking<Error = Self::Error>,
        window: &Window,
    ) -> Result<(), Self::Error> {
        (self.synchronise(window, |windows| windows.settle(window)))
            .inspect_err(|_| members.refuse())?;
        barrier(members)
    }

    /// Completes the accesses to `rank` and unlocks it; for `None`, undoes [`Windows::lock_all`].
    fn unlock(&self, window: &Window, rank: Option<u32>) -> Result<(), Self::Error> {
        self.synchronise(window, |windows| windows.unlock(window, rank))?;
        self.tick(window);
        Ok(())
    }

    /// Completes the accesses to `rank`, or to all ranks.
    #[inline(always)]
    fn flush(&self, window: &Window, rank: Option<u32>) -> Result<(), Self::Error> {
        if !window.flush_directly(rank) {
            flush_links(self, window, rank, Windows::flush)?;
        }
        self.tick(window);
        Ok(())
    }

    /// Waits until the buffers of the accesses to `rank`, or to all ranks, are free.
    #[inline]
    fn flush_local(&self, window: &Window, rank: Option<u32>) -> Result<(), Self::Error> {
        if !window.can_flush_directly(rank) {
            flush_links(self, window, rank, Windows::flush_local)?;
        }
        self.tick(window);
        Ok(())
    }

    /// Orders this thread's own loads and stores of the window with those of accesses.
    #[inline]
    fn sync(&self, window: &Window) {
        self.tick(window);
        std::sync::atomic::fence(SeqCst);
    }

    /// Ends the epoch that [`Windows::post`] opened, if its origins have completed after one turn
    /// of progress. Returns whether it did.
    fn test(&self, window: &Window) -> Result<bool, Self::Error> {
        self.progress();
        self.call(|windows, network| {
            let mut wait = windows.wait(window)?;
            Ok(windows.poll(network, window, &mut wait)?.is_ready())
        })
    }

    /// Issues an access, which completes with the next flush or the end of its epoch.
    ///
    /// # Safety
    /// Its buffers must stay valid, and unused but for reading its data, until it is complete here.
    /// Accesses that conflict at the target must be atomic or synchronised.
    unsafe fn access(&self, window: &Window, access: Access<'_>) -> Result<(), Self::Error> {
        (self.block_on(Issuing(window, access))).map_err(|error| self.error(error))
    }

    /// Issues a contiguous access that the window could not [perform](Window::perform).
    ///
    /// # Safety
    /// Its buffers and its conflicts must be as [`access`](Self::access) asks.
    #[inline]
    unsafe fn issue_plain(&self, window: &Window, plain: Plain) -> Result<(), Self::Error> {
        // SAFETY: both ways ask for just what the caller promises.
        unsafe {
            if self.with(|windows, network| windows.try_batch(network, window, plain)) {
                return Ok(());
            }
            self.access(window, plain.try_into().map_err(|error| self.error(error))?)
        }
    }

    /// Makes progress now and then. It follows each call on a window that a program may spin on.
    #[inline(always)]
    fn tick(&self, window: &Window) {
        if window.tick() {
            self.progress();
        }
    }
}

#[inline]
fn finish(
    driver: &(impl Driver + ?Sized),
    window: &Window,
    begin: impl FnOnce(&mut Windows) -> Result<Wait>,
) -> Result {
    let pending = driver.with(|windows, network| {
        let mut task = Waiting(window, begin(windows)?);
        Ok::<_, Error>(task.poll(windows, network)?.is_pending().then_some(task))
    })?;
    pending.map_or(Ok(()), |task| driver.block_on(task))
}

/// Out of line, so that a flush of mapped parts stays short.
#[inline(never)]
fn flush_links<D: Driver + ?Sized>(
    driver: &D,
    window: &Window,
    rank: Option<u32>,
    flush: impl FnOnce(&mut Windows, &Window, Option<u32>) -> Result<Wait>,
) -> Result<(), D::Error> {
    driver.synchronise(window, |windows| flush(windows, window, rank))
}

fn barrier<B: Blocking>(members: &mut B) -> Result<(), B::Error> {
    let nothing = Buffers::in_place(NonNull::dangling().as_ptr());
    // SAFETY: a barrier has no buffers.
    unsafe { members.run_unchecked(&Collective::Barrier, nothing) }
}
