//! The handshake that lets a process sleep without missing a frame.
//!
//! The sleeper stores its flag and then loads the rings; a peer stores to a ring
//! and then loads the flag. With a fence between on both sides, at least one of
//! them sees the other's store.

use std::sync::atomic::Ordering::Relaxed;

use super::fences::Fences;
use super::sync::AtomicU32;

/// What a peer has done.
#[derive(Clone, Copy)]
pub(super) enum News {
    Frame = 1,
    Room = 2,
}

/// The news that its owner wants to be woken for. Zero while it is awake.
#[derive(Default)]
#[repr(transparent)]
pub(super) struct SleepFlag(AtomicU32);

impl SleepFlag {
    /// If this returns `true` and the rings then show no news, the owner may sleep.
    pub(super) fn raise(&self, wants_room: bool, fences: Fences) -> bool {
        let room = if wants_room { News::Room as u32 } else { 0 };
        self.0.store(News::Frame as u32 | room, Relaxed);
        fences.heavy()
    }

    pub(super) fn lower(&self) {
        self.0.store(0, Relaxed);
    }

    /// Whether the caller, having published `news`, must wake the owner. Only
    /// one caller is told to for each sleep.
    #[inline]
    pub(super) fn must_wake(&self, news: News, fences: Fences) -> bool {
        fences.light();
        self.0.load(Relaxed) & news as u32 != 0 && self.0.swap(0, Relaxed) != 0
    }
}
