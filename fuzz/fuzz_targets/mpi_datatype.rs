//! Reads the input both as constructors to check against the model, and as an encoded type.

#![no_main]

#[path = "../../crates/mpi-datatype/tests/datatype/model.rs"]
mod model;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| match bytes {
    [0..0x80, script @ ..] => drop(model::check(script)),
    [_, encoded @ ..] => _ = model::check_encoded(encoded),
    [] => {}
});
