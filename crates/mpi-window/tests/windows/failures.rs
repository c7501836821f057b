//! Misuse, accesses out of bounds, bad messages and lost peers.

use std::ptr::NonNull;

use eager_rndv::{Envelope, Mode, Pattern, Peer, Reach, Tag};
use mpi_group::Group;
use mpi_window::{
    Action, Backing, Config, Error, Lock, Misuse, Op, Plain, Result, Shape, Window, Windows,
};

use crate::job::{Rank, own, run};
use crate::words;

fn misuse(result: Result) -> Misuse {
    match result {
        Err(Error::Sync(misuse)) => misuse,
        other => panic!("{other:?}"),
    }
}

#[test]
fn calls_outside_their_epochs_fail_and_change_nothing() {
    run(0, 2, None, async |rank| {
        let (window, other) = (rank.allocate(8).await, 1 - rank.me);
        let put = async |index| {
            rank.access(
                &window,
                Action::Put,
                words(other, index, 1),
                &[1u64],
                &mut [],
            )
            .await
        };
        let lock = async || {
            rank.call(&window, |all, window| {
                all.lock(window, other, Lock::Shared, true)
            })
            .await
        };
        let unlock = async |which| {
            rank.call(&window, |all, window| all.unlock(window, which))
                .await
        };
        let fence = async || {
            rank.call(&window, |all, window| all.fence(window, true))
                .await
        };
        assert_eq!(misuse(put(0).await), Misuse::NoAccess(other));
        assert_eq!(misuse(unlock(Some(other)).await), Misuse::NotLocked(other));
        assert_eq!(
            misuse(rank.call(&window, Windows::complete).await),
            Misuse::NotStarted
        );
        assert_eq!(
            misuse(rank.call(&window, Windows::wait).await),
            Misuse::NotPosted
        );
        fence().await.unwrap();
        put(0).await.unwrap();
        assert!(matches!(misuse(lock().await), Misuse::Open(_)));
        assert!(matches!(
            misuse(rank.call(&window, Windows::settle).await),
            Misuse::Open(_)
        ));
        fence().await.unwrap();
        lock().await.unwrap();
        assert_eq!(misuse(lock().await), Misuse::Locked(other));
        assert_eq!(misuse(unlock(None).await), Misuse::NotAllLocked);
        assert!(matches!(misuse(fence().await), Misuse::Open(_)));
        assert!(matches!(
            put(1).await,
            Err(Error::Range {
                start: 8,
                end: 16,
                ..
            })
        ));
        let mut found = 0u64;
        let result = NonNull::from(&mut found).cast();
        // SAFETY: the result has room, and the test makes no access that conflicts.
        let gets = |displacement| unsafe {
            window.perform(Plain {
                action: Action::Get,
                rank: rank.me,
                displacement,
                len: 8,
                data: result,
                result,
            })
        };
        assert!(!gets(0));
        rank.call(&window, |all, window| {
            all.lock(window, rank.me, Lock::Shared, true)
        })
        .await
        .unwrap();
        assert!(gets(0) && !gets(1) && !gets(-1));
        unlock(Some(rank.me)).await.unwrap();
        unlock(Some(other)).await.unwrap();
        assert!(!gets(0));
        rank.free(window).await;
    });
}

