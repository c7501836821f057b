//! Ownership, limits, notification and shared receive queues.

use std::any::Any;

use super::*;

pub(crate) fn objects_drop_in_any_order(lab: &impl Lab) {
    for seed in 0..12 {
        let [mut a, mut b] = [(); 2].map(|()| Side::new(lab.device()));
        let srq = a.share_receives();
        a.join(&mut b, 1, &Retries::default());
        // Leaves a notification and an event unread, which must hold nothing up.
        a.cq.arm(Notify::Any).unwrap();
        a.try_post(0, SEND, &[], SIGNALED).unwrap();
        a.qp.set_error().unwrap();
        lab.until(|| readable(&a.channel).then_some(()));

        let Side {
            qp,
            memory,
            cq,
            channel,
            device,
        } = a;
        let ud = device.create_ud(&UdConfig::new(&cq, 1)).unwrap();
        let ah = device.create_ah(&b.device.address()).unwrap();
        let counters = device.counters().clone();
        let live = counters.read().live;
        assert_eq!(
            (live.contexts, live.pds, live.qps, live.total()),
            (1, 1, 2, 9)
        );

        let mut objects: [Box<dyn Any>; 8] = [
            Box::new(device),
            Box::new(channel),
            Box::new(cq),
            Box::new(srq),
            Box::new(qp),
            Box::new(ud),
            Box::new(ah),
            Box::new(memory),
        ];
        if seed > 0 {
            fastrand::Rng::with_seed(seed).shuffle(&mut objects);
        }
        drop(objects);
        assert_eq!(counters.read().live, Live::default(), "seed {seed}");
    }
}

pub(crate) fn sizes_past_the_limits_are_refused(lab: &impl Lab) {
    let Side { device, cq, .. } = Side::new(lab.device());
    let limits = *device.limits();
    let qp = |capacity| {
        device.create_rc(&RcConfig {
            capacity,
            ..RcConfig::new(&cq)
        })
    };
    let usual = QpCapacity::default();
    for error in [
        device
            .create_cq(limits.max_cq_capacity + 1, None)
            .unwrap_err(),
        device.create_srq(limits.max_srq_depth + 1, 1).unwrap_err(),
        qp(QpCapacity {
            send_depth: limits.max_qp_depth + 1,
            ..usual
        })
        .unwrap_err(),
        qp(QpCapacity {
            max_sge: limits.max_sge + 1,
            ..usual
        })
        .unwrap_err(),
    ] {
        assert!(matches!(error, Error::Limit { .. }), "{error}");
    }
    let granted = qp(QpCapacity {
        max_inline: u32::MAX,
        ..usual
    })
    .unwrap()
    .capacity();
    assert!((1..=4096).contains(&granted.max_inline), "{granted:?}");
}

pub(crate) fn objects_of_another_device_are_refused(lab: &impl Lab) {
    let [a, mut b] = lab.pair();
    let srq = b.share_receives();
    let route = b.device.create_ah(&a.device.address()).unwrap();
    let mut ud = a.device.create_ud(&UdConfig::new(&a.cq, 1)).unwrap();
    for error in [
        a.device.create_cq(1, Some(&b.channel)).unwrap_err(),
        a.device.create_rc(&RcConfig::new(&b.cq)).unwrap_err(),
        a.device
            .create_rc(&RcConfig {
                srq: Some(&srq),
                ..RcConfig::new(&a.cq)
            })
            .unwrap_err(),
        datagram(&mut ud, &route, QpNum(20), a.memory.sge(0..1)).unwrap_err(),
    ] {
        assert!(error.to_string().contains("different devices"), "{error}");
    }
}

