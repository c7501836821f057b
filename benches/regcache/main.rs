//! Benchmarks of `regcache`.

fn main() {}
