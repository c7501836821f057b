//! The fast path stays off the heap.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

use rdma_device::*;

use crate::VerbsLab;
use crate::common::*;

thread_local!(static ALLOCATIONS: Cell<usize> = const { Cell::new(0) });

struct Counting;

#[global_allocator]
static ALLOCATOR: Counting = Counting;

// SAFETY: the system's allocator does the work.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        // SAFETY: by the caller.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        // SAFETY: by the caller.
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[test]
fn only_the_first_message_allocates() {
    let [mut a, mut b] = VerbsLab.pair();
    let mut message = || {
        b.receive(1, 0..8);
        a.post_with(2, SEND, 0..8, SIGNALED | SendFlags::INLINE);
        assert_eq!(VerbsLab.outcome(&mut a.cq), (2, Ok(Done::Sent)));
        assert_eq!(VerbsLab.completion(&mut b.cq).id, 1);
        ALLOCATIONS.get()
    };
    let after_first = message();
    (0..100).for_each(|_| assert_eq!(message(), after_first));
    let stats = a.device.counters().read();
    assert_eq!(
        (stats.work_requests, stats.inlined, stats.registrations),
        (101, 101, 1)
    );
}
