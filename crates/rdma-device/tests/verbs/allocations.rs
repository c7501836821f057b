//! The fast path stays off the heap.

use allocation_counter::measure;
use rdma_device::*;

use crate::VerbsLab;
use crate::common::*;

#[test]
fn only_the_first_message_allocates() {
    let [mut a, mut b] = VerbsLab.pair();
    let mut message = || {
        b.receive(1, 0..8);
        a.post_with(2, SEND, 0..8, SIGNALED | SendFlags::INLINE);
        assert_eq!(VerbsLab.outcome(&mut a.cq), (2, Ok(Done::Sent)));
        assert_eq!(VerbsLab.completion(&mut b.cq).id, 1);
    };
    message();
    assert_eq!(measure(|| (0..100).for_each(|_| message())).count_total, 0);
    let stats = a.device.counters().read();
    assert_eq!(
        (stats.work_requests, stats.inlined, stats.registrations),
        (101, 101, 1)
    );
}
