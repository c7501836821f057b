//! Benchmarks of `mpi-facade`.

fn main() {}
