//! Epochs that are open at the same time.

use eager_rndv::Reach;
use mpi_group::Group;
use mpi_window::{Action, Backing, Lock, Windows};

use crate::job::{own, run};
use crate::{SUM, words};

#[test]
fn locks_that_all_take_in_one_order_cannot_deadlock() {
    for seed in 0..40 {
        run(seed, 3, None, async |rank| {
            let window = rank.allocate(8).await;
            for target in 0..3 {
                rank.call(&window, |all, window| {
                    all.lock(window, target, Lock::Exclusive, true)
                })
                .await
                .unwrap();
            }
            for target in (0..3).map(|target| words(target, 0, 1)) {
                rank.access(&window, Action::Accumulate(SUM), target, &[1u64], &mut [])
                    .await
                    .unwrap();
            }
            rank.call(&window, |all, window| all.flush(window, None))
                .await
                .unwrap();
            for target in 0..3 {
                rank.call(&window, |all, window| all.unlock(window, Some(target)))
                    .await
                    .unwrap();
            }
            rank.barrier().await;
            assert_eq!(own::<u64>(&window), [3], "seed {seed}");
            rank.free(window).await;
        });
    }
}

#[test]
fn a_flush_completes_what_was_put_before_a_post() {
    for seed in 0..20 {
        let mut memory = [0u64; 2];
        let start = memory.as_mut_ptr();
        run(seed, 2, Some(Reach::Emulated), async |rank| {
            let part = start.wrapping_add(rank.me as usize).cast();
            let part = std::ptr::slice_from_raw_parts_mut(part, 8);
            let window = rank.open(Backing::Given(part)).await;
            let other = Group::single(1 - rank.me);
            if rank.me == 0 {
                rank.call(&window, |all, window| {
                    all.lock(window, 1, Lock::Shared, false)
                })
                .await
                .unwrap();
                rank.access(&window, Action::Put, words(1, 0, 1), &[7u64], &mut [])
                    .await
                    .unwrap();
                rank.with(|all, engine| all.post(engine, &window, &other, true))
                    .unwrap();
                rank.call(&window, |all, window| all.flush(window, Some(1)))
                    .await
                    .unwrap();
                // SAFETY: it is rank 1's part, and all ranks run on this thread.
                assert_eq!(unsafe { start.add(1).read() }, 7, "seed {seed}");
                rank.call(&window, |all, window| all.unlock(window, Some(1)))
                    .await
                    .unwrap();
                rank.call(&window, Windows::wait).await.unwrap();
            } else {
                rank.call(&window, |all, window| all.start(window, &other, true))
                    .await
                    .unwrap();
                rank.call(&window, Windows::complete).await.unwrap();
            }
            rank.free(window).await;
        });
    }
}
