//! Leases, releases, limits and changes to real memory, against a registrar that notices staleness.

#![no_main]

#[path = "../../crates/regcache/tests/cache/changes.rs"]
mod changes;
#[path = "../../crates/regcache/tests/cache/harness.rs"]
mod harness;
#[path = "../../crates/regcache/tests/cache/memory.rs"]
mod memory;
#[path = "../../crates/regcache/tests/cache/model.rs"]
mod model;

libfuzzer_sys::fuzz_target!(|script: &[u8]| model::run(script));
