//! Benchmarks of `ctxid`.

fn main() {}
