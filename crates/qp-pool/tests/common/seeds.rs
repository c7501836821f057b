//! Running many seeded scenarios.

use std::env;
use std::panic::catch_unwind;

use qp_pool::Counters;

/// Runs `QP_POOL_SEEDS` scenarios, or else `default`, from seed `QP_POOL_FIRST_SEED` or 0.
pub(crate) fn run(default: u64) -> Vec<Counters> {
    let setting = |name| env::var(name).ok().map(|value| value.parse().expect(name));
    let first = setting("QP_POOL_FIRST_SEED").unwrap_or(0);
    let scenario = |seed| {
        let outcome = catch_unwind(|| {
            let mut rng = fastrand::Rng::with_seed(seed);
            crate::chaos::run(seed, |options| rng.usize(..options))
        });
        outcome.unwrap_or_else(|_| panic!("repeat with QP_POOL_FIRST_SEED={seed} QP_POOL_SEEDS=1"))
    };
    let seeds = first..first + setting("QP_POOL_SEEDS").unwrap_or(default);
    seeds.flat_map(scenario).collect()
}
