//! Property tests against plain vectors and brute force.

mod groups;
mod topologies;

/// The same cases on every run.
fn config() -> proptest::test_runner::Config {
    proptest::test_runner::Config {
        cases: 1000,
        rng_seed: proptest::test_runner::RngSeed::Fixed(1),
        failure_persistence: None,
        ..Default::default()
    }
}
