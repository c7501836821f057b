//! Types against a model that lists every entry of the type map, and at their limits.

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

#[test]
fn damaged_encodings_are_refused_or_stay_within_their_span() {
    let mut accepted = 0;
    for seed in 0..300 {
        println!("seed {seed}");
        let mut rng = fastrand::Rng::with_seed(seed);
        let mut encoded = Vec::new();
        model::check(&script(seed, 200)).encode(&mut encoded);
        for _ in 0..20 {
            let mut damaged = encoded.clone();
            damaged[rng.usize(..encoded.len())] = rng.u8(..);
            accepted += usize::from(model::check_encoded(&damaged));
            assert!(!model::check_encoded(
                &encoded[..rng.usize(..encoded.len())]
            ));
        }
    }
    assert!(accepted > 500, "only {accepted} got past the parser");
}
