//! The fast path allocates nothing. The simulator itself allocates, so this is shown here.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

use qp_pool::{Config, Event, PeerId};

use crate::lab;
use crate::rig::Rig;

thread_local!(static ALLOCATIONS: Cell<u64> = const { Cell::new(0) });

struct Counting;

// SAFETY: it only passes calls on.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        // SAFETY: by the caller.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, start: *mut u8, layout: Layout) {
        // SAFETY: by the caller.
        unsafe { System.dealloc(start, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

#[test]
fn a_stream_of_messages_allocates_nothing() {
    let lab = lab();
    let mut rig = Rig::new(&lab, 2, &Config::default());
    rig.deliver(0, 1, b"connected");
    let [sender, receiver] = &mut rig.members[..] else {
        unreachable!()
    };
    let mut allocations_in_a_stream = || {
        let before = ALLOCATIONS.get();
        let (mut sent, mut received) = (0, 0);
        while received < 1000 {
            let len = if sent % 10 == 0 { 8192 } else { 8 };
            if sent < 1000
                && (sender
                    .pool
                    .try_send(PeerId(1), len, |buffer| buffer.fill(1)))
                .is_ok()
            {
                sent += 1;
            }
            let mut count =
                |event: Event<'_>| received += u32::from(matches!(event, Event::Message { .. }));
            sender.pool.poll(&mut count).unwrap();
            receiver.pool.poll(&mut count).unwrap();
        }
        ALLOCATIONS.get() - before
    };
    // The device's lists of requests grow to their size during the first.
    allocations_in_a_stream();
    assert_eq!(allocations_in_a_stream(), 0);
    rig.finish();
}
