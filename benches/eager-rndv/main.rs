//! Benchmarks of `eager-rndv`.

fn main() {}
