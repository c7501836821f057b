//! A safe MPI for Rust, composed of the Tenon blocks.
