//! Ordering a store before a later load, at the sleeper's expense where the kernel allows.

use std::sync::atomic::{Ordering, compiler_fence};

use rustix::thread::{MembarrierCommand, membarrier};

use super::sync::fence;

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

    #[inline]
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
