//! Times `mpi-datatype` alone.

fn main() {}
