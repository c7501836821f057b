//! The fronts of accesses and flushes. Each recognises the usual case, with no side effect: equally
//! many of one predefined datatype on every side, and nothing wrong with any argument. It returns
//! the call to make, or `None` for the general path, which also words the errors.
//!
//! # Safety
//! The functions take the arguments of a C call. As the standard asks, each buffer has its items
//! and is left alone until the access is complete, and no other access conflicts.

use std::ffi::{c_int, c_void};
use std::ptr::NonNull;

use mpi_runtime::window::{Action, Op, Plain};
use mpi_runtime::{Runtime, Window};

use super::{find, operation};
use crate::abi::*;
use crate::api::datatype::predefined::Predefined;
use crate::arg::{Arg, data_address};
use crate::directory::Path::Front;
use crate::error::Result;
use crate::instance::runtime;

/// The bytes at the target.
#[derive(Clone, Copy)]
struct Site {
    window: &'static Window,
    rank: u32,
    displacement: isize,
    len: usize,
}

impl Site {
    #[inline(always)]
    fn new(
        rank: c_int,
        displacement: MPI_Aint,
        (count, datatype): (u32, MPI_Datatype),
        win: MPI_Win,
    ) -> Option<Self> {
        let site = Self {
            window: &find(Front, win)?.raw,
            rank: rank as u32,
            displacement,
            len: count as usize * Predefined::plain_size(datatype)?,
        };
        (site.window.has_rank(site.rank) && displacement >= 0 && site.len > 0).then_some(site)
    }

    /// # Safety
    /// The buffers that `action` uses must have `len` bytes for each operand, until it is complete.
    #[inline(always)]
    unsafe fn access(self, action: Action, data: NonNull<u8>, result: NonNull<u8>) -> Result {
        let Self {
            window,
            rank,
            displacement,
            len,
        } = self;
        let plain = Plain {
            action,
            rank,
            displacement,
            len,
            data,
            result,
        };
        // SAFETY: the caller vouches for the buffers, and the program for there being no conflict.
        unsafe {
            if !window.perform(plain) {
                return issue(window, action, (rank, displacement), len, (data, result));
            }
        }
        match action {
            Action::Fetch(_) | Action::CompareSwap => tick(window),
            _ => Ok(()),
        }
    }
}

/// Issues an access to a part that is not mapped. It makes its own `Plain`, so that the caller's
/// can stay in registers.
///
/// # Safety
/// Its buffers must stay valid until it is complete.
#[inline(never)]
unsafe fn issue(
    window: &Window,
    action: Action,
    (rank, displacement): (u32, isize),
    len: usize,
    (data, result): (NonNull<u8>, NonNull<u8>),
) -> Result {
    let plain = Plain {
        action,
        rank,
        displacement,
        len,
        data,
        result,
    };
    // SAFETY: the caller vouches for the buffers, and the program for there being no conflict.
    Ok(unsafe { runtime()?.one_sided().issue_plain(window, plain) }?)
}

/// Ends a call that a program may spin on.
#[inline]
fn tick(window: &Window) -> Result {
    #[cold]
    fn poll() -> Result {
        runtime().map(Runtime::poll)
    }
    if window.tick() { poll() } else { Ok(()) }
}

/// The count and datatype, if they are the same on two sides.
#[inline]
fn both<N: TryInto<u32> + Eq>(
    ours: (N, MPI_Datatype),
    theirs: (N, MPI_Datatype),
) -> Option<(u32, MPI_Datatype)> {
    (ours == theirs).then_some((ours.0.try_into().ok()?, ours.1))
}

#[inline]
fn combination(op: MPI_Op, datatype: MPI_Datatype) -> Option<Op> {
    operation::native(op, Arg::new("", datatype).predefined()?)
}

const UNUSED: NonNull<u8> = NonNull::dangling();

#[inline(always)]
pub(crate) unsafe fn put<N: TryInto<u32> + Eq>(
    buffer: *const c_void,
    count: N,
    datatype: MPI_Datatype,
    rank: c_int,
    displacement: MPI_Aint,
    target_count: N,
    target_type: MPI_Datatype,
    win: MPI_Win,
) -> Option<impl FnOnce() -> Result> {
    let items = both((count, datatype), (target_count, target_type))?;
    let (site, data) = (
        Site::new(rank, displacement, items, win)?,
        data_address(buffer)?,
    );
    // SAFETY: the arguments are those of a correct call.
    Some(move || unsafe { site.access(Action::Put, data, UNUSED) })
}

