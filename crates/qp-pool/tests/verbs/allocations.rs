//! The fast path allocates nothing. The simulator itself allocates, so this is shown here.

use allocation_counter::measure;
use qp_pool::{Config, Event, Peer};

use crate::lab;
use crate::rig::Rig;

#[test]
fn a_stream_of_messages_allocates_nothing() {
    let lab = lab();
    let mut rig = Rig::new(&lab, 2, &Config::default());
    rig.deliver(0, 1, b"connected");
    let [sender, receiver] = &mut rig.members[..] else {
        unreachable!()
    };
    let mut stream = || {
        let (mut sent, mut received) = (0, 0);
        while received < 1000 {
            let len = if sent % 10 == 0 { 8192 } else { 8 };
            if sent < 1000 && (sender.pool.try_send(Peer(1), len, |buffer| buffer.fill(1))).is_ok()
            {
                sent += 1;
            }
            let mut count =
                |event: Event<'_>| received += u32::from(matches!(event, Event::Message { .. }));
            sender.pool.poll(&mut count).unwrap();
            receiver.pool.poll(&mut count).unwrap();
        }
    };
    // The device's lists of requests grow to their size during the first.
    stream();
    assert_eq!(measure(stream).count_total, 0);
    rig.finish();
}