#[test]
fn a_dynamic_window_serves_only_what_is_attached() {
    for (seed, len) in (0..20).zip([8, 20_000].into_iter().cycle()) {
        let mut memory = vec![0u8; 3 * len];
        let start = memory.as_mut_ptr();
        run(seed, 2, None, async |rank| {
            let window = rank.open(Backing::Dynamic).await;
            let attach = |at, len| {
                let bytes = std::ptr::slice_from_raw_parts_mut(start.wrapping_add(at), len);
                // SAFETY: the memory outlives the job.
                rank.with(|all, _| unsafe { all.attach(&window, bytes) })
            };
            if rank.me == 1 {
                attach(0, len)
                    .and(attach(len, len))
                    .and(attach(1, 0))
                    .unwrap();
                assert!(matches!(attach(2 * len - 1, 2), Err(Error::Overlap(_))));
            }
            rank.barrier().await;
            rank.call(&window, |all, window| all.lock_all(window, true))
                .await
                .unwrap();
            let (ones, mut found) = (vec![1u8; len], vec![0; len]);
            for (action, at) in [
                (Action::Put, len + 1),
                (Action::Get, len + 1),
                (Action::Put, len / 2),
            ] {
                let target = (1, (start.addr() + at) as isize, Shape::Bytes(len));
                rank.access(&window, action, target, &ones, &mut found)
                    .await
                    .unwrap();
                match rank
                    .call(&window, |all, window| all.flush(window, Some(1)))
                    .await
                {
                    Err(Error::Refused(1)) => assert!(at > len),
                    result => assert!(result.is_ok() && at < len),
                }
            }
            rank.call(&window, |all, window| all.unlock(window, None))
                .await
                .unwrap();
            rank.free(window).await;
        });
        let written = len / 2..len / 2 + len;
        assert!(
            (0..)
                .zip(memory)
                .all(|(at, byte)| byte == u8::from(written.contains(&at)))
        );
    }
}

#[test]
fn every_wait_for_a_lost_peer_ends_in_an_error() {
    for seed in 0..60 {
        run(seed, 3, None, async |rank| {
            let window = rank.allocate(8).await;
            let (lost, data) = (Group::single(2), [1u64]);
            lose_a_holder(rank, &window).await;
            let result = match (rank.me, seed % 3) {
                (1.., _) => return,
                (_, 0) => {
                    rank.call(&window, |all, window| all.start(window, &lost, true))
                        .await
                }
                (_, 1) => {
                    rank.with(|all, engine| all.post(engine, &window, &lost, true))
                        .unwrap();
                    rank.call(&window, Windows::wait).await
                }
                _ => {
                    async {
                        rank.call(&window, |all, window| {
                            all.lock(window, 1, Lock::Shared, true)
                        })
                        .await?;
                        rank.access(&window, Action::Put, words(1, 0, 1), &data, &mut [])
                            .await?;
                        rank.call(&window, |all, window| all.unlock(window, Some(1)))
                            .await
                    }
                    .await
                }
            };
            assert!(
                matches!(result, Err(Error::Network(_) | Error::Refused(1))),
                "seed {seed}"
            );
        });
    }
}

/// Rank 2 is lost while it has the exclusive lock of rank 1's part.
async fn lose_a_holder(rank: &Rank, window: &Window) {
    if rank.me == 2 {
        rank.call(window, |all, window| {
            all.lock(window, 1, Lock::Exclusive, true)
        })
        .await
        .unwrap();
        rank.call(window, |all, window| all.flush(window, Some(1)))
            .await
            .unwrap();
    }
    rank.barrier().await;
    if rank.me == 2 {
        rank.with(|_, engine| engine.transport_mut().sever());
    }
}

#[test]
fn long_accesses_behind_a_lost_holder_are_refused() {
    const COUNT: usize = 40_000;
    for (seed, action) in (0..12).zip([Action::Put, Action::Get].into_iter().cycle()) {
        run(seed, 3, Some(Reach::Emulated), async |rank| {
            let window = rank.allocate(8 * COUNT).await;
            lose_a_holder(rank, &window).await;
            if rank.me == 0 {
                let (data, mut found) = (vec![1u64; COUNT], vec![0; COUNT]);
                rank.call(&window, |all, window| {
                    all.lock(window, 1, Lock::Shared, true)
                })
                .await
                .unwrap();
                rank.access(&window, action, words(1, 0, COUNT), &data, &mut found)
                    .await
                    .unwrap();
                rank.call(&window, |all, window| all.unlock(window, Some(1)))
                    .await
                    .unwrap_err();
            }
            rank.barrier().await;
            assert!(!own::<u64>(&window).contains(&1), "seed {seed}");
        });
    }
}

