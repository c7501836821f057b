//! The source of the locks in shared memory, built against a model of the system. With a weaker
//! ordering, loom finds two holders at once, or a waiter that nobody wakes.

#[path = "../src/control.rs"]
#[expect(unreachable_pub, reason = "the crate exports it")]
mod control;

mod sys {
    pub(crate) use loom::hint::spin_loop;
    pub(crate) use loom::sync::atomic::AtomicU64;
    use loom::sync::atomic::Ordering;
    pub(crate) use loom::thread::yield_now;

    #[derive(Default)]
    pub(crate) struct AtomicBool(loom::sync::atomic::AtomicBool);

    impl AtomicBool {
        pub(crate) fn load(&self, order: Ordering) -> bool {
            self.0.load(order)
        }

        pub(crate) fn swap(&self, value: bool, order: Ordering) -> bool {
            self.0.swap(value, order)
        }

        /// Loom does not order a plain store after another thread's swap, and so could lose it.
        pub(crate) fn store(&self, value: bool, order: Ordering) {
            self.swap(value, order);
        }
    }
}

use std::ptr::NonNull;
use std::rc::Rc;
use std::sync::atomic::Ordering::SeqCst;

use control::{Control, Lock};
use loom::cell::Cell;
use loom::sync::Notify;
use sys::{AtomicBool, AtomicU64};

const MEMBERS: u32 = 3;

/// What [`Control`] expects to find in memory. Loom's atomics cannot begin as zero bytes.
#[derive(Default)]
#[repr(C)]
struct Words {
    requested: AtomicU64,
    released: AtomicU64,
    has_waiters: AtomicBool,
    waiters: AtomicU64,
}

#[derive(Default)]
struct Part {
    words: Words,
    updating: AtomicBool,
    doorbells: [Notify; MEMBERS as usize],
    counter: Cell<u32>,
}

fn bytes_of<T>(value: &T) -> NonNull<[u8]> {
    NonNull::slice_from_raw_parts(NonNull::from(value).cast(), size_of::<T>())
}

impl Part {
    fn control(&self) -> Control {
        assert_eq!(size_of::<Words>(), Control::len(MEMBERS));
        // SAFETY: the words are laid out as it expects, and each use borrows the part.
        unsafe { Control::new(bytes_of(&self.words), bytes_of(&self.updating)) }
    }

    /// Reads the counter under a shared lock, or adds to it under an exclusive one.
    fn epoch(&self, rank: u32, lock: Lock) {
        let control = self.control();
        let ticket = control.enqueue(lock);
        while !control.poll(ticket, rank) {
            self.doorbells[rank as usize].wait();
        }
        let count = self.counter.get();
        if lock == Lock::Exclusive {
            self.counter.set(count + 1);
        }
        let wake = |rank: u32| self.doorbells[rank as usize].notify();
        control.release(ticket, MEMBERS, wake);
    }
}

/// Runs `work` on a thread for each of so many `ranks`, which must bring the counter to `total`.
fn check(ranks: u32, total: u32, work: fn(&Part, u32)) {
    let mut model = loom::model::Builder::new();
    model.preemption_bound = Some(if ranks > 2 { 2 } else { 4 });
    model.check(move || {
        let part = Rc::new(Part::default());
        // Loom lets even a `SeqCst` load see an outdated value, unless a `SeqCst` store wrote that.
        part.words.released.store(0, SeqCst);
        part.words.has_waiters.store(false, SeqCst);
        let spawn = |rank| {
            let part = Rc::clone(&part);
            loom::thread::spawn(move || work(&part, rank))
        };
        let others: Vec<_> = (1..ranks).map(spawn).collect();
        work(&part, 0);
        others.into_iter().for_each(|other| other.join().unwrap());
        assert_eq!(part.counter.get(), total);
    });
}

#[test]
fn exclusive_locks_take_turns_and_wake_each_other() {
    check(2, 2, |part, rank| part.epoch(rank, Lock::Exclusive));
}

#[test]
fn an_exclusive_lock_keeps_apart_from_shared_ones() {
    check(3, 1, |part, rank| {
        part.epoch(rank, [Lock::Shared, Lock::Exclusive][rank as usize % 2]);
    });
}

#[test]
fn accumulates_take_turns() {
    check(2, 2, |part, _| {
        let control = part.control();
        let _updating = control.update().expect("its holder is alive");
        part.counter.set(part.counter.get() + 1);
    });
}