pub(crate) fn threads_register_at_once(lab: &impl Lab) {
    let device = lab.device();
    let register = || (0..20).map(|_| Buffer::new(&device, 100, Access::REMOTE_WRITE).unwrap());
    let buffers: Vec<_> = std::thread::scope(|scope| {
        let threads = [(); 4].map(|()| scope.spawn(|| register().collect::<Vec<_>>()));
        threads
            .into_iter()
            .flat_map(|thread| thread.join().unwrap())
            .collect()
    });
    let keys: std::collections::HashSet<_> =
        buffers.iter().map(|buffer| buffer.remote(0).key).collect();
    assert_eq!((keys.len(), device.counters().read().live.mrs), (80, 80));
    let region = buffers[0].region();
    assert_eq!(
        (region.addr(), region.size()),
        (buffers[0].as_ptr() as u64, 100)
    );
}

pub(crate) fn notification_fires_once(lab: &impl Lab) {
    let [mut a, b] = lab.pair();
    a.cq.arm(Notify::Any).unwrap();
    assert!(!readable(&a.channel));
    assert_eq!(a.channel.drain(), Ok(0));

    a.post(1, b.write_at(0), 0..8);
    lab.until(|| readable(&a.channel).then_some(()));
    assert_eq!(a.channel.drain(), Ok(1));
    a.post(2, b.write_at(0), 0..8);
    assert_eq!(
        [lab.completion(&mut a.cq).id, lab.completion(&mut a.cq).id],
        [1, 2]
    );
    assert!(!readable(&a.channel));
}

pub(crate) fn solicited_notification_ignores_other_messages(lab: &impl Lab) {
    let [mut a, mut b] = lab.pair();
    b.cq.arm(Notify::Solicited).unwrap();
    b.receive(1, 0..8);
    b.receive(2, 8..16);
    a.post(1, SEND, 0..8);
    assert_eq!(lab.completion(&mut b.cq).id, 1);
    assert!(!readable(&b.channel));
    a.post_with(2, SEND, 0..8, SendFlags::SOLICITED);
    lab.until(|| readable(&b.channel).then_some(()));
}

pub(crate) fn a_shared_queue_reports_its_low_mark_once(lab: &impl Lab) {
    let [mut a, mut b] = [(); 2].map(|()| Side::new(lab.device()));
    let mut srq = b.share_receives();
    a.join(&mut b, 1, &Retries::default());
    (0..4).for_each(|id| receive(&mut srq, id, &[b.memory.sge(0..8)]).unwrap());
    srq.arm_limit(3).unwrap();
    for id in 0..4 {
        a.post(id, SEND, 0..8);
        assert_eq!(
            lab.outcome(&mut b.cq),
            (id, Ok(Done::Received { len: 8, imm: None }))
        );
        match id {
            1 => lab.await_event(&b.device, Event::SrqLow),
            _ => assert_eq!(b.device.poll_event(), Ok(None)),
        }
    }
    assert!(!readable(b.device.event_fd()));
}

pub(crate) fn a_qp_on_a_shared_queue_can_be_reused(lab: &impl Lab) {
    let mut b = Side::new(lab.device());
    let mut srq = b.share_receives();
    (0..3).for_each(|id| receive(&mut srq, id, &[b.memory.sge(0..8)]).unwrap());
    for round in 0..3 {
        let mut a = Side::new(lab.device());
        a.join(&mut b, 1000 * round as u32, &Retries::default());
        a.post(0, SEND, 0..8);
        assert_eq!(
            lab.outcome(&mut b.cq),
            (round, Ok(Done::Received { len: 8, imm: None }))
        );
        b.post(9, a.write_at(100), 100..108);
        assert_eq!(lab.outcome(&mut b.cq), (9, Ok(Done::Written)));

        b.qp.set_error().unwrap();
        if b.device.limits().last_receive_event {
            lab.await_event(&b.device, Event::LastReceiveReached(b.qp.number()));
        } else {
            lab.settle();
        }
        assert_eq!(try_completion(&mut b.cq), None);
        b.qp.reset().unwrap();
        assert_eq!(b.qp.state(), Ok(QpState::Init));
    }
}
