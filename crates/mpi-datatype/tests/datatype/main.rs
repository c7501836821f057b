//! Types against a model that lists every entry of the type map, and at their limits.

mod external32;
mod limits;
mod model;

fn script(seed: u64, len: usize) -> Vec<u8> {
    let mut bytes = vec![0; len];
    fastrand::Rng::with_seed(seed).fill(&mut bytes);
    bytes
}

#[test]
fn random_types_agree_with_the_model() {
    for seed in 0..1500 {
        println!("seed {seed}");
        model::check(&script(seed, 600));
    }
}
