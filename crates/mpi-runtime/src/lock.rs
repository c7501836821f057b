//! A lock that costs no atomic instruction while a single thread uses it.
//!
//! Programs that ask for threads mostly call MPI from one at a time, for long stretches. A thread
//! that takes the mutex many times in a row becomes the lock's favourite, and from then on only
//! marks its seat with plain stores. The next other thread ends that: it takes the mutex, and pays
//! with a `membarrier` for the fence that the favourite left out.

use std::cell::UnsafeCell;
use std::marker::PhantomData;
use std::mem::MaybeUninit;
use std::ptr;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicUsize, compiler_fence};
use std::sync::{Arc, LazyLock, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use mpi_transports::Backoff;
use rustix::io::Errno;
use rustix::thread::{MembarrierCommand, membarrier};

use super::Runtime;

/// Turns in a row that make a favourite. So many take some tens of microseconds, which bounds the
/// share of time that barriers can cost.
const STREAK: u32 = 2048;

/// Whether the kernel allows the barrier. Without it, a lock is only its mutex.
static MAY_FAVOUR: LazyLock<bool> =
    LazyLock::new(|| membarrier(MembarrierCommand::RegisterPrivateExpedited).is_ok());

/// Tells this thread from the others, and is never 0. A thread-local variable would cost a call in
/// a shared library.
#[inline(always)]
fn this_thread() -> usize {
    let thread;
    #[cfg(target_arch = "x86_64")]
    // SAFETY: the ABI has every thread's control block start with its own address.
    unsafe {
        std::arch::asm!("mov {}, fs:0", out(reg) thread, options(nostack, readonly, preserves_flags));
    }
    #[cfg(not(target_arch = "x86_64"))]
    {
        unsafe extern "C" {
            safe fn pthread_self() -> usize;
        }
        thread = pthread_self();
    }
    thread
}

/// Keeps threads apart. It is not poisoned by a panic.
pub struct Lock {
    /// Null, or one of the seats. It changes only under the mutex.
    favourite: AtomicPtr<Seat>,
    /// The thread that holds the lock, or 0.
    holder: AtomicUsize,
    mutex: Mutex<Record>,
    /// The mutex's guard, while a [`Held`] stands for it. That borrows the lock, hence `'static`.
    guard: UnsafeCell<MaybeUninit<MutexGuard<'static, Record>>>,
}

// SAFETY: only the thread that holds the mutex touches `guard`.
unsafe impl Sync for Lock {}
// SAFETY: a lock that can be moved is not borrowed, so `guard` is empty or will never be read.
unsafe impl Send for Lock {}

/// Each favourite has its own, since one that is deposed may mark it once more before it learns so.
struct Seat {
    thread: usize,
    is_taken: AtomicBool,
}

struct Record {
    last_thread: usize,
    streak: u32,
    seats: Vec<Arc<Seat>>,
}

/// Holds a [`Lock`] until it is dropped. Two words, so that it moves in registers.
#[must_use]
pub struct Held<'a> {
    lock: &'a Lock,
    /// `None` if it holds the mutex.
    seat: Option<&'a Seat>,
    not_send: PhantomData<MutexGuard<'a, ()>>,
}

impl Drop for Held<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        self.lock.holder.store(0, Relaxed);
        match self.seat {
            Some(seat) => seat.is_taken.store(false, Release),
            // SAFETY: this thread took the mutex, and has borrowed the lock since.
            None => unsafe { self.lock.release_mutex() },
        }
    }
}

impl Default for Lock {
    /// As [`new`](Self::new), and readies the kernel now, which is slow once there are threads.
    fn default() -> Self {
        LazyLock::force(&MAY_FAVOUR);
        Self::new()
    }
}

impl Lock {
    /// A lock that nobody holds.
    pub const fn new() -> Self {
        Self {
            favourite: AtomicPtr::new(ptr::null_mut()),
            holder: AtomicUsize::new(0),
            mutex: Mutex::new(Record {
                last_thread: 0,
                streak: 0,
                seats: Vec::new(),
            }),
            guard: UnsafeCell::new(MaybeUninit::uninit()),
        }
    }

    #[inline(always)]
    fn favourite(&self) -> Option<&Seat> {
        // SAFETY: a seat lives as long as its lock.
        unsafe { self.favourite.load(Acquire).as_ref() }
    }

    /// Waits for the lock. Returns `None` if this thread holds it already.
    #[inline(always)]
    pub fn hold(&self) -> Option<Held<'_>> {
        let me = this_thread();
        if self.holder.load(Relaxed) == me {
            return None;
        }
        let seat = self.take_seat(me);
        if seat.is_none() {
            self.take_mutex(me);
        }
        self.holder.store(me, Relaxed);
        Some(Held {
            lock: self,
            seat,
            not_send: PhantomData,
        })
    }

    #[inline(always)]
    fn take_seat(&self, me: usize) -> Option<&Seat> {
        let seat = self.favourite().filter(|seat| seat.thread == me)?;
        seat.is_taken.store(true, Relaxed);
        // With the barrier in `depose`: either that sees the mark, or this sees the change.
        compiler_fence(SeqCst);
        if ptr::eq(self.favourite.load(Acquire), seat) {
            return Some(seat);
        }
        seat.is_taken.store(false, Release);
        None
    }

    #[inline(never)]
    fn take_mutex(&self, me: usize) {
        let mut record = self.mutex.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(seat) = self.favourite() {
            self.depose(seat);
        }
        if record.last_thread != me {
            (record.last_thread, record.streak) = (me, 0);
        }
        record.streak = record.streak.wrapping_add(1);
        if record.streak == STREAK && *MAY_FAVOUR {
            self.favourite.store(record.seat(me).cast_mut(), Release);
        }
        // SAFETY: this thread holds the mutex, and `Held` stands in for the guard's lifetime.
        unsafe { self.guard.get().cast::<MutexGuard<Record>>().write(record) }
    }

    /// # Safety
    /// It must follow `take_mutex` on this thread, with the lock unmoved.
    #[inline(never)]
    unsafe fn release_mutex(&self) {
        // SAFETY: the caller's promise. The guard is moved out before another thread can write one.
        drop(unsafe { self.guard.get().read().assume_init() });
    }

    #[cold]
    fn depose(&self, favourite: &Seat) {
        self.favourite.store(ptr::null_mut(), SeqCst);
        while let Err(error) = membarrier(MembarrierCommand::PrivateExpedited) {
            if error != Errno::NOMEM {
                // Unwinding would let other threads in beside the favourite.
                Runtime::abort(1, &format!("membarrier is no longer allowed: {error}"));
            }
        }
        let mut backoff = Backoff::new(true);
        while favourite.is_taken.load(Acquire) {
            if !backoff.snooze() {
                std::thread::sleep(Duration::from_micros(100));
            }
        }
    }
}

impl Record {
    fn seat(&mut self, thread: usize) -> *const Seat {
        let known = self.seats.iter().position(|seat| seat.thread == thread);
        let index = known.unwrap_or_else(|| {
            let is_taken = AtomicBool::new(false);
            self.seats.push(Arc::new(Seat { thread, is_taken }));
            self.seats.len() - 1
        });
        Arc::as_ptr(&self.seats[index])
    }
}
