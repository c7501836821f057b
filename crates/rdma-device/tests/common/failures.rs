//! Requests that fail, and calls that are refused.

use super::*;

pub(crate) fn a_revoked_key_fails_once_and_flushes_the_rest(lab: &impl Lab) {
    let [mut a, b] = lab.pair();
    let revoked = Buffer::new(&b.device, 64, Access::all()).unwrap().remote(0);
    a.post(0, b.write_at(0), 0..8);
    a.post_with(1, Op::Read { from: revoked }, 8..16, SendFlags::empty());
    a.post_with(2, b.write_at(0), 0..8, SendFlags::empty());
    assert_eq!(lab.outcome(&mut a.cq), (0, Ok(Done::Written)));
    assert_eq!(lab.outcome(&mut a.cq), (1, Err(Status::RemoteAccess)));
    assert_eq!(lab.outcome(&mut a.cq), (2, Err(Status::Flushed)));
    assert_eq!(a.qp.state(), Ok(QpState::Error));
}

pub(crate) fn keys_bound_range_and_rights(lab: &impl Lab) {
    let read = |from| Op::Read { from };
    let write = |to| Op::Write { to, imm: None };
    let add = |at| Op::FetchAdd { at, add: 1 };
    for (access, offset, op) in [
        (Access::all(), 60, read as fn(_) -> _),
        (Access::all(), 60, write),
        (Access::REMOTE_WRITE, 0, read),
        (Access::REMOTE_READ | Access::LOCAL_WRITE, 0, write),
        (Access::REMOTE_READ | Access::REMOTE_WRITE, 0, add),
    ] {
        let [mut a, b] = lab.pair();
        let target = Buffer::new(&b.device, 64, access).unwrap();
        a.post(1, op(target.remote(offset)), 0..8);
        assert_eq!(
            lab.outcome(&mut a.cq),
            (1, Err(Status::RemoteAccess)),
            "{access:?} {offset}"
        );
    }
}

pub(crate) fn a_bad_local_key_is_a_protection_error(lab: &impl Lab) {
    let [mut a, b] = lab.pair();
    let revoked = Buffer::new(&a.device, 64, Access::all())
        .unwrap()
        .sge(0..64);
    a.try_post(1, b.write_at(0), &[revoked], SIGNALED).unwrap();
    // Soft-RoCE gives the second.
    let failed = lab.outcome(&mut a.cq);
    assert!(
        matches!(
            failed,
            (1, Err(Status::LocalProtection | Status::LocalOperation))
        ),
        "{failed:?}"
    );
}

pub(crate) fn a_silent_peer_exceeds_the_retries(lab: &impl Lab) {
    // More resends than verbs can count must not turn into "for ever".
    let [mut a, b] = lab.pair_with(&Retries {
        resends: u8::MAX,
        ..impatient()
    });
    drop(b);
    let start = a.device.now();
    a.post(1, SEND, 0..8);
    assert_eq!(lab.outcome(&mut a.cq), (1, Err(Status::RetryExceeded)));
    assert!(a.device.now() - start >= impatient().ack_timeout * 6);
}

pub(crate) fn a_receiver_without_buffers_can_fail_the_sender(lab: &impl Lab) {
    let retries = Retries {
        not_ready_resends: Some(7),
        ..Retries::default()
    };
    let [mut a, _b] = lab.pair_with(&retries);
    a.post(1, SEND, 0..8);
    assert_eq!(lab.outcome(&mut a.cq), (1, Err(Status::ReceiverNotReady)));
}

pub(crate) fn a_short_buffer_fails_both_sides(lab: &impl Lab) {
    let [mut a, mut b] = lab.pair();
    a.memory.write(0, &pattern(9));
    b.receive(1, 0..8);
    a.post(2, SEND, 0..9);
    // Soft-RoCE gives the second of each pair.
    let (sent, received) = (lab.outcome(&mut a.cq), lab.outcome(&mut b.cq));
    assert!(
        matches!(
            sent,
            (
                2,
                Err(Status::RemoteInvalidRequest | Status::RemoteOperation)
            )
        ),
        "{sent:?}"
    );
    assert!(
        matches!(
            received,
            (1, Err(Status::LocalLength | Status::LocalOperation))
        ),
        "{received:?}"
    );
    assert_eq!(b.bytes(8..9), [0]);
}

pub(crate) fn a_failed_qp_flushes_present_and_future_requests(lab: &impl Lab) {
    let [mut a, _b] = lab.pair();
    a.receive(1, 0..8);
    a.qp.set_error().unwrap();
    assert_eq!(lab.outcome(&mut a.cq), (1, Err(Status::Flushed)));
    a.post_with(2, SEND, 0..8, SendFlags::empty());
    assert_eq!(lab.outcome(&mut a.cq), (2, Err(Status::Flushed)));
}

