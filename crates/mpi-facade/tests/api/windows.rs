//! Windows.

use std::panic::{AssertUnwindSafe, catch_unwind};

use mpi_facade::op::{Max, Sum};
use mpi_facade::raw::window::Error;
use mpi_facade::{ErrorKind, Mpi, Rank, Result, Window};

use crate::{noise, on, ring};

#[test]
fn puts_and_gets_move_parts_of_any_size() {
    on(&[1, 2, 3], |world| {
        let (left, right) = ring(world);
        for len in [0, 1, 8, 100_000] {
            let mut window = world.window::<u8>(len + 3)?;
            let data = noise(world.rank().0.into(), len);
            window.lock(right, |part| part.put(3, &data))?;
            world.barrier()?;
            let own = window.with_own(|own| own.to_vec())?;
            assert_eq!(
                (&own[..3], &own[3..]),
                (&[0; 3][..], &noise(left.0.into(), len)[..])
            );
            let mut back = vec![0; len];
            window.lock(right, |part| part.get(3, &mut back))?;
            assert_eq!(back, data);
            window.free()?;
        }
        Ok(())
    });
}

#[test]
fn an_exclusive_lock_keeps_others_out() {
    on(&[2, 5], |world| {
        let mut window = world.window::<u32>(usize::from(world.rank() == Rank(0)))?;
        for _ in 0..100 {
            window.lock(Rank(0), |part| {
                let mut count = [0];
                part.get(0, &mut count)?;
                std::thread::yield_now();
                part.put(0, &[count[0] + 1])
            })?;
        }
        world.barrier()?;
        let own = window.with_own(|own| own.to_vec())?;
        assert!(own.iter().all(|&count| count == 100 * world.size()));
        assert_eq!(window.len(Rank(0))?, 1);
        window.free()
    });
}

#[test]
fn single_and_vector_accumulates_are_atomic_together() {
    const LEN: usize = 20_000;
    on(&[1, 4], |world| {
        let mut window = world.window::<u64>(LEN + 2)?;
        let (ones, me) = (vec![1; LEN], u64::from(world.rank().0) + 1);
        let won = window.share(|atomics| {
            for _ in 0..10 {
                atomics.accumulate(Rank(0), 0, &ones, Sum)?;
                (0..50).try_for_each(|_| atomics.fetch(Rank(0), 7, 1, Sum).map(drop))?;
            }
            atomics.accumulate(Rank(0), LEN, &[me], Max)?;
            Ok(atomics.compare_swap(Rank(0), LEN + 1, 0, me)? == 0)
        })?;
        world.barrier()?;
        let mut all = vec![0; LEN + 2];
        window.share(|atomics| atomics.load(Rank(0), 0, &mut all))?;
        let size = u64::from(world.size());
        assert_eq!([all[0], all[7], all[LEN]], [10 * size, 510 * size, size]);
        assert_eq!(won, all[LEN + 1] == me);
        window.free()
    });
}

#[test]
fn an_access_out_of_range_fails_and_the_lock_is_released() {
    on(&[2], |world| {
        let mut window = world.window::<u16>(4)?;
        let error = window
            .lock(Rank(0), |part| part.put(3, &[1, 2]))
            .unwrap_err();
        let range = |error: &Error| {
            matches!(
                error,
                Error::Range {
                    start: 6,
                    end: 10,
                    len: 8,
                    ..
                }
            )
        };
        assert!(matches!(error.kind(), ErrorKind::Window(error) if range(error)));
        assert!(window.lock(Rank(2), |_| Ok(())).is_err());
        window.share(|atomics| atomics.store(Rank(0), 3, &[1]))
        // The window is left for the end of the job.
    });
}

#[test]
fn threads_wait_for_locks_of_their_own_windows_at_once() {
    let counts = Mpi::with_ranks(3).multithreaded().run_in_threads(|world| {
        let mut windows = [world.window::<u64>(1)?, world.window(1)?];
        std::thread::scope(|scope| {
            for window in &mut windows {
                scope.spawn(move || {
                    for _ in 0..100 {
                        let add = window.lock(Rank(0), |part| {
                            let mut count = [0];
                            part.get(0, &mut count)?;
                            part.put(0, &[count[0] + 1])
                        });
                        add.unwrap();
                    }
                });
            }
        });
        world.barrier()?;
        Ok(windows.map(|mut window| window.with_own(|own| own[0]).unwrap()))
    });
    assert_eq!(counts, [[300; 2], [0; 2], [0; 2]]);
}

#[test]
#[should_panic = "the forged card went unanswered"]
fn collectives_of_the_program_cannot_stand_in_for_those_of_a_window() {
    const CARD: usize = size_of::<mpi_window::Card>();
    on(&[2], |world| {
        if world.rank() == Rank(0) {
            let _forged = world.window::<u8>(1)?;
            panic!("it made a window from a forged card");
        }
        // These stand in for the check of the elements' type, and for the start of the window.
        world.allreduce_in_place(&mut [0u64; 2], Max)?;
        world.barrier()?;
        let copy = world.duplicate()?;
        let cards = copy.start().allgather(vec![0u8; CARD], vec![0; 2 * CARD])?;
        for _ in 0..100 {
            assert!(!cards.is_complete());
            std::thread::sleep(std::time::Duration::from_millis(1));
        }
        panic!("the forged card went unanswered");
    });
}

#[test]
fn a_caught_panic_releases_the_lock() {
    type Work = fn(&mut Window<u32>) -> Result<()>;
    on(&[1, 2], |world| {
        let mut window = world.window::<u32>(1)?;
        let works: [Work; 3] = [
            |window| window.lock(Rank(0), |_| panic!("handled")),
            |window| window.share(|_| panic!("handled")),
            |window| window.with_own(|_| panic!("handled")),
        ];
        for work in works {
            let panic = catch_unwind(AssertUnwindSafe(|| work(&mut window))).unwrap_err();
            assert_eq!(panic.downcast_ref(), Some(&"handled"));
            window.share(|atomics| atomics.accumulate(Rank(0), 0, &[1], Sum))?;
        }
        world.barrier()?;
        let mut count = [0];
        window.lock(Rank(0), |part| part.get(0, &mut count))?;
        assert_eq!(count, [3 * world.size()]);
        window.free()
    });
}

#[test]
fn ranks_that_name_different_elements_get_no_window() {
    on(&[3], |world| {
        let error = match world.rank() {
            Rank(1) => world.window::<f32>(1).map(drop),
            _ => world.window::<u32>(1).map(drop),
        };
        assert!(error.unwrap_err().to_string().contains("some other type"));
        world.window::<f32>(1)?.free()
    });
}
