//! The primitives under `ring` and `wake`. The loom test builds those two files
//! against a model of this one.

use std::cell::UnsafeCell;
pub(super) use std::sync::atomic::{AtomicU32, AtomicU64};
use std::sync::atomic::{Ordering, compiler_fence, fence};

use rustix::thread::{MembarrierCommand, membarrier};

/// Plain data that one process at a time may touch.
#[repr(transparent)]
pub(super) struct Plain<T>(UnsafeCell<T>);

impl<T: bytemuck::Pod> Plain<T> {
    /// # Safety
    /// Nobody else may write `cells` during the call.
    #[inline(always)]
    pub(super) unsafe fn read<R>(cells: &[Self], f: impl FnOnce(&[T]) -> R) -> R {
        // SAFETY: `Plain<T>` is laid out as `T`, and the caller rules out writers.
        f(unsafe { std::slice::from_raw_parts(cells.as_ptr().cast(), cells.len()) })
    }

    /// # Safety
    /// Nobody else may read or write `cells` during the call.
    #[inline(always)]
    pub(super) unsafe fn write(cells: &[Self], f: impl FnOnce(&mut [T])) {
        let start = UnsafeCell::raw_get(cells.as_ptr().cast());
        // SAFETY: the cells permit mutation, and the caller has them to itself.
        f(unsafe { std::slice::from_raw_parts_mut(start, cells.len()) });
    }
}

/// A pair of fences that together order a store before a later load on both sides.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Fences {
    /// The light one is free, and the heavy one interrupts the other cores.
    Asymmetric,
    /// Both are ordinary fences.
    Symmetric,
}

impl Fences {
    /// The best that this process is allowed.
    pub(super) fn register() -> Self {
        match membarrier(MembarrierCommand::RegisterGlobalExpedited) {
            Ok(()) => Self::Asymmetric,
            Err(_) => Self::Symmetric,
        }
    }

    #[inline(always)]
    pub(super) fn light(self) {
        match self {
            Self::Asymmetric => compiler_fence(Ordering::SeqCst),
            Self::Symmetric => fence(Ordering::SeqCst),
        }
    }

    /// Returns whether it worked: the kernel may be short of memory.
    pub(super) fn heavy(self) -> bool {
        fence(Ordering::SeqCst);
        self == Self::Symmetric || membarrier(MembarrierCommand::GlobalExpedited).is_ok()
    }
}