pub(crate) fn a_list_stops_at_its_first_bad_request(lab: &impl Lab) {
    let [mut a, b] = lab.pair();
    let good = [a.memory.sge(0..8)];
    let request = |id, local| SendRequest {
        id,
        op: b.write_at(0),
        local,
        flags: SIGNALED,
    };
    let empty_piece = [a.memory.sge(0..0)];
    let mut list: Vec<_> = (0..50).map(|id| request(id, &good)).collect();
    list[40] = request(40, &empty_piece);
    // SAFETY: the memory outlives the QP.
    let error = unsafe { a.qp.post_send(&list) }.unwrap_err();
    assert_eq!(error.posted, 40);
    (0..40).for_each(|id| assert_eq!(lab.outcome(&mut a.cq), (id, Ok(Done::Written))));
    lab.settle();
    assert_eq!(try_completion(&mut a.cq), None);
    assert_eq!(a.device.counters().read().work_requests, 40);
}

pub(crate) fn misuse_is_refused_by_name(lab: &impl Lab) {
    fn refused<T: std::fmt::Debug>(result: Result<T>, words: &str) {
        let message = result.unwrap_err().to_string();
        assert!(message.contains(words), "{message}");
    }
    let [mut a, b] = lab.pair();
    let QpCapacity {
        max_sge,
        max_inline,
        recv_depth,
        ..
    } = a.qp.capacity();
    let word = a.memory.sge(0..8);
    let past_inline = a.memory.sge(0..max_inline as usize + 1);
    let add = |offset| Op::FetchAdd {
        at: b.memory.remote(offset),
        add: 1,
    };
    refused(a.try_post(0, add(4), &[word], SIGNALED), "aligned");
    refused(
        a.try_post(0, SEND, &vec![word; max_sge as usize + 1], SIGNALED),
        "piece count",
    );
    refused(
        a.try_post(0, SEND, &[past_inline], SendFlags::INLINE),
        "inline length",
    );
    refused(
        a.try_post(
            0,
            SEND,
            &[Sge {
                len: u32::MAX,
                ..word
            }],
            SIGNALED,
        ),
        "message length",
    );
    refused(
        a.try_post(0, b.read_at(0), &[word], SendFlags::INLINE),
        "can be inline",
    );
    refused(
        a.try_post(0, add(0), &[a.memory.sge(0..4)], SIGNALED),
        "8 bytes",
    );
    refused(
        a.qp.connect(Psn::new(0), &b.endpoint(0), &impatient()),
        "new or reset",
    );
    refused(
        a.device.create_cq(1, None).unwrap().arm(Notify::Any),
        "no channel",
    );
    // SAFETY: the keys are never used.
    refused(
        unsafe { a.device.register(a.memory.as_ptr(), 0, Access::empty()) },
        "empty",
    );
    // SAFETY: as above.
    refused(
        unsafe { a.device.register(4096 as *mut u8, 8, Access::empty()) },
        "Bad address",
    );

    // Soft-RoCE takes more than it promises.
    let fill = (0..3 * recv_depth).try_for_each(|_| receive(&mut a.qp, 0, &[word]));
    refused(fill, "full");
    assert!(a.device.counters().read().receives >= recv_depth.into());

    let _srq = a.share_receives();
    refused(a.try_post(0, SEND, &[word], SIGNALED), "not connected");
    refused(receive(&mut a.qp, 0, &[word]), "shared receive queue");
}

pub(crate) fn a_failed_datagram_qp_restarts_under_its_number(lab: &impl Lab) {
    let mut a = Side::new(lab.device());
    let route = a.device.create_ah(&a.device.address()).unwrap();
    let mut ud = a.device.create_ud(&UdConfig::new(&a.cq, 7)).unwrap();
    let from = ud.number();
    datagram(&mut ud, &route, from, a.memory.sge(0..1)).unwrap();
    assert_eq!(lab.outcome(&mut a.cq).1, Ok(Done::Sent));
    lab.settle();
    ud.set_error().unwrap();
    ud.restart().unwrap();

    receive(&mut ud, 1, &[a.memory.sge(100..200)]).unwrap();
    datagram(&mut ud, &route, from, a.memory.sge(0..8)).unwrap();
    let outcomes = [(); 2].map(|()| lab.outcome(&mut a.cq));
    assert!(
        outcomes.contains(&(1, Ok(Done::ReceivedDatagram { len: 48, from }))),
        "{outcomes:?}"
    );
}