#[test]
fn a_lock_of_all_ranks_that_fails_holds_none() {
    for seed in 0..10 {
        run(seed, 3, Some(Reach::Emulated), async |rank| {
            let window = rank.allocate(8).await;
            lose_a_holder(rank, &window).await;
            // Rank 1 finds the holder in its own queue, and rank 0 is told of it.
            let (trier, other) = (seed as u32 % 2, 1 - seed as u32 % 2);
            if rank.me == trier {
                rank.call(&window, |all, window| all.lock_all(window, true))
                    .await
                    .unwrap_err();
                let put = rank.access(&window, Action::Put, words(other, 0, 1), &[1u64], &mut []);
                assert_eq!(misuse(put.await), Misuse::NoAccess(other));
                rank.call(&window, Windows::settle).await.unwrap();
            }
            rank.barrier().await;
            if rank.me == 0 {
                // Any lock that had to wait would fail.
                let lock = rank.call(&window, |all, window| {
                    all.lock(window, 0, Lock::Exclusive, true)
                });
                lock.await.unwrap();
            }
        });
    }
}

#[test]
fn a_batch_of_noise_is_answered_and_stays_inside_the_window() {
    let mut memory = [0u8; 3 * 64];
    let middle = &raw mut memory[64..128];
    run(0, 2, Some(Reach::Emulated), async |rank| {
        let window = rank.open(Backing::Given(middle)).await;
        for _ in 0..if rank.me == 0 { 2000 } else { 0 } {
            // Small numbers in the places of a record's fields get past its first checks.
            let mut batch = vec![0; 32 + rank.rng.borrow_mut().usize(..200)];
            for (at, limit) in [
                (0, 5),
                (1, 5),
                (2, 22),
                (3, 13),
                (8, 80),
                (16, 40),
                (24, 4),
                (28, 40),
            ] {
                batch[at] = rank.rng.borrow_mut().u8(..limit);
            }
            batch[4] = 1;
            batch[32..].fill(0xff);
            let (peer, context) = (Peer(1), Config::default().context);
            let envelope = Envelope {
                peer,
                context,
                tag: Tag(0),
                word: 1,
            };
            let reply = Pattern {
                tag: Some(Tag(1)),
                ..envelope.into()
            };
            let id = rank.with(|_, engine| {
                let _ = engine.send(envelope, batch.leak(), Mode::Standard);
                engine.recv(reply, &mut [])
            });
            rank.until(|_, engine| {
                engine
                    .poll_recv(id)
                    .map_or(std::task::Poll::Pending, |_| ().into())
            })
            .await;
        }
        rank.barrier().await;
        assert!(own::<u8>(&window).iter().any(|&byte| byte != 0));
    });
    assert_eq!([&memory[..64], &memory[128..]], [[0; 64]; 2]);
}

#[test]
fn a_foreign_operation_needs_its_function_on_both_sides() {
    run(0, 2, Some(Reach::Emulated), async |rank| {
        let window = rank.allocate(8).await;
        if rank.me == 0 {
            let foreign = Action::Accumulate(Op::Foreign(0));
            let accumulate = || rank.access(&window, foreign, words(1, 0, 1), &[1u64], &mut []);
            rank.call(&window, |all, window| all.lock_all(window, true))
                .await
                .unwrap();
            assert!(matches!(accumulate().await, Err(Error::Operand(8))));
            rank.with(|all, _| all.define_foreign(|_, from, to| to.copy_from_slice(from)));
            accumulate().await.unwrap();
            let unlocked = rank
                .call(&window, |all, window| all.unlock(window, None))
                .await;
            assert!(matches!(unlocked, Err(Error::Refused(1))));
        }
        rank.free(window).await;
    });
}
