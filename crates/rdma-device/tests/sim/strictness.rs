//! The mistakes that the simulator catches and hardware may not.

use std::ptr;

use rdma_device::sim::{Rule, SimDevice};
use rdma_device::*;
use rustix::mm::{self, Advice, MapFlags, ProtFlags};

use crate::SimLab;
use crate::common::*;

const UNSIGNALED: SendFlags = SendFlags::empty();

#[test]
fn send_slots_return_only_when_a_later_completion_is_polled() {
    let lab = SimLab::new(1);
    let [mut a, b] = lab.pair();
    (0..63).for_each(|id| a.post_with(id, b.write_at(0), 0..8, UNSIGNALED));
    a.post(63, b.write_at(0), 0..8);
    lab.settle();
    assert_eq!(a.try_post(64, SEND, &[], SIGNALED), Err(Error::QueueFull));
    assert_eq!(lab.completion(&mut a.cq).id, 63);
    (0..64).for_each(|id| a.post(id, b.write_at(0), 0..8));
}

#[test]
fn a_queue_full_of_unsignaled_requests_is_reported() {
    let lab = SimLab::expecting(&[Rule::NeverSignaled]);
    let [mut a, b] = lab.pair();
    (0..64).for_each(|id| a.post_with(id, b.write_at(0), 0..8, UNSIGNALED));
    lab.settle();
    assert_eq!(a.try_post(64, SEND, &[], SIGNALED), Err(Error::QueueFull));
}

#[test]
fn flushes_need_room_and_an_overrun_is_fatal() {
    let lab = SimLab::expecting(&[Rule::CqOvercommitted, Rule::CqOverrun]);
    let mut a = Side::new(lab.device());
    a.cq = a.device.create_cq(2, None).unwrap();
    a.qp = a.device.create_rc(&RcConfig::new(&a.cq)).unwrap();
    (0..3).for_each(|id| a.receive(id, 0..8));
    a.qp.set_error().unwrap();
    assert_eq!(a.cq.poll(&mut [Completion::EMPTY]), Err(Error::CqOverrun));
    assert_eq!(a.device.poll_event(), Ok(Some(Event::CqOverrun)));
}

#[test]
fn changing_a_posted_buffer_is_reported() {
    for steps in 0..3 {
        let lab = SimLab::expecting(&[Rule::BufferChanged]);
        let [mut a, b] = lab.pair();
        a.post(1, b.write_at(0), 0..8);
        (0..steps).for_each(|_| assert!(lab.fabric.step()));
        a.memory.write(0, b"!");
        lab.settle();
    }
}

#[test]
fn dropping_an_address_handle_early_is_reported() {
    let lab = SimLab::expecting(&[Rule::AhDropped]);
    let a = Side::new(lab.device());
    let mut ud = a.device.create_ud(&UdConfig::new(&a.cq, 1)).unwrap();
    let route = a.device.create_ah(&a.device.address()).unwrap();
    datagram(&mut ud, &route, QpNum(0), a.memory.sge(0..1)).unwrap();
    drop(route);
    lab.settle();
}

#[test]
fn each_step_of_draining_before_a_reset_is_required() {
    for skipped in ["error", "event", "poll"] {
        let lab = SimLab::expecting(&[Rule::ResetUndrained]);
        let [mut a, mut b] = [(); 2].map(|()| Side::new(lab.device()));
        let mut srq = b.share_receives();
        a.join(&mut b, 1, &Retries::default());
        receive(&mut srq, 1, &[b.memory.sge(0..8)]).unwrap();
        a.post(1, SEND, 0..8);
        lab.settle();
        if skipped != "error" {
            b.qp.set_error().unwrap();
        }
        if skipped != "event" {
            b.device.poll_event().unwrap();
        }
        if skipped != "poll" {
            lab.completion(&mut b.cq);
        }
        b.qp.reset().unwrap();
        assert_eq!(
            try_completion(&mut b.cq),
            None,
            "a reset discards completions"
        );
    }
}

#[test]
fn a_half_arrived_message_flushes_its_shared_buffer() {
    let lab = SimLab::new(1);
    let [mut a, mut b] = [(); 2].map(|()| Side::new(lab.device()));
    let mut srq = b.share_receives();
    a.join(&mut b, 1, &Retries::default());
    receive(&mut srq, 7, &[b.memory.sge(0..SIZE)]).unwrap();
    a.post(1, SEND, 0..SIZE);
    assert!(lab.fabric.step() && lab.fabric.step());
    b.qp.set_error().unwrap();
    assert_eq!(lab.outcome(&mut b.cq), (7, Err(Status::Flushed)));
}

#[test]
fn the_last_byte_of_a_write_lands_before_the_first() {
    let lab = SimLab::new(1);
    let [mut a, b] = lab.pair();
    a.memory.write(0, &[1; 64]);
    a.post(1, b.write_at(0), 0..64);
    while b.bytes(63..64) == [0] {
        assert!(lab.fabric.step());
    }
    assert_eq!(b.bytes(0..1), [0]);
}

#[test]
fn a_write_overtakes_a_read_unless_fenced() {
    let read_sees = |fence| {
        let lab = SimLab::new(1);
        let [mut a, b] = lab.pair();
        a.memory.write(8, &1u64.to_ne_bytes());
        a.post(1, b.read_at(0), 0..8);
        a.post_with(2, b.write_at(0), 8..16, fence);
        lab.settle();
        a.word(0)
    };
    assert_eq!([read_sees(UNSIGNALED), read_sees(SendFlags::FENCE)], [1, 0]);
}

