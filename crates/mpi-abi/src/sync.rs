//! A lock and a shared pointer that cost next to nothing unless the program asked for threads.
//!
//! Below `MPI_THREAD_MULTIPLE`, the program promises that its MPI calls never overlap.

use std::cell::UnsafeCell;
use std::hint::cold_path;
use std::mem::ManuallyDrop;
use std::ops::Deref;
use std::ptr::NonNull;
use std::sync::atomic::Ordering::{AcqRel, Relaxed};
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Mutex, MutexGuard, PoisonError};

use mpi_facade::raw::{Held, Lock};

static CALLS_OVERLAP: AtomicBool = AtomicBool::new(true);

/// # Safety
/// No other thread may be in this library now, nor from now on two at once.
pub(crate) unsafe fn promise_one_call_at_a_time() {
    CALLS_OVERLAP.store(false, Relaxed);
}

#[inline(always)]
pub(crate) fn calls_overlap() -> bool {
    let overlap = CALLS_OVERLAP.load(Relaxed);
    if overlap {
        cold_path();
    }
    overlap
}

/// A value that one call at a time may change.
pub(crate) struct Guarded<T> {
    lock: Lock,
    in_use: UnsafeCell<bool>,
    value: UnsafeCell<T>,
}

// SAFETY: either `lock` or the program's promise keeps threads apart. MPI objects, and the
// addresses that the program gave them, belong to no one thread.
unsafe impl<T> Sync for Guarded<T> {}

impl<T> Guarded<T> {
    pub(crate) const fn new(value: T) -> Self {
        Self {
            lock: Lock::new(),
            in_use: UnsafeCell::new(false),
            value: UnsafeCell::new(value),
        }
    }

    /// # Safety
    /// Calls must not overlap, and nothing else may use the value while the result is used.
    #[inline(always)]
    #[expect(clippy::mut_from_ref, reason = "the caller promises exclusion")]
    pub(crate) unsafe fn unlocked(&self) -> &mut T {
        // SAFETY: the caller's promise.
        unsafe { &mut *self.value.get() }
    }

    /// Lends the value to `work`, which must neither wait nor call the program back.
    #[inline(always)]
    pub(crate) fn with<R>(&self, work: impl FnOnce(&mut T) -> R) -> R {
        let held = calls_overlap().then(|| hold(&self.lock));
        // SAFETY: no other thread is here, and `in_use` stops this one from coming in twice.
        unsafe {
            assert!(
                !self.in_use.get().replace(true),
                "an MPI object is in use twice"
            );
            let result = work(&mut *self.value.get());
            self.in_use.get().write(false);
            if let Some(held) = held {
                unlock(held);
            }
            result
        }
    }
}

pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

// Out of line, to keep the code of every call short when there are no threads.
#[cold]
#[inline(never)]
fn hold(lock: &Lock) -> Held<'_> {
    lock.hold().expect("an MPI object is in use twice")
}

#[cold]
#[inline(never)]
fn unlock(held: Held<'_>) {
    drop(held);
}

/// An `Arc` whose count is atomic only where it has to be.
pub(crate) struct Shared<T>(NonNull<(AtomicUsize, T)>);

impl<T> Shared<T> {
    pub(crate) fn new(value: T) -> Self {
        Self(Box::leak(Box::new((AtomicUsize::new(1), value))).into())
    }

    #[inline(always)]
    fn inner(&self) -> &(AtomicUsize, T) {
        // SAFETY: the allocation lives until the last copy is dropped.
        unsafe { self.0.as_ref() }
    }

    /// A copy that costs nothing.
    ///
    /// # Safety
    /// A counted copy must outlive it.
    #[inline(always)]
    pub(crate) unsafe fn uncounted(&self) -> ManuallyDrop<Self> {
        ManuallyDrop::new(Self(self.0))
    }

    /// Returns the new count.
    #[inline(always)]
    fn count(&self, change: isize) -> usize {
        self.count_with(change, calls_overlap())
    }

    /// # Safety
    /// Calls must not overlap.
    #[inline(always)]
    pub(crate) unsafe fn clone_alone(&self) -> Self {
        self.count_with(1, false);
        Self(self.0)
    }

    /// Stops counting this copy.
    ///
    /// # Safety
    /// Calls must not overlap, and the copy must not be the last, nor be dropped.
    #[inline(always)]
    pub(crate) unsafe fn uncount_alone(&self) {
        self.count_with(-1, false);
    }

    #[inline(always)]
    pub(crate) fn is_last(&self) -> bool {
        self.inner().0.load(Relaxed) == 1
    }

    #[inline(always)]
    fn count_with(&self, change: isize, atomically: bool) -> usize {
        let count = &self.inner().0;
        if atomically {
            return count
                .fetch_add(change as usize, AcqRel)
                .wrapping_add_signed(change);
        }
        let new = count.load(Relaxed).wrapping_add_signed(change);
        count.store(new, Relaxed);
        new
    }

    #[cold]
    #[inline(never)]
    unsafe fn free(inner: NonNull<(AtomicUsize, T)>) {
        // SAFETY: `new` made the box, and the caller held its last copy.
        drop(unsafe { Box::from_raw(inner.as_ptr()) });
    }
}

impl<T> Deref for Shared<T> {
    type Target = T;

    #[inline(always)]
    fn deref(&self) -> &T {
        &self.inner().1
    }
}

impl<T> Clone for Shared<T> {
    #[inline(always)]
    fn clone(&self) -> Self {
        self.count(1);
        Self(self.0)
    }
}

impl<T> Drop for Shared<T> {
    #[inline(always)]
    fn drop(&mut self) {
        if self.count(-1) == 0 {
            // SAFETY: that was the last copy.
            unsafe { Self::free(self.0) }
        }
    }
}

/// A [`Shared`] for the length of one call. It is counted only if another thread could drop the rest.
pub(crate) struct Lent<T>(ManuallyDrop<Shared<T>>);

impl<T> Lent<T> {
    /// # Safety
    /// This thread must not drop `shared` before the loan.
    #[inline(always)]
    pub(crate) unsafe fn new(shared: &Shared<T>) -> Self {
        Self(ManuallyDrop::new(if calls_overlap() {
            shared.clone()
        } else {
            Shared(shared.0)
        }))
    }
}

impl<T> Deref for Lent<T> {
    type Target = Shared<T>;

    #[inline(always)]
    fn deref(&self) -> &Shared<T> {
        &self.0
    }
}

impl<T> Drop for Lent<T> {
    #[inline(always)]
    fn drop(&mut self) {
        if calls_overlap() {
            // SAFETY: `new` counted this copy, and nothing uses it after this.
            unsafe { ManuallyDrop::drop(&mut self.0) }
        }
    }
}
