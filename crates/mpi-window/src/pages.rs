//! Asking the kernel whether this process could touch some addresses.

use std::ops::Range;
use std::sync::OnceLock;
use std::sync::atomic::AtomicU32;
use std::{fs, io};

/// Pages are multiples of this on every machine.
pub(crate) const PAGE: usize = 4096;

/// Whether all of a region can be read, and written. The first access of each kind finds that out.
#[derive(Default)]
pub(crate) struct Protection([OnceLock<bool>; 2]);

impl Protection {
    /// That of memory which is known to allow everything.
    pub(crate) fn none() -> Self {
        Self([true.into(), true.into()])
    }

    /// Whether an access may have `part` of `region`. Where some pages refuse, each access is
    /// probed, since a program may reserve addresses first and open them bit by bit.
    #[inline]
    pub(crate) fn allows(&self, region: Range<usize>, part: Range<usize>, writes: bool) -> bool {
        *self.0[usize::from(writes)].get_or_init(|| is_all_accessible(region, writes))
            || are_accessible(part, writes)
    }
}

/// As [`are_accessible`], but leaves the pages of a large region untouched, and trusts it where
/// there is no `/proc`.
#[cold]
fn is_all_accessible(region: Range<usize>, writes: bool) -> bool {
    if region.len() <= 16 * PAGE {
        return are_accessible(region, writes);
    }
    let Ok(maps) = fs::read("/proc/self/maps") else {
        return true;
    };
    // The lines are in order, and begin like `7f00-7f80 rw-p`.
    let allowed = |line: &str| {
        let (addresses, rights) = line.split_once(' ')?;
        let (start, end) = addresses.split_once('-')?;
        let [start, end] = [start, end].map(|address| usize::from_str_radix(address, 16).ok());
        (rights.starts_with(if writes { "rw" } else { "r" })).then_some(start?..end?)
    };
    let extend = |reached, mapping: Range<usize>| match mapping.contains(&reached) {
        true => mapping.end,
        false => reached,
    };
    let maps = String::from_utf8_lossy(&maps);
    maps.lines().filter_map(allowed).fold(region.start, extend) >= region.end
}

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
