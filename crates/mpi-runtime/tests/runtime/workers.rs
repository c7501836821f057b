//! Threads, and the workers that keep them apart.

use std::sync::Barrier;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::thread::{scope, sleep};
use std::time::Duration;

use mpi_runtime::{Buffers, Builder, Collective, Comm, Mode};

use crate::job::{Mpi, PATHS, Path, run};

/// Longer than a wait takes to fall asleep.
const NAP: Duration = Duration::from_millis(5);

static LONG: [u8; 1 << 20] = [7; 1 << 20];

fn threaded(parts: Builder) -> Builder {
    parts.threads(true)
}

#[test]
fn a_thread_that_holds_one_workers_lock_stops_no_other_communicator() {
    /// The runtime drops a detached request's buffers under the lock of its worker.
    struct Holder(&'static Barrier);
    impl Drop for Holder {
        fn drop(&mut self) {
            self.0.wait();
            self.0.wait();
        }
    }
    static HELD: Barrier = Barrier::new(2);

    run(1, Path::SharedMemory, threaded, |mpi| {
        let (first, second) = (mpi.duplicate(), mpi.duplicate());
        assert_ne!(first.worker(), second.worker());
        scope(|scope| {
            scope.spawn(|| {
                let request = mpi.start_recv(&first, 0);
                mpi.runtime.cancel(&request);
                mpi.runtime.detach(request, Box::new(Holder(&HELD)));
            });
            HELD.wait();
            for round in 0..100 {
                mpi.send(&second, 0, &[round], Mode::Standard).unwrap();
                assert_eq!(mpi.recv(&second, Some(0), 1).unwrap(), [round]);
            }
            // Long enough to sleep, and to look after the workers that nobody polls.
            scope.spawn(|| {
                sleep(10 * NAP);
                mpi.send(&second, 0, b"late", Mode::Standard).unwrap();
            });
            assert_eq!(mpi.recv(&second, Some(0), 4).unwrap(), b"late");
            HELD.wait();
        });
    });
}

#[test]
fn a_wait_on_one_communicator_advances_what_another_thread_left_on_another() {
    for path in PATHS {
        run(2, path, threaded, |mpi| {
            let (world, other) = (&mpi.world, mpi.duplicate());
            if mpi.rank() == 1 {
                for _ in 0..2 {
                    sleep(NAP);
                    assert_eq!(mpi.recv(&other, Some(0), LONG.len()).unwrap(), LONG);
                    mpi.send(world, 0, b"", Mode::Standard).unwrap();
                }
                return;
            }
            let left = scope(|scope| scope.spawn(|| mpi.start_send(&other, 1, &LONG)).join());
            mpi.recv(world, Some(1), 0).unwrap();
            mpi.runtime.wait(left.unwrap()).unwrap();

            let left = scope(|scope| scope.spawn(|| mpi.start_send(&other, 1, &LONG)).join());
            let answer = mpi.start_recv(world, 1);
            while (mpi
                .runtime
                .test(|now| now.is_complete(&answer).then_some(())))
            .is_none()
            {}
            mpi.runtime.wait(answer).unwrap();
            mpi.runtime.wait(left.unwrap()).unwrap();
        });
    }
}

#[test]
fn calls_that_never_wait_advance_what_was_left_on_another_communicator() {
    let calls: [fn(&Mpi, &Comm); 3] = [
        |mpi, alone| {
            mpi.send(alone, 0, b"", Mode::Standard).unwrap();
            mpi.recv(alone, Some(0), 0).unwrap();
        },
        |mpi, alone| {
            let answer = mpi.start_recv(alone, 0);
            mpi.send(alone, 0, b"", Mode::Standard).unwrap();
            mpi.runtime.wait(answer).unwrap();
        },
        |mpi, alone| {
            // SAFETY: a barrier has no buffers.
            unsafe { (mpi.runtime).run(alone, &Collective::Barrier, Buffers::NONE) }.unwrap()
        },
    ];
    for (call, by_another_thread) in calls
        .into_iter()
        .flat_map(|call| [(call, false), (call, true)])
    {
        let has_arrived = AtomicBool::new(false);
        run(2, Path::SharedMemory, threaded, |mpi| {
            let alone = mpi.runtime.split(&mpi.world, Some(mpi.rank()), 0);
            let (alone, other) = (alone.unwrap().unwrap(), mpi.duplicate());
            assert_ne!(alone.worker(), other.worker());
            if mpi.rank() == 1 {
                assert_eq!(mpi.recv(&other, Some(0), LONG.len()).unwrap(), LONG);
                return has_arrived.store(true, SeqCst);
            }
            let start = || mpi.start_send(&other, 1, &LONG);
            let left = match by_another_thread {
                true => scope(|scope| scope.spawn(start).join().unwrap()),
                false => start(),
            };
            while !has_arrived.load(SeqCst) {
                call(mpi, &alone);
            }
            mpi.runtime.wait(left).unwrap();
        });
    }
}

#[test]
fn threads_that_sleep_on_shared_and_separate_workers_all_get_their_messages() {
    for path in PATHS {
        run(2, path, threaded, |mpi| {
            // More threads than workers, so that some share one.
            let comms: Vec<_> = (0..6).map(|_| mpi.duplicate()).collect();
            let peer = 1 - mpi.rank();
            scope(|scope| {
                for (seed, comm) in (0..).zip(&comms) {
                    scope.spawn(move || {
                        let mut random = fastrand::Rng::with_seed(seed);
                        for round in 0..40u8 {
                            let bytes = vec![round; random.choice([0, 8, 300_000]).unwrap()];
                            let pause = NAP * random.u32(..3) / 2;
                            if u32::from(round % 2) == peer {
                                sleep(pause);
                                mpi.send(comm, peer, &bytes, Mode::Synchronous).unwrap();
                            } else {
                                assert_eq!(mpi.recv(comm, None, bytes.len()).unwrap(), bytes);
                            }
                        }
                    });
                }
            });
        });
    }
}
