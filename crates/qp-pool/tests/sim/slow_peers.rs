//! A peer that does not poll is slow, not dead.

use std::time::Duration;

use qp_pool::{Config, Op, Peer, SendError};
use rdma_device::{Access, Buffer};

use crate::contract::two_qps;
use crate::lab;
use crate::rig::{Lab, Rig};

const HOUR: Duration = Duration::from_secs(3600);

fn patient() -> Config {
    Config {
        connect_timeout: None,
        ..two_qps()
    }
}

#[test]
fn connecting_to_peers_that_compute_for_an_hour_holds_up_nobody() {
    let lab = lab();
    let mut rig = Rig::new(&lab, 5, &patient());
    for to in 1..4 {
        rig.members[to as usize].away = true;
        assert_eq!(rig.try_send(0, to, b""), Err(SendError::Busy));
    }
    rig.deliver(0, 4, b"meanwhile");
    assert!(rig.now() < Duration::from_secs(2));
    rig.run_for(HOUR);
    for to in 1..4 {
        rig.members[to as usize].away = false;
        rig.deliver(0, to, b"at last");
    }
    rig.finish();
}

#[test]
fn a_connected_peer_passes_an_hour_of_probes_without_polling() {
    let lab = lab();
    let mut rig = Rig::new(&lab, 2, &Config::default());
    rig.deliver(0, 1, b"connected");
    rig.members[1].away = true;
    rig.run_for(HOUR);
    // SAFETY: a flush has no memory.
    unsafe { rig.post(0, 1, Op::Flush, 7) };
    assert_eq!(rig.completions(0, 1), [(7, Ok(0))]);
    rig.members[1].away = false;
    rig.deliver(1, 0, b"still here");
    assert_eq!(rig.members[0].pool.counters().connections, 1);
    rig.finish();
}

#[test]
fn a_caller_that_stops_polling_blames_nobody() {
    for pauses in 0..8 {
        let lab = lab();
        let mut rig = Rig::new(&lab, 2, &Config::default());
        assert_eq!(rig.try_send(0, 1, b""), Err(SendError::Busy));
        rig.run_for(Duration::from_micros(pauses));
        rig.members[0].away = true;
        rig.run_for(HOUR);
        rig.members[0].away = false;
        rig.deliver(0, 1, b"sorry");
        rig.finish();
    }
}

#[test]
fn an_accepted_message_arrives_with_no_further_call() {
    let lab = lab();
    let mut rig = Rig::new(&lab, 2, &Config::default());
    rig.send(0, 1, &[7; 8192]);
    rig.members[0].away = true;
    rig.until(|rig| rig.members[1].messages == [(0, vec![7; 8192])]);
}

#[test]
fn shutdown_does_not_wait_for_a_peer_that_is_not_polling() {
    let lab = lab();
    let mut rig = Rig::new(&lab, 2, &patient());
    rig.deliver(1, 0, b"connected");
    rig.members[1].away = true;
    rig.send(0, 1, b"goodbye");
    rig.members[0].pool.shutdown();
    rig.until(|rig| rig.members[0].pool.is_shut_down());
    assert!(rig.now() < Duration::from_secs(1));

    // The survivor reads the message, and does not mistake the departure for a death.
    rig.members[0].device.kill();
    (rig.members[0].away, rig.members[1].away) = (true, false);
    rig.run_for(HOUR);
    assert_eq!(rig.members[1].messages, [(0, b"goodbye".to_vec())]);
    rig.finish();
}

#[test]
fn shutdown_ends_from_every_stage_of_connecting() {
    for micros in 0..12 {
        for crossing in [false, true] {
            let lab = lab();
            let mut rig = Rig::new(&lab, 2, &patient());
            assert_eq!(rig.members[0].pool.ready(Peer(1)), Err(SendError::Busy));
            if crossing {
                assert_eq!(rig.members[1].pool.ready(Peer(0)), Err(SendError::Busy));
            }
            rig.run_for(Duration::from_micros(micros));
            rig.finish();
            assert!(
                lab.0.now() < Duration::from_millis(1),
                "it waited for a timer"
            );
        }
    }
}

#[test]
fn corked_work_waits_out_an_eviction() {
    let lab = lab();
    let mut rig = Rig::new(&lab, 2, &Config::default());
    let word = Buffer::new(&rig.members[1].device, 8, Access::all()).unwrap();
    rig.deliver(0, 1, b"connected");
    rig.members[0].pool.cork();
    // SAFETY: an atomic has no local memory, and the word is open to it.
    unsafe {
        rig.post(
            0,
            1,
            Op::FetchAdd {
                at: word.remote(0),
                add: 1,
            },
            1,
        )
    };
    rig.members[0].away = true;
    rig.members[1].pool.shutdown();
    rig.until(|rig| rig.members[1].pool.is_shut_down());
    rig.members[0].pool.uncork();
    rig.members[0].away = false;
    assert_eq!(rig.completions(0, 1), [(1, Ok(0))]);
    rig.finish();
}

#[test]
fn a_flood_is_held_back_by_credits() {
    let lab = lab();
    let mut rig = Rig::new(&lab, 9, &Config::default());
    for from in 1..9 {
        rig.deliver(from, 0, b"connected");
    }
    rig.members[0].away = true;
    for _ in 0..1000 {
        for from in 1..9 {
            let _ = rig.try_send(from, 0, b"flood");
        }
        lab.pause();
    }
    let sent: u64 = rig
        .members
        .iter()
        .map(|member| member.pool.counters().sent)
        .sum();
    assert!(sent <= 8 * 8, "{sent}");
    rig.members[0].away = false;
    rig.until(|rig| rig.members[0].messages.len() as u64 == sent);
    rig.finish();
}
