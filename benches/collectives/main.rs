//! Benchmarks of `collectives`.

fn main() {}
