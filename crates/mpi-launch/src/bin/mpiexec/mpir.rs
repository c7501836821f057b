//! MPIR, the interface through which a parallel debugger finds a job's ranks.
//!
//! The debugger looks these symbols up in this process. One that has started it sets `MPIR_being_debugged`
//! and stops at `MPIR_Breakpoint`, and the ranks wait in `MPI_Init` for as long as it does.

use std::ffi::{CString, c_char, c_int};
use std::hint::black_box;
use std::os::unix::ffi::OsStrExt;
use std::ptr::null_mut;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicI32, AtomicPtr};

use mpi_launch::Process;

/// The interface's `MPIR_PROCDESC`.
#[repr(C)]
struct Entry {
    host_name: *const c_char,
    executable_name: *const c_char,
    pid: c_int,
}

const SPAWNED: c_int = 1;

#[unsafe(no_mangle)]
static MPIR_proctable: AtomicPtr<Entry> = AtomicPtr::new(null_mut());
#[unsafe(no_mangle)]
static MPIR_proctable_size: AtomicI32 = AtomicI32::new(0);
#[unsafe(no_mangle)]
static MPIR_debug_state: AtomicI32 = AtomicI32::new(0);
#[unsafe(no_mangle)]
static MPIR_being_debugged: AtomicI32 = AtomicI32::new(0);
/// Its presence says that this process is not a rank.
#[unsafe(no_mangle)]
static MPIR_i_am_starter: c_int = 1;
/// Its presence says that ranks need no release by the debugger, so it may attach to only some.
#[unsafe(no_mangle)]
static MPIR_partial_attach_ok: c_int = 1;

#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn MPIR_Breakpoint() {
    // This keeps the function, and the symbols that only a debugger reads.
    black_box((
        &MPIR_i_am_starter,
        &MPIR_partial_attach_ok,
        &MPIR_being_debugged,
    ));
    black_box((&MPIR_proctable, &MPIR_proctable_size, &MPIR_debug_state));
}

pub(crate) fn is_being_debugged() -> bool {
    MPIR_being_debugged.load(SeqCst) != 0
}

/// Fills in the table, which lasts as long as the process.
pub(crate) fn announce(ranks: &[Process<'_>]) {
    let mut texts = std::collections::HashMap::new();
    let mut text = |bytes| {
        let leak = || {
            CString::new(bytes)
                .unwrap_or_default()
                .into_raw()
                .cast_const()
        };
        *texts.entry(bytes).or_insert_with(leak)
    };
    let mut table = Vec::new();
    for rank in ranks {
        let (host_name, executable_name) = (
            text(rank.host.as_bytes()),
            text(rank.program.as_os_str().as_bytes()),
        );
        table.push(Entry {
            host_name,
            executable_name,
            pid: rank.id as c_int,
        });
    }
    MPIR_proctable.store(table.leak().as_mut_ptr(), SeqCst);
    MPIR_proctable_size.store(ranks.len() as c_int, SeqCst);
    MPIR_debug_state.store(SPAWNED, SeqCst);
    MPIR_Breakpoint();
}
