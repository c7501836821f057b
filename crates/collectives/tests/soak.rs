//! The exhaustive symbolic check: `cargo test --release -p collectives --features soak --test soak`.

#[path = "support/case.rs"]
mod case;
#[path = "support/symbolic.rs"]
mod symbolic;

use case::{Case, FORMS, Form};
use collectives::Algorithm;
use fastrand::Rng;

#[test]
fn every_algorithm_root_and_mode_up_to_65_ranks() {
    let rng = &mut Rng::with_seed(1);
    for ranks in 1..=65 {
        for &(form, algorithms) in FORMS {
            use Form::*;
            let rooted = matches!(
                form,
                Broadcast | Reduce | Gather | Gatherv | Scatter | Scatterv
            );
            let elements = if matches!(form, Broadcast | Reduce | Allreduce) {
                ranks + 1
            } else {
                1
            };
            for &algorithm in algorithms {
                for root in 0..if rooted { ranks } else { 1 } {
                    for (in_place, fused) in
                        [(0, true), (0, false), (u64::MAX, true), (u64::MAX, false)]
                    {
                        let case = Case {
                            root,
                            in_place,
                            ..Case::new(form, ranks, 4, elements, rng)
                        };
                        symbolic::check(&case, algorithm, fused);
                    }
                }
            }
        }
        for _ in 0..4 {
            symbolic::check_all(ranks, rng, |_, _| true, true);
        }
    }
}

/// Whether all ranks together have about `ranks²` steps or bytes, which bounds what fits in memory.
fn is_quadratic(form: Form, algorithm: Algorithm) -> bool {
    use Form::*;
    matches!(
        form,
        ReduceScatter | ReduceScatterBlock | Allgather | Allgatherv | Alltoall | Alltoallv
    ) || matches!(algorithm, Algorithm::Ring | Algorithm::ScatterAllgather)
        || algorithm == Algorithm::Direct && matches!(form, Barrier | Allreduce)
}

#[test]
fn large_groups() {
    let rng = &mut Rng::with_seed(2);
    for spread in [false, true] {
        for ranks in [127, 256, 300] {
            symbolic::check_all(ranks, rng, |_, _| true, spread);
        }
        for ranks in [1000, 2049, 4095, 4096] {
            symbolic::check_all(
                ranks,
                rng,
                |form, algorithm| !is_quadratic(form, algorithm),
                spread,
            );
        }
    }
}
