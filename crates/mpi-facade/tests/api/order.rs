//! Collectives stay in the same order on every rank, or fail.

use std::sync::mpsc;
use std::thread;

use mpi_facade::op::Sum;
use mpi_facade::{Axis, Comm, Mpi, Multi, Rank, Result, Root, Tag};

use crate::on;

type Call = fn(&Comm<Multi>) -> Result<()>;

fn is_race<R>(result: Result<R>) -> bool {
    result.is_err_and(|error| error.to_string().contains("two threads"))
}

fn elsewhere<R: Send>(work: impl FnOnce() -> R + Send) -> R {
    thread::scope(|threads| threads.spawn(work).join().unwrap())
}

#[test]
fn threads_that_race_collectives_never_get_a_wrong_sum() {
    Mpi::with_ranks(2).multithreaded().run_in_threads(|world| {
        thread::scope(|threads| {
            for k in 0..8u32 {
                threads.spawn(move || assert!(is_race(world.allreduce_one(k, Sum))));
            }
        });
        Ok(())
    });
}

#[test]
fn threads_that_take_turns_in_another_order_on_each_rank_get_errors() {
    Mpi::with_ranks(2).multithreaded().run_in_threads(|world| {
        let used = world.duplicate()?;
        used.barrier()?;
        let me = world.rank().0;
        for comm in [world, &used] {
            for k in [me, 1 - me] {
                assert!(is_race(elsewhere(|| comm.allreduce_one(k, Sum))));
            }
            assert!(is_race(comm.allreduce_one(1, Sum)));
        }
        Ok(())
    });
}

#[test]
fn every_kind_of_collective_call_fails_on_a_second_thread() {
    let calls: [Call; 12] = [
        |comm| comm.barrier(),
        |comm| comm.start().barrier()?.wait(),
        |comm| comm.scope(|s| s.allreduce_in_place(vec![1], Sum).map(drop)),
        |comm| comm.start().on(comm)?.barrier().map(drop),
        |comm| comm.duplicate().map(drop),
        |comm| comm.split(0, 0).map(drop),
        |comm| comm.split_by_host().map(drop),
        |comm| comm.create(comm.group()).map(drop),
        |comm| comm.connect(Rank(0), comm, Rank(1), Tag(0)).map(drop),
        |comm| comm.grid([]).map(drop),
        |comm| comm.graph(&[], &[]).map(drop),
        |comm| comm.window::<u8>(1)?.free(),
    ];
    Mpi::with_ranks(2).multithreaded().run_in_threads(|world| {
        for (index, call) in calls.iter().enumerate() {
            let copy = world.duplicate()?;
            copy.barrier()?;
            assert!(is_race(elsewhere(|| call(&copy))), "call {index}");
        }
        let group = || world.create_group(world.group(), Tag(0));
        assert!(group()?.is_some() && is_race(elsewhere(group)));
        Ok(())
    });
}

#[test]
fn a_rank_whose_threads_race_fails_the_call_of_one_whose_threads_do_not() {
    Mpi::with_ranks(2).multithreaded().run_in_threads(|world| {
        let sum = || world.allreduce_one(1, Sum);
        match world.rank() {
            Rank(0) => assert!(is_race(elsewhere(sum)) && is_race(sum())),
            _ => assert!(sum().is_err() && sum().is_err()),
        }
        Ok(())
    });
}

#[test]
fn a_duplicate_that_one_rank_refuses_to_a_second_thread_keeps_nobody_waiting() {
    // The first and second duplicates take an exchange, and the third takes none.
    for earlier in 0..3 {
        Mpi::with_ranks(2).multithreaded().run_in_threads(|world| {
            (0..earlier).try_for_each(|_| world.duplicate().map(drop))?;
            if world.rank() == Rank(0) {
                assert!(is_race(elsewhere(|| world.duplicate())));
                return world.recv(&mut [0u8], Rank(1), Tag(0)).map(drop);
            }
            assert!(world.duplicate().and_then(|copy| copy.barrier()).is_err());
            world.send(&[0u8], Rank(0), Tag(0))
        });
    }
}

#[test]
fn a_call_that_a_second_thread_overlaps_withholds_its_sum() {
    Mpi::with_ranks(2).multithreaded().run_in_threads(|world| {
        let (copy, me) = (world.duplicate()?, world.rank());
        let (results, first) = mpsc::channel();
        thread::scope(|threads| {
            // Rank 1 calls only after one of rank 0's two threads has been refused.
            for _ in 0..2 - me.0 {
                threads.spawn(|| {
                    if me == Rank(1) {
                        world.recv(&mut [0u8], Rank(0), Tag(0)).unwrap();
                    }
                    results.send(copy.allreduce_one(1, Sum)).unwrap();
                });
            }
            if me == Rank(0) {
                assert!(is_race(first.recv().unwrap()));
                world.send(&[0u8], Rank(1), Tag(0))?;
                assert!(is_race(first.recv().unwrap()));
            }
            Ok(())
        })
    });
}

#[test]
fn a_root_that_handles_its_own_bad_argument_gets_no_stale_data() {
    type Refused = fn(&Comm, u32) -> Result<()>;
    let calls: [Refused; 5] = [
        |world, me| world.gather(&[me], &mut [0], Rank(0)),
        |world, me| world.gatherv(&[me], &mut [0], &[1, 1], Rank(0)),
        |world, me| world.reduce(&[me], &mut [], Sum, Rank(0)),
        |world, me| world.reduce(&[me], &mut [], |a, b| a + b, Rank(0)),
        |world, me| {
            let request = world.start().gather(vec![me], vec![0], Rank(0))?;
            request.wait().map(drop)
        },
    ];
    on(&[2], |world| {
        let me = world.rank().0;
        for (round, call) in (1..).zip(calls) {
            assert!(call(world, me).is_err() || me == 1);
            let mut all = [0; 2];
            world.gather(&[10 * round + me], &mut all, Rank(0))?;
            assert!(me == 1 || all == [10 * round, 10 * round + 1], "{all:?}");
        }
        Ok(())
    });
}

#[test]
fn a_refused_call_fails_on_the_ranks_that_need_it() {
    on(&[2, 5], |world| {
        let (me, size) = (world.rank().0, world.size());
        let len = if me == 1 { 2 } else { 1 };
        assert!(world.allreduce(&[me], &mut vec![0; len], Sum).is_err());
        assert_eq!(world.allreduce_one(1, Sum)?, size);
        Ok(())
    });
}

#[test]
fn a_refused_grid_leaves_later_communicators_in_step() {
    on(&[2], |world| {
        let me = world.rank().0;
        let axis = Axis {
            length: 2 * me,
            periodic: false,
        };
        assert!(world.grid([axis]).is_err() || me == 1);
        assert_eq!(world.duplicate()?.allreduce_one(1, Sum)?, 2);
        Ok(())
    });
}

#[test]
fn a_refused_call_between_groups_keeps_their_order() {
    on(&[3], |world| {
        let is_root = world.rank() == Rank(0);
        let side = world.split(u32::from(is_root), 0)?.unwrap();
        let inter = side.connect(Rank(0), world, Rank(is_root.into()), Tag(0))?;
        let root = if is_root {
            Root::Here
        } else {
            Root::Remote(Rank(0))
        };
        assert!(inter.gather(&[1u8], &mut [0; 3], root).is_err() || !is_root);
        let mut all = [0; 2];
        inter.gather(&[2u8], &mut all, root)?;
        assert!(!is_root || all == [2, 2], "{all:?}");
        Ok(())
    });
}
