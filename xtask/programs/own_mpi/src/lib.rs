//! The C library of an MPI that talks over Unix sockets, and has an allreduce of its own.

#[path = "../tenon/crates/mpi-facade/examples/own_parts/parts.rs"]
mod parts;

use std::sync::atomic::Ordering::Relaxed;

mpi_abi::library!(|builder| builder
    .shared_memory(false)
    .network("Unix sockets", parts::UnixSockets::open)
    .algorithm(parts::Chain)
    .settings(|settings| settings.algorithms = "allreduce:chain".into()));

/// Shows the test that the parts did the work.
extern "C" fn at_exit() {
    if parts::FRAMES_SENT.load(Relaxed) > 0 && parts::CHAINS_BUILT.load(Relaxed) > 0 {
        eprintln!("both parts were used");
    }
}

#[used]
#[unsafe(link_section = ".fini_array")]
static AT_EXIT: extern "C" fn() = at_exit;
