//! Benchmarks of `qp-pool`.

fn main() {}
