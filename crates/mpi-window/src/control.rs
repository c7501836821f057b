//! The locks of one member's part, in memory that its neighbours may map.
//!
//! Whoever cannot map them asks the member, which takes the same locks for it. So origins exclude
//! each other whichever paths they take.

use std::ptr::NonNull;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64};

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
    _apart: [u64; 16],
    /// Held during each accumulate. A lock lets it run at the speed of vectors on any type.
    updating: AtomicBool,
}

/// A pointer to `Words`, which a bit for each waiting rank follows.
#[derive(Clone, Copy)]
pub(crate) struct Control(NonNull<Words>);

/// The right to accumulate, until it is dropped.
pub(crate) struct Updating<'a>(&'a AtomicBool);

impl Drop for Updating<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        self.0.store(false, Release);
    }
}

impl Control {
    pub(crate) fn len(members: u32) -> usize {
        size_of::<Words>() + size_of::<u64>() * members.div_ceil(u64::BITS) as usize
    }

    /// # Safety
    /// `bytes` has [`len`](Self::len) aligned bytes that began as zeros and outlive every use, and
    /// methods are given only that number of members and their ranks.
    pub(crate) unsafe fn new(bytes: NonNull<[u8]>) -> Self {
        Self(bytes.cast())
    }

    #[inline(always)]
    fn words(&self) -> &Words {
        // SAFETY: the promise made to `new`.
        unsafe { self.0.as_ref() }
    }

    fn waiters(&self, index: u32) -> &AtomicU64 {
        // SAFETY: the promise made to `new`.
        unsafe { self.0.add(1).cast().add(index as usize).as_ref() }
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
        let flag = &self.words().updating;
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
            true => std::hint::spin_loop(),
            false => std::thread::yield_now(),
        }
        !flag.load(Relaxed) && !flag.swap(true, Acquire)
    })
}
