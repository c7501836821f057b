//! Collectives and constructors that are refused, disagree, overlap or unwind.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::ptr::NonNull;
use std::sync::Barrier;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::thread;

use mpi_runtime::{
    Buffers, Collective, Comm, ErrorKind, Group, Mode, Operation, Rank, Reduction, Result, Runtime,
    Tag,
};

use crate::job;

/// Too long to be sent before its receive is posted.
const LONG: usize = 1 << 20;

/// Runs `program` on each path at once. Finalize must then find nothing left over.
fn on_ranks(ranks: u32, program: impl Fn(&Runtime, &Comm, u32) + Sync) {
    let rank = |mpi: &job::Mpi| program(&mpi.runtime, &mpi.world, mpi.rank());
    thread::scope(|scope| {
        for path in job::PATHS {
            scope.spawn(move || job::run(ranks, path, |parts| parts.threads(true), rank));
        }
    });
}

/// `data` must be as long as the collective says.
fn run(mpi: &Runtime, comm: &Comm, collective: Collective<'_>, data: &mut [u8]) -> Result<()> {
    // SAFETY: every caller passes enough bytes.
    unsafe { mpi.run(comm, &collective, Buffers::in_place(data.as_mut_ptr())) }
}

fn count(mpi: &Runtime, comm: &Comm) -> Result<u8> {
    let (mut one, reduction) = ([1], Reduction::of::<u8>(Operation::Sum).unwrap());
    run(
        mpi,
        comm,
        Collective::Allreduce { len: 1, reduction },
        &mut one,
    )
    .map(|()| one[0])
}

#[track_caller]
fn assert_blames<T>(result: Result<T>, rank: u32) {
    let error = result.err().expect("it needed that rank");
    let blames =
        matches!(error.kind(), ErrorKind::CollectiveFailed(failure) if failure.rank().0 == rank);
    assert!(blames, "{error}");
}

#[test]
fn a_gather_after_a_refused_one_gets_its_own_data() {
    on_ranks(3, |mpi, world, me| {
        for block in [1, LONG] {
            let gather = |root| Collective::Gather {
                root: Rank(root),
                block,
            };
            let root = if me == 0 { 9 } else { 0 };
            let refused = run(mpi, world, gather(root), &mut vec![10; 3 * block]);
            assert_eq!(refused.is_err(), me == 0);
            let mut all = vec![20 + me as u8; 3 * block];
            run(mpi, world, gather(0), &mut all).unwrap();
            assert!(me != 0 || all == [20, 21, 22].map(|byte| vec![byte; block]).concat());
        }
    });
}

#[test]
fn every_form_of_refusal_reaches_the_others_through_the_tree() {
    on_ranks(6, |mpi, world, me| {
        if me == 4 {
            (0..2).for_each(|_| mpi.refuse(world));
            mpi.refuse_persistent(world);
        } else {
            assert_blames(count(mpi, world), 4);
            // SAFETY: a barrier touches no memory.
            let (started, prepared) = unsafe {
                let started = mpi.start(world, &Collective::Barrier, Buffers::NONE);
                (
                    started,
                    mpi.prepare(world, &Collective::Barrier, Buffers::NONE)
                        .unwrap(),
                )
            };
            assert_blames(mpi.wait(started.unwrap()), 4);
            (0..2).for_each(|_| assert_blames(mpi.wait(mpi.restart(&prepared).unwrap()), 4));
            mpi.release(prepared);
        }
        assert_eq!(count(mpi, world).unwrap(), 6);
    });
}

