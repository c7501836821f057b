//! Times `mpi-window` alone.

fn main() {}
