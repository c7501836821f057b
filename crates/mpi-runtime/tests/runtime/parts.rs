//! Choosing parts and settings.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;

use collectives::{Candidate, CostModel};
use mpi_runtime::{Buffers, Builder, Collective, Mode};
use mpi_transports::tcp::{Config, Interfaces, Tcp};

use crate::job::{Mpi, Path, build, run};

fn pass(mpi: &Mpi, len: usize) {
    match mpi.rank() {
        0 => mpi
            .send(&mpi.world, 1, &vec![3; len], Mode::Standard)
            .unwrap(),
        _ => assert_eq!(mpi.recv(&mpi.world, Some(0), len).unwrap(), vec![3; len]),
    }
}

fn errors(path: Path, parts: impl Fn(u32, Builder) -> Builder + Sync) -> Vec<String> {
    build(2, path, parts, |mpi| mpi.err().expect("no job").to_string())
}

#[test]
fn the_eager_limit_can_be_set() {
    let parts = |parts: Builder| parts.settings(|settings| settings.eager_limit = Some(100));
    run(2, Path::SharedMemory, parts, |mpi| {
        [100, 101].into_iter().for_each(|len| pass(mpi, len));
        let sends = ["eager_sends", "rendezvous_sends"].map(|name| mpi.counter(name));
        assert_eq!(sends, [u64::from(mpi.rank() == 0); 2]);
    });
}

#[test]
fn long_messages_between_simulated_hosts_are_not_copied() {
    run(
        2,
        Path::SimulatedRdma,
        |parts| parts,
        |mpi| {
            pass(mpi, 1 << 20);
            assert_eq!(mpi.counter("zero_copy_bytes"), u64::from(mpi.rank()) << 20);
        },
    );
}

#[test]
fn a_network_that_one_rank_cannot_open_is_passed_over_by_all() {
    for (broken, counter) in [(None, "tcp_frames_sent"), (Some(1), "rdma_frames_sent")] {
        let open = move |me: eager_rndv::Peer| {
            let interfaces = Interfaces::loopback();
            let tcp = Tcp::open(
                me,
                &Config {
                    interfaces,
                    ..Config::default()
                },
            )
            .unwrap();
            Some(tcp)
                .filter(|_| broken != Some(me.0))
                .ok_or("its cable is out")
        };
        run(
            2,
            Path::SimulatedRdma,
            |parts| parts.network("own", open),
            |mpi| {
                pass(mpi, 8);
                assert!(mpi.counter(counter) > 0 || mpi.rank() == 1);
            },
        );
    }
}

#[test]
fn with_no_network_left_every_rank_learns_why() {
    let parts = |me, parts: Builder| match me {
        1 => parts.rdma_device(|| Err::<rdma_device::sim::SimDevice, _>("its cable is out")),
        _ => parts,
    };
    let expected = "cannot reach every rank: rank 1 cannot use RDMA: its cable is out";
    assert_eq!(errors(Path::SimulatedRdma, parts), [expected; 2]);
}

#[test]
fn ranks_whose_settings_differ_do_not_start() {
    let parts = |me, parts: Builder| parts.settings(|settings| settings.engine.budget >>= me);
    for error in errors(Path::SharedMemory, parts) {
        assert!(
            error.contains("rank 1 has another") && error.contains("TENON_BUDGET"),
            "{error}"
        );
    }
}

#[test]
fn an_unknown_algorithm_is_refused_with_the_known_ones() {
    let parts = |_, parts: Builder| parts.settings(|s| s.algorithms = "allreduce:rign".into());
    for error in errors(Path::SharedMemory, parts) {
        assert!(
            error.starts_with("TENON_ALGORITHMS=") && error.contains("ring"),
            "{error}"
        );
    }
}

#[test]
fn ranks_may_ask_for_different_thread_levels() {
    let parts = |me, parts: Builder| parts.threads(me == 0);
    build(2, Path::SharedMemory, parts, |mpi| {
        let mut mpi = mpi.unwrap();
        mpi.world = mpi.duplicate();
        pass(&mpi, 8);
        mpi.runtime.finalize().unwrap();
    });
}

#[test]
fn a_users_cost_model_is_asked() {
    struct Model(Arc<AtomicBool>);
    impl CostModel for Model {
        fn cost(&self, candidate: &Candidate) -> f64 {
            self.0.store(true, SeqCst);
            candidate.work.rounds
        }
    }
    let was_asked = Arc::new(AtomicBool::new(false));
    run(
        3,
        Path::SharedMemory,
        |parts| parts.cost_model(Model(was_asked.clone())),
        |mpi| {
            let nothing = Buffers::in_place(std::ptr::dangling_mut());
            // SAFETY: a barrier has no buffers.
            unsafe { mpi.runtime.run(&mpi.world, &Collective::Barrier, nothing) }.unwrap();
        },
    );
    assert!(was_asked.load(SeqCst));
}
