//! Lets the fuzzer schedule processes that make and free context IDs.

#![no_main]

#[path = "../../crates/ctxid/tests/ctxid/simulation.rs"]
mod simulation;

use arbitrary::Unstructured;
use simulation::Simulation;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let mut input = Unstructured::new(bytes);
    let mut simulation = Simulation::new(input.int_in_range(1..=6).unwrap_or(1));
    while !input.is_empty() {
        simulation.step(&mut |bound| input.choose_index(bound).unwrap_or(0));
    }
    simulation.finish();
});
