//! The locks that guard one member's part, in memory that its neighbours may map.
//!
//! Whoever cannot map them asks the member, which takes the same locks for it. So origins exclude
//! each other whichever paths they take.

use std::ptr::NonNull;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};

use crate::sys::{AtomicBool, AtomicU64, spin_loop, yield_now};

/// How a part of a window is locked.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lock {
    /// Beside other shared locks.
    Shared,
    /// Alone.
    Exclusive,
}

impl Lock {
    /// Exclusive locks are counted in the low half of a word, which no carry can disturb.
    fn step(self) -> u64 {
        match self {
            Self::Shared => 1 << 32,
            Self::Exclusive => 1,
        }
    }
}

/// A place in the queue for a lock. Locks are granted in order, so nobody starves.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Ticket {
    lock: Lock,
    earlier: u64,
}

#[repr(C)]
struct Words {
    requested: AtomicU64,
    released: AtomicU64,
    has_waiters: AtomicBool,
}

#[derive(Clone, Copy)]
pub(crate) struct Control {
    /// The lock of this part's epochs. A bit for each waiting rank follows the words.
    words: NonNull<Words>,
    /// Held during each accumulate, which can thus run at the speed of vectors on any type. Windows
    /// may overlap, so all those of one process have the same.
    updating: NonNull<AtomicBool>,
}

/// The right to accumulate, until it is dropped.
pub(crate) struct Updating<'a>(&'a AtomicBool);

impl Drop for Updating<'_> {
    #[inline]
    fn drop(&mut self) {
        self.0.store(false, Release);
    }
}

impl Control {
    pub(crate) fn len(members: u32) -> usize {
        size_of::<Words>() + size_of::<AtomicU64>() * members.div_ceil(u64::BITS) as usize
    }

    /// # Safety
    /// `words` has [`len`](Self::len) aligned bytes and `updating` one, which began as zeros and
    /// outlive every use. Methods are given only that number of members, and their ranks.
    pub(crate) unsafe fn new(words: NonNull<[u8]>, updating: NonNull<[u8]>) -> Self {
        let (words, updating) = (words.cast(), updating.cast());
        Self { words, updating }
    }

    fn words(&self) -> &Words {
        // SAFETY: `new` was promised that they are valid for as long as this is used.
        unsafe { self.words.as_ref() }
    }

    fn waiters(&self, index: u32) -> &AtomicU64 {
        // SAFETY: `new` was promised a bit for each rank after the words.
        unsafe { self.words.add(1).cast().add(index as usize).as_ref() }
    }

    pub(crate) fn enqueue(&self, lock: Lock) -> Ticket {
        let earlier = self.words().requested.fetch_add(lock.step(), Relaxed);
        Ticket { lock, earlier }
    }

    fn is_granted(&self, Ticket { lock, earlier }: Ticket) -> bool {
        let released = self.words().released.load(SeqCst);
        match lock {
            Lock::Shared => released as u32 == earlier as u32,
            Lock::Exclusive => released == earlier,
        }
    }

    /// Whether the ticket's turn has come. If not, the next release names `rank`.
    pub(crate) fn poll(&self, ticket: Ticket, rank: u32) -> bool {
        self.is_granted(ticket) || {
            let bit = 1 << (rank % u64::BITS);
            self.waiters(rank / u64::BITS).fetch_or(bit, SeqCst);
            self.words().has_waiters.store(true, SeqCst);
            self.is_granted(ticket)
        }
    }

    /// Gives up a lock that was granted, and names the ranks that must look at theirs.
    pub(crate) fn release(&self, ticket: Ticket, members: u32, mut wake: impl FnMut(u32)) {
        let words = self.words();
        words.released.fetch_add(ticket.lock.step(), SeqCst);
        if !words.has_waiters.load(SeqCst) {
            return;
        }
        words.has_waiters.store(false, SeqCst);
        for index in 0..members.div_ceil(u64::BITS) {
            let mut bits = self.waiters(index).swap(0, SeqCst);
            while bits != 0 {
                wake(index * u64::BITS + bits.trailing_zeros());
                bits &= bits - 1;
            }
        }
    }

    /// The right to accumulate, unless its holder takes so long that it may be dead.
    #[inline(always)]
    pub(crate) fn update(&self) -> Option<Updating<'_>> {
        // SAFETY: `new` was promised that it is valid for as long as this is used.
        let flag = unsafe { self.updating.as_ref() };
        (!flag.swap(true, Acquire) || contend(flag)).then(|| Updating(flag))
    }
}

#[cold]
#[inline(never)]
fn contend(flag: &AtomicBool) -> bool {
    const SPINS: u32 = 64;
    const YIELDS: u32 = 1024;
    (0..SPINS + YIELDS).any(|round| {
        // A holder waits for nothing, so one that is slow has lost its core.
        match round < SPINS {
            true => spin_loop(),
            false => yield_now(),
        }
        !flag.load(Relaxed) && !flag.swap(true, Acquire)
    })
}