#[inline(always)]
pub(crate) unsafe fn get<N: TryInto<u32> + Eq>(
    buffer: *mut c_void,
    count: N,
    datatype: MPI_Datatype,
    rank: c_int,
    displacement: MPI_Aint,
    target_count: N,
    target_type: MPI_Datatype,
    win: MPI_Win,
) -> Option<impl FnOnce() -> Result> {
    let items = both((count, datatype), (target_count, target_type))?;
    let (site, result) = (
        Site::new(rank, displacement, items, win)?,
        data_address(buffer)?,
    );
    // SAFETY: the arguments are those of a correct call.
    Some(move || unsafe { site.access(Action::Get, UNUSED, result) })
}

#[inline(always)]
pub(crate) unsafe fn accumulate<N: TryInto<u32> + Eq>(
    buffer: *const c_void,
    count: N,
    datatype: MPI_Datatype,
    rank: c_int,
    displacement: MPI_Aint,
    target_count: N,
    target_type: MPI_Datatype,
    op: MPI_Op,
    win: MPI_Win,
) -> Option<impl FnOnce() -> Result> {
    let items = both((count, datatype), (target_count, target_type))?;
    let (site, data) = (
        Site::new(rank, displacement, items, win)?,
        data_address(buffer)?,
    );
    let op = combination(op, datatype).filter(|&op| op != Op::Keep)?;
    // SAFETY: the arguments are those of a correct call.
    Some(move || unsafe { site.access(Action::Accumulate(op), data, UNUSED) })
}

#[inline(always)]
pub(crate) unsafe fn get_accumulate<N: TryInto<u32> + Eq + Copy>(
    buffer: *const c_void,
    count: N,
    datatype: MPI_Datatype,
    result: *mut c_void,
    result_count: N,
    result_type: MPI_Datatype,
    rank: c_int,
    displacement: MPI_Aint,
    target_count: N,
    target_type: MPI_Datatype,
    op: MPI_Op,
    win: MPI_Win,
) -> Option<impl FnOnce() -> Result + use<N>> {
    let items = both((result_count, result_type), (target_count, target_type))?;
    let (site, result) = (
        Site::new(rank, displacement, items, win)?,
        data_address(result)?,
    );
    let op = combination(op, target_type)?;
    let data = match op {
        Op::Keep => UNUSED,
        _ => both((count, datatype), (target_count, target_type)).and(data_address(buffer))?,
    };
    // SAFETY: the arguments are those of a correct call.
    Some(move || unsafe { site.access(Action::Fetch(op), data, result) })
}

#[inline(always)]
pub(crate) unsafe fn fetch_and_op(
    buffer: *const c_void,
    result: *mut c_void,
    datatype: MPI_Datatype,
    rank: c_int,
    displacement: MPI_Aint,
    op: MPI_Op,
    win: MPI_Win,
) -> Option<impl FnOnce() -> Result> {
    let site = Site::new(rank, displacement, (1, datatype), win)?;
    let (op, result) = (combination(op, datatype)?, data_address(result)?);
    let data = match op {
        Op::Keep => UNUSED,
        _ => data_address(buffer)?,
    };
    // SAFETY: the arguments are those of a correct call.
    Some(move || unsafe { site.access(Action::Fetch(op), data, result) })
}

#[inline(always)]
pub(crate) unsafe fn compare_and_swap(
    new: *const c_void,
    expected: *const c_void,
    result: *mut c_void,
    datatype: MPI_Datatype,
    rank: c_int,
    displacement: MPI_Aint,
    win: MPI_Win,
) -> Option<impl FnOnce() -> Result> {
    let site = Site::new(rank, displacement, (1, datatype), win)?;
    let (sides, result) = (
        [data_address(new)?, data_address(expected)?],
        data_address(result)?,
    );
    let mut operands = [0u64; 2];
    // SAFETY: each side has one element of that size, and the operands have room for both.
    unsafe {
        match site.len {
            8 => operands = sides.map(|side| side.cast().read_unaligned()),
            4 => {
                *operands.as_mut_ptr().cast() =
                    sides.map(|side| side.cast::<u32>().read_unaligned())
            }
            _ => return None,
        }
    }
    // SAFETY: the result has room, and operands are copied before an access returns.
    Some(move || unsafe {
        site.access(Action::CompareSwap, NonNull::from(&operands).cast(), result)
    })
}

#[inline(always)]
pub(crate) unsafe fn flush(rank: c_int, win: MPI_Win) -> Option<impl FnOnce() -> Result> {
    let window = &find(Front, win)?.raw;
    (window.flush_directly(Some(rank as u32))).then_some(move || tick(window))
}
