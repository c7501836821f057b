use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::thread;
use std::time::Duration;

use mpi_facade::op::Sum;
use mpi_facade::raw::Lock;
use mpi_facade::{Mpi, Rank, Result, Tag};

use crate::{noise, ring};

#[test]
fn threads_exchange_and_make_communicators_at_once() {
    Mpi::with_ranks(3).multithreaded().run_in_threads(|world| {
        let parents = (0..4)
            .map(|_| world.duplicate())
            .collect::<Result<Vec<_>>>()?;
        let (left, right) = ring(world);
        thread::scope(|threads| {
            let work = |(tag, parent): (u32, mpi_facade::Comm<_>)| -> Result<()> {
                let mut naps = fastrand::Rng::with_seed((tag * 3 + world.rank().0).into());
                for round in 0..40 {
                    // Long enough for the others to fall asleep.
                    if naps.u8(..16) == 0 {
                        thread::sleep(Duration::from_millis(8));
                    }
                    let data = noise(tag.into(), 1 << (round % 20));
                    let mut into = vec![0u8; data.len()];
                    world.send_recv(&data, right, &mut into, left, Tag(tag))?;
                    assert!(into == data);
                    let child = parent
                        .create_group(parent.group(), Tag(0))?
                        .unwrap()
                        .duplicate()?;
                    assert_eq!(
                        child.start().allreduce_in_place(vec![tag], Sum)?.wait()?,
                        [3 * tag]
                    );
                }
                Ok(())
            };
            let workers: Vec<_> = (0..)
                .zip(parents)
                .map(|job| threads.spawn(move || work(job)))
                .collect();
            workers
                .into_iter()
                .try_for_each(|worker| worker.join().unwrap())
        })
    });
}

#[test]
fn two_pairs_of_leaders_connect_the_same_groups_with_one_tag_at_once() {
    Mpi::with_ranks(4).multithreaded().run_in_threads(|world| {
        let half = world.rank().0 / 2;
        let side = world.split(half, 0)?.unwrap();
        let sides = [(0, side.duplicate()?), (1, side)];
        thread::scope(|threads| {
            for (leader, side) in &sides {
                let theirs = Rank(2 * (1 - half) + leader);
                threads.spawn(move || {
                    for _ in 0..20 {
                        let inter = side.connect(Rank(*leader), world, theirs, Tag(0)).unwrap();
                        let mut sum = [0];
                        inter.allreduce(&[*leader], &mut sum, Sum).unwrap();
                        assert_eq!(sum, [2 * leader]);
                    }
                });
            }
        });
        Ok(())
    });
}

#[test]
fn a_thread_wakes_another_that_sleeps_on_its_message() {
    Mpi::with_ranks(1).multithreaded().run_in_threads(|world| {
        let me = world.rank();
        thread::scope(|threads| {
            let sleepers =
                [0, 1, 2].map(|tag| threads.spawn(move || world.recv_vec::<u32>(me, Tag(tag))));
            for (tag, sleeper) in (0..).zip(sleepers) {
                thread::sleep(Duration::from_millis(20));
                world.send(&[tag], me, Tag(tag))?;
                assert_eq!(sleeper.join().unwrap()?.0, [tag]);
            }
            Ok(())
        })
    });
}

#[test]
#[should_panic = "the solver diverged"]
fn a_panic_with_buffers_in_flight_stops_a_thread_that_sleeps() {
    Mpi::with_ranks(1).multithreaded().run_in_threads(|world| {
        thread::scope(|threads| {
            threads.spawn(|| world.probe(world.rank(), Tag(0)));
            thread::sleep(Duration::from_millis(20));
            world.scope(|_| -> Result<()> { panic!("the solver diverged") })
        })
    });
}

#[test]
fn a_reduction_that_starts_a_collective_on_its_communicator_gets_an_error() {
    let sums = Mpi::with_ranks(2).multithreaded().run_in_threads(|world| {
        world.allreduce_one(1, |a: u8, b: u8| world.barrier().map_or(a + b, |()| 0))
    });
    assert_eq!(sums, [2, 2]);
}

#[test]
fn a_lock_keeps_out_a_thread_that_it_favoured() {
    let (lock, count, stop) = (Lock::new(), AtomicU64::new(0), AtomicBool::new(false));
    // Not one atomic step, so that it loses counts if two threads are inside.
    let step = || {
        let _held = lock.hold().unwrap();
        let before = count.load(Relaxed);
        assert!(lock.hold().is_none());
        count.store(before + 1, Relaxed);
    };
    let intrusions = 100;
    let steps = thread::scope(|threads| {
        let busy = threads.spawn(|| {
            (0..)
                .take_while(|_| !stop.load(Relaxed))
                .map(|_: u64| step())
                .count()
        });
        for _ in 0..intrusions {
            let favoured_by = count.load(Relaxed) + 5000;
            while count.load(Relaxed) < favoured_by && !busy.is_finished() {
                thread::sleep(Duration::from_micros(100));
            }
            step();
        }
        stop.store(true, Relaxed);
        busy.join().unwrap()
    });
    assert_eq!(count.into_inner(), steps as u64 + intrusions);
}