#[test]
fn refused_constructors_keep_the_ids_in_step() {
    on_ranks(3, |mpi, world, me| {
        // Some of these duplicates need an exchange, and some find an ID in reserve.
        for round in 0..9 {
            if me == 1 {
                mpi.refuse_duplicate(world);
                (0..2).for_each(|_| mpi.refuse(world));
            } else {
                match mpi.duplicate(world) {
                    Ok(copy) if round < 3 => assert_blames(count(mpi, &copy), 1),
                    Ok(_) => {}
                    failed => assert_blames(failed, 1),
                }
                assert_blames(mpi.split(world, Some(0), 0), 1);
                assert_blames(mpi.create(world, world.group()), 1);
            }
            assert_eq!(count(mpi, &mpi.duplicate(world).unwrap()).unwrap(), 3);
        }
    });
}

#[test]
fn a_bad_group_fails_only_those_who_need_its_rank() {
    on_ranks(3, |mpi, world, me| {
        let members = [&[0, 1][..], &[9], &[2]][me as usize];
        let made = mpi.create(world, &Group::new(members.iter().copied()).unwrap());
        match me {
            0 => assert_eq!(made.unwrap_err().to_string(), "rank 1 gave a bad argument"),
            _ => assert_eq!(made.is_err(), me == 1),
        }
    });
}

#[test]
fn a_leaders_bad_argument_reaches_the_other_group() {
    on_ranks(4, |mpi, world, me| {
        let side = mpi.split(world, Some(me / 2), 0).unwrap().unwrap();
        let bridge = Some((world, Rank(2 - me / 2 * 2)));
        let connect = || mpi.connect(&side, Rank(0), bridge, Tag(5));
        for (leader, tag) in [(0, None), (7, Some(Tag(5))), (0, Some(Tag(5)))] {
            if me == 0 {
                mpi.refuse_connect(&side, Rank(leader), bridge, tag);
            } else {
                let error = connect().unwrap_err().to_string();
                let culprit = if me == 1 {
                    "rank 0 gave"
                } else {
                    "rank 0 of the other group"
                };
                assert!(error.starts_with(culprit), "{error}");
            }
        }
        mpi.refuse_connect(&side, Rank(0), bridge, None);
        let between = connect().unwrap();
        match me {
            3 => mpi.refuse(&between),
            _ => assert!(mpi.merge(&between, false).is_err()),
        }
        assert_eq!(count(mpi, &mpi.merge(&between, false).unwrap()).unwrap(), 4);
    });
}

#[test]
fn ranks_that_name_each_other_as_root_are_told_so() {
    on_ranks(2, |mpi, world, me| {
        let broadcast = Collective::Broadcast {
            root: Rank(1 - me),
            len: 1,
        };
        let error = run(mpi, world, broadcast, &mut [0])
            .unwrap_err()
            .to_string();
        assert!(
            error.contains("with root 0") && error.contains("with root 1"),
            "{error}"
        );
        // SAFETY: no byte is ever sent, and the buffer outlives the wait.
        let (mut byte, started) = ([0], |buffers| unsafe {
            mpi.start(world, &broadcast, buffers)
        });
        let request = started(Buffers::in_place(byte.as_mut_ptr())).unwrap();
        while mpi
            .test(|done| done.is_complete(&request).then_some(()))
            .is_none()
        {}
        assert!(matches!(
            mpi.wait(request).unwrap_err().kind(),
            ErrorKind::Mismatch(_)
        ));
        assert_eq!(count(mpi, world).unwrap(), 2);
    });
}

#[test]
fn a_slow_rank_is_not_accused() {
    on_ranks(3, |mpi, world, me| {
        let start = std::time::Instant::now();
        while me == 2 && start.elapsed().as_millis() < 2500 {
            mpi.poll();
            thread::sleep(std::time::Duration::from_micros(100));
        }
        assert_eq!(count(mpi, world).unwrap(), 3);
    });
}

