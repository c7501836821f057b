//! Requests that succeed.

use super::*;

pub(crate) fn messages_of_any_size_arrive_whole(lab: &impl Lab) {
    let [mut a, mut b] = lab.pair();
    a.memory.write(0, &pattern(SIZE));
    for len in [1, 255, 4096, 4097, SIZE] {
        let imm = (len % 2 == 1).then_some(0x0102_0304);
        b.receive(1, 0..SIZE);
        a.post(2, Op::Send { imm }, 0..len);
        let result = Ok(Done::Received {
            len: len as u32,
            imm,
        });
        assert_eq!(
            lab.completion(&mut b.cq),
            Completion {
                id: 1,
                qp: b.qp.number(),
                result
            }
        );
        assert_eq!(lab.outcome(&mut a.cq), (2, Ok(Done::Sent)));
        assert_eq!(b.bytes(0..len), pattern(len));
    }
    receive(&mut b.qp, 3, &[]).unwrap();
    a.try_post(4, SEND, &[], SIGNALED).unwrap();
    assert_eq!(
        lab.outcome(&mut b.cq),
        (3, Ok(Done::Received { len: 0, imm: None }))
    );
}

pub(crate) fn lists_gather_and_scatter(lab: &impl Lab) {
    let [mut a, mut b] = lab.pair();
    a.memory.write(0, b"world hello ");
    receive(&mut b.qp, 1, &[b.memory.sge(100..103), b.memory.sge(0..50)]).unwrap();
    a.try_post(
        2,
        SEND,
        &[a.memory.sge(6..12), a.memory.sge(0..5)],
        SIGNALED,
    )
    .unwrap();
    assert_eq!(
        lab.outcome(&mut b.cq),
        (1, Ok(Done::Received { len: 11, imm: None }))
    );
    assert_eq!([b.bytes(100..103), b.bytes(0..8)].concat(), b"hello world");
}

pub(crate) fn inline_bytes_are_copied_at_once(lab: &impl Lab) {
    let [mut a, mut b] = lab.pair();
    let len = a.qp.capacity().max_inline as usize;
    let mut unregistered = pattern(len);
    a.try_post(
        1,
        SEND,
        &[Sge::inline(&unregistered)],
        SIGNALED | SendFlags::INLINE,
    )
    .unwrap();
    unregistered.fill(0);
    b.receive(2, 0..SIZE);
    assert_eq!(lab.outcome(&mut a.cq), (1, Ok(Done::Sent)));
    assert_eq!(
        lab.outcome(&mut b.cq).1,
        Ok(Done::Received {
            len: len as u32,
            imm: None
        })
    );
    assert_eq!(b.bytes(0..len), pattern(len));
}

pub(crate) fn writes_and_reads_move_bytes(lab: &impl Lab) {
    let [mut a, mut b] = lab.pair();
    a.memory.write(0, &pattern(20_000));
    a.post(1, b.write_at(3), 0..20_000);
    a.post(2, b.read_at(3), 30_000..50_000);
    assert_eq!(lab.outcome(&mut a.cq), (1, Ok(Done::Written)));
    assert_eq!(lab.outcome(&mut a.cq), (2, Ok(Done::Read)));
    assert_eq!(b.bytes(3..20_003), pattern(20_000));
    assert_eq!(a.bytes(30_000..50_000), pattern(20_000));
    assert_eq!(try_completion(&mut b.cq), None);
}

pub(crate) fn a_write_with_immediate_data_notifies(lab: &impl Lab) {
    let [mut a, mut b] = lab.pair();
    a.memory.write(0, &pattern(100));
    b.receive(1, 0..100);
    a.post(
        2,
        Op::Write {
            to: b.memory.remote(500),
            imm: Some(0x0a0b_0c0d),
        },
        0..100,
    );
    assert_eq!(
        lab.outcome(&mut b.cq),
        (
            1,
            Ok(Done::ReceivedWrite {
                len: 100,
                imm: 0x0a0b_0c0d
            })
        )
    );
    assert_eq!(b.bytes(500..600), pattern(100));
    assert_eq!(b.bytes(0..100), [0; 100]);
}

