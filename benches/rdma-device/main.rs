//! Benchmarks of `rdma-device`.

fn main() {}
