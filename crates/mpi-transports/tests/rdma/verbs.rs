//! The RDMA transport under a real engine, on a real device that talks to itself.

mod job;
mod suite;

use std::os::fd::BorrowedFd;
use std::time::Duration;

use rdma_device::verbs::VerbsDevice;

struct Host;

impl job::Network for Host {
    type Device = VerbsDevice;

    fn device(&self) -> VerbsDevice {
        VerbsDevice::open(&Default::default()).unwrap()
    }

    fn pause(&self, descriptors: &[BorrowedFd<'_>], time: Duration) {
        job::readable(descriptors, time);
    }
}

#[test]
fn conforms() {
    suite::conforms(&Host);
}

#[test]
fn long_messages_go_as_tuned() {
    suite::long_messages_go_as_tuned(&Host);
}

#[test]
fn buffers_are_cached_until_their_pages_change() {
    suite::buffers_are_cached_until_their_pages_change(&Host);
}

#[test]
fn six_ranks_share_two_queue_pairs_each() {
    suite::six_ranks_share_two_queue_pairs_each(&Host);
}

#[test]
fn a_small_send_is_one_inline_request_and_no_allocation() {
    suite::a_small_send_is_one_inline_request(&Host, |send| {
        assert_eq!(allocation_counter::measure(send).count_total, 0);
    });
}

#[test]
fn a_revoked_key_is_one_clear_error() {
    suite::a_revoked_key_is_one_clear_error(&Host);
}