pub(crate) fn atomics_return_the_old_word(lab: &impl Lab) {
    let [mut a, mut b] = lab.pair();
    b.memory.write(8, &40u64.to_ne_bytes());
    let at = b.memory.remote(8);
    for (op, before, after) in [
        (Op::FetchAdd { at, add: 2 }, 40, 42),
        (
            Op::CompareSwap {
                at,
                expected: 41,
                new: 7,
            },
            42,
            42,
        ),
        (
            Op::CompareSwap {
                at,
                expected: 42,
                new: 7,
            },
            42,
            7,
        ),
        (Op::FetchAdd { at, add: u64::MAX }, 7, 6),
    ] {
        a.post(1, op, 0..8);
        assert_eq!(lab.outcome(&mut a.cq), (1, Ok(Done::Atomic)));
        assert_eq!((a.word(0), b.word(8)), (before, after));
    }
}

pub(crate) fn a_fence_waits_for_earlier_reads(lab: &impl Lab) {
    let [mut a, mut b] = lab.pair();
    b.memory.write(0, &pattern(9000));
    a.post_with(1, b.read_at(0), 0..9000, SendFlags::empty());
    a.post_with(2, b.write_at(10_000), 0..9000, SIGNALED | SendFlags::FENCE);
    assert_eq!(lab.outcome(&mut a.cq), (2, Ok(Done::Written)));
    assert_eq!(b.bytes(10_000..19_000), pattern(9000));
}

pub(crate) fn a_batch_rings_once_and_signals_selectively(lab: &impl Lab) {
    let [mut a, b] = lab.pair();
    let local = [a.memory.sge(0..8)];
    let flags = |id| {
        if id == 63 {
            SIGNALED
        } else {
            SendFlags::empty()
        }
    };
    let batch: Vec<_> = (0..64)
        .map(|id| SendRequest {
            id,
            op: b.write_at(0),
            local: &local,
            flags: flags(id),
        })
        .collect();
    // Each round fills the queue, so it also shows that the last completion freed every slot.
    for _ in 0..5 {
        // SAFETY: the memory outlives the QP.
        unsafe { a.qp.post_send(&batch) }.unwrap();
        assert_eq!(lab.outcome(&mut a.cq), (63, Ok(Done::Written)));
    }
    let stats = a.device.counters().read();
    assert_eq!(
        (stats.work_requests, stats.doorbells, stats.signaled),
        (320, 5, 5)
    );
    assert_eq!((stats.inlined, stats.registrations), (0, 1));
}

pub(crate) fn a_sender_waits_for_a_late_receiver(lab: &impl Lab) {
    let [mut a, mut b] = lab.pair();
    a.post(1, SEND, 0..8);
    lab.settle();
    assert_eq!(try_completion(&mut a.cq), None);
    b.receive(2, 0..8);
    assert_eq!(lab.outcome(&mut a.cq), (1, Ok(Done::Sent)));
}

pub(crate) fn datagrams_follow_their_header(lab: &impl Lab) {
    let [mut a, mut b] = lab.pair();
    let route = a.device.create_ah(&b.device.address()).unwrap();
    let mut receiver = b
        .device
        .create_ud(&UdConfig::new(&b.cq, 0x8000_0007))
        .unwrap();
    let [mut stranger, mut sender] =
        [8, 7].map(|qkey| a.device.create_ud(&UdConfig::new(&a.cq, qkey)).unwrap());
    let mtu = a.device.address().mtu.bytes() as usize;
    a.memory.write(0, &pattern(mtu));
    receive(&mut receiver, 1, &[b.memory.sge(0..UD_HEADER + mtu)]).unwrap();

    for (qp, len) in [(&mut stranger, 1), (&mut sender, mtu)] {
        datagram(qp, &route, receiver.number(), a.memory.sge(0..len)).unwrap();
        assert_eq!(lab.outcome(&mut a.cq).1, Ok(Done::Sent));
    }
    let done = Done::ReceivedDatagram {
        len: (UD_HEADER + mtu) as u32,
        from: sender.number(),
    };
    assert_eq!(lab.outcome(&mut b.cq), (1, Ok(done)));
    assert_eq!(b.bytes(UD_HEADER..UD_HEADER + mtu), pattern(mtu));

    let too_long = datagram(
        &mut sender,
        &route,
        receiver.number(),
        a.memory.sge(0..mtu + 1),
    );
    assert!(matches!(too_long, Err(Error::Limit { .. })));
}