/// Its owner may free the memory at once, though the registration lives on in a cache.
#[test]
fn a_stopped_qp_fetches_nothing_more_for_a_read_under_way() {
    let read_sees = |stop: fn(&mut Side<sim::SimDevice>)| {
        let lab = SimLab::new(1);
        let [mut a, mut b] = lab.pair_with(&impatient());
        b.memory.write(0, &1u64.to_ne_bytes());
        a.post(1, b.read_at(0), 0..8);
        // The request, and then its reply.
        while lab.fabric.traffic().packets < 2 {
            lab.fabric.step();
        }
        stop(&mut b);
        b.memory.write(0, &2u64.to_ne_bytes());
        lab.outcome(&mut a.cq).1.map(|_| a.word(0))
    };
    assert_eq!(read_sees(|_| ()), Ok(2));
    assert_eq!(read_sees(|b| b.qp.set_error().unwrap()), Ok(1));
    let lost = Err(Status::RetryExceeded);
    assert_eq!(read_sees(|b| b.qp.reset().unwrap()), lost);
    let replace = |b: &mut Side<sim::SimDevice>| {
        b.qp = b.device.create_rc(&RcConfig::new(&b.cq)).unwrap();
    };
    assert_eq!(read_sees(replace), lost);
}

#[test]
fn the_cpu_may_share_a_word_only_with_global_atomics() {
    for (atomics, rules) in [
        (Atomics::Device, &[Rule::AtomicRace][..]),
        (Atomics::Global, &[]),
    ] {
        let mut lab = SimLab::expecting(rules);
        lab.config.limits.atomics = atomics;
        let [mut a, mut b] = lab.pair();
        a.post(
            1,
            Op::FetchAdd {
                at: b.memory.remote(0),
                add: 1,
            },
            0..8,
        );
        while lab.fabric.step() {
            let next = b.word(0) + 1;
            b.memory.write(0, &next.to_ne_bytes());
        }
    }
}

#[test]
fn limits_on_locked_memory_regions_and_qps_are_exhaustion() {
    let page = rustix::param::page_size();
    let mut lab = SimLab::new(1);
    lab.config.locked_memory = Some(3 * page as u64);
    lab.config.limits.max_mrs = 2;
    lab.config.limits.max_qps = 0;
    let device = lab.device();
    let buffer = |len| Buffer::new(&device, len, Access::empty());

    let two_pages = buffer(page + 1).unwrap();
    let refused = buffer(page + 1).unwrap_err();
    assert!(
        refused.is_exhaustion() && refused.to_string().contains("ulimit -l"),
        "{refused}"
    );
    drop(two_pages);
    let _regions = [buffer(1).unwrap(), buffer(1).unwrap()];
    assert!(buffer(1).unwrap_err().is_exhaustion());
    let cq = device.create_cq(1, None).unwrap();
    assert!(
        device
            .create_rc(&RcConfig::new(&cq))
            .unwrap_err()
            .is_exhaustion()
    );
}

/// Spans several of the pipes that hold the pages.
const MAPPING: usize = (2 << 20) + 4096;

fn map(at: *mut u8, flags: MapFlags) -> *mut u8 {
    let rights = ProtFlags::READ | ProtFlags::WRITE;
    // SAFETY: `at` is null, or a mapping that the test owns.
    unsafe { mm::mmap_anonymous(at.cast(), MAPPING, rights, MapFlags::PRIVATE | flags) }
        .unwrap()
        .cast()
}

#[test]
fn replaced_pages_are_detected_in_either_direction() {
    let keep = |_| {};
    let remap = |at| _ = map(at, MapFlags::FIXED);
    // SAFETY: the test owns the mapping.
    let discard =
        |at: *mut u8| unsafe { mm::madvise(at.cast(), MAPPING, Advice::LinuxDontNeed) }.unwrap();
    for (change, stale) in [(keep as fn(_), false), (remap, true), (discard, true)] {
        for reading in [true, false] {
            let mut lab = SimLab::expecting(if stale { &[Rule::ReplacedPages] } else { &[] });
            lab.config.detect_replaced_pages = true;
            let [mut a, b]: [Side<SimDevice>; 2] = lab.pair();
            let start = map(ptr::null_mut(), MapFlags::empty());
            // SAFETY: the addresses stay mapped, and the simulator is there to catch the rest.
            let region = unsafe { b.device.register(start, MAPPING, Access::all()) }.unwrap();
            change(start);

            let offset = (2 << 20) - 8;
            let at = RemoteAddr {
                addr: region.addr(),
                key: region.remote_key(),
            }
            .offset(offset as u64);
            if reading {
                // SAFETY: within the mapping.
                unsafe { start.add(offset).write_bytes(7, 16) };
                a.post(1, Op::Read { from: at }, 0..16);
            } else {
                a.memory.write(0, &[7; 16]);
                a.post(1, Op::Write { to: at, imm: None }, 0..16);
            }
            assert_eq!(
                lab.outcome(&mut a.cq).1.err(),
                stale.then_some(Status::RemoteAccess)
            );
            // SAFETY: the request has ended.
            unsafe { mm::munmap(start.cast(), MAPPING) }.unwrap();
        }
    }
}
