//! Reads the input as constructors, and checks their types against the model.

#![no_main]

#[path = "../../crates/mpi-datatype/tests/datatype/model.rs"]
mod model;

libfuzzer_sys::fuzz_target!(|script: &[u8]| model::check(script));