#[test]
fn a_thread_held_in_a_reduction_stops_no_message_and_admits_no_other_collective() {
    on_ranks(2, |mpi, world, me| {
        for blocks in [true, false] {
            let (entered, released) = (Barrier::new(2), Barrier::new(2));
            let add = |left: &[u8], right: &mut [u8]| {
                entered.wait();
                released.wait();
                right[0] += left[0];
            };
            thread::scope(|scope| {
                scope.spawn(|| {
                    let (mut sum, reduction) = ([1], Reduction::user(1, true, &add));
                    let allreduce = Collective::Allreduce { len: 1, reduction };
                    if blocks {
                        run(mpi, world, allreduce, &mut sum).unwrap();
                    } else {
                        // SAFETY: the buffer and the function outlive the wait.
                        let started = unsafe {
                            mpi.start(world, &allreduce, Buffers::in_place(sum.as_mut_ptr()))
                        };
                        mpi.wait(started.unwrap()).unwrap();
                    }
                    assert_eq!(sum, [2]);
                });
                entered.wait();
                if blocks {
                    let error = count(mpi, world).unwrap_err().to_string();
                    assert!(error.contains("another call is in a collective"), "{error}");
                    assert!(mpi.duplicate(world).is_err());
                }
                let (other, mut heard) = (Rank(1 - me), [0]);
                let (data, into) = (NonNull::from(&[7_u8][..]), NonNull::from(&mut heard[..]));
                // SAFETY: both buffers outlive their calls.
                unsafe {
                    mpi.send(world, other, Tag(0), data, Mode::Standard)
                        .unwrap();
                    mpi.recv(world, Some(other), None, into).unwrap();
                }
                released.wait();
                assert_eq!(heard, [7]);
            });
        }
    });
}

#[test]
fn a_reduction_that_unwinds_fails_its_collective_alone() {
    on_ranks(4, |mpi, world, me| {
        let throw = |_: &[u8], _: &mut [u8]| {
            if me == 2 {
                resume_unwind(Box::new("thrown"));
            }
        };
        for blocks in [true, false] {
            let (mut data, reduction) = (vec![0; LONG], Reduction::user(1, true, &throw));
            let allreduce = Collective::Allreduce {
                len: LONG,
                reduction,
            };
            let buffers = Buffers::in_place(data.as_mut_ptr());
            // SAFETY: the buffer and the function outlive the collective.
            let result = unsafe {
                match blocks {
                    true => mpi.run(world, &allreduce, buffers),
                    false => mpi
                        .wait(mpi.start(world, &allreduce, buffers).unwrap())
                        .map(drop),
                }
            };
            match result.as_ref().map_err(|error| error.kind()) {
                Err(ErrorKind::Panicked(panic)) if me == 2 => {
                    let payload = catch_unwind(|| panic.resume()).unwrap_err();
                    assert_eq!(payload.downcast_ref(), Some(&"thrown"));
                }
                _ => assert_blames(result, 2),
            }
            assert_eq!(count(mpi, world).unwrap(), 4);
        }
    });
}

/// After a halt the owner of the buffers unwinds, and frees them.
#[test]
fn a_halt_waits_for_another_thread_to_leave_a_reduction() {
    let entered = Barrier::new(4);
    let parts = |_, parts: mpi_runtime::Builder| parts.threads(true);
    job::build(2, job::Path::SharedMemory, parts, |mpi| {
        let job::Mpi { runtime, world } = mpi.unwrap();
        let has_left = AtomicBool::new(false);
        let dawdle = |_: &[u8], _: &mut [u8]| {
            entered.wait();
            thread::sleep(std::time::Duration::from_millis(200));
            has_left.store(true, SeqCst);
        };
        let (mut data, reduction) = ([0], Reduction::user(1, true, &dawdle));
        let (call, buffers) = (
            Collective::Allreduce { len: 1, reduction },
            Buffers::in_place(data.as_mut_ptr()),
        );
        // SAFETY: the buffer and the function outlive both threads' calls.
        let request = unsafe { runtime.start(&world, &call, buffers) }.unwrap();
        thread::scope(|scope| {
            scope.spawn(|| drop(catch_unwind(AssertUnwindSafe(|| runtime.wait(request)))));
            entered.wait();
            runtime.halt("the test is over");
            assert!(has_left.load(SeqCst));
        });
    });
}
