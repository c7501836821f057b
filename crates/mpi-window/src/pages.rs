//! Asking the kernel whether this process could touch some addresses.

use std::io;
use std::ops::Range;
use std::sync::atomic::AtomicU32;

/// Pages are multiples of this on every machine.
pub(crate) const PAGE: usize = 4096;

/// Whether all of `addresses` can be read and, if `writes`, written, without a signal.
pub(crate) fn are_accessible(addresses: Range<usize>, writes: bool) -> bool {
    let mut pages = addresses.start / PAGE..addresses.end.div_ceil(PAGE);
    pages.all(|page| {
        let word = (page * PAGE).max(addresses.start) & !(align_of::<u32>() - 1);
        probe(word, writes)
    })
}

/// Has the kernel read the word at `address`, or add zero to it atomically. A futex call does that
/// on every version of Linux, and reports `EFAULT` where the process itself would get a signal.
fn probe(address: usize, writes: bool) -> bool {
    let unused = AtomicU32::new(0);
    let unused = unused.as_ptr().expose_provenance();
    let add_zero = libc::FUTEX_OP(libc::FUTEX_OP_ADD, 0, libc::FUTEX_OP_CMP_EQ, 0);
    let (operation, first, second, value) = match writes {
        true => (libc::FUTEX_WAKE_OP, unused, address, add_zero),
        false => (libc::FUTEX_CMP_REQUEUE, address, unused, 0),
    };
    let operation = operation | libc::FUTEX_PRIVATE_FLAG;
    // SAFETY: the kernel checks both addresses, and changes the value of neither word.
    let result =
        unsafe { libc::syscall(libc::SYS_futex, first, operation, 0, 0usize, second, value) };
    // The comparison fails with EAGAIN on a word that is not zero.
    result >= 0 || io::Error::last_os_error().raw_os_error() == Some(libc::EAGAIN)
}
