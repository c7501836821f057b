//! The usual case of an access or flush: equally many of one plain datatype on every side, and
//! nothing wrong with any argument. It works as [`chapters::express`](crate::chapters::express)
//! does, but with threads too, since loads and stores need no lock.
//!
//! # Safety
//! The functions take the arguments of a C call, with the promises that the standard asks.

use std::ffi::{c_int, c_void};
use std::ptr::NonNull;

use mpi_facade::raw::window::{Action, Op, Plain};
use mpi_facade::raw::{Runtime, Window};

use super::{Shortcut, operation};
use crate::abi::*;
use crate::arg::{Arg, data_address};
use crate::chapters::datatype::Predefined;
use crate::chapters::environment::runtime;
use crate::error::Result;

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
            window: &Shortcut::find(win)?.raw,
            rank: rank as u32,
            displacement,
            len: count as usize * Predefined::plain_size(datatype)?,
        };
        (site.window.has_rank(site.rank) && displacement >= 0 && site.len > 0).then_some(site)
    }

    #[inline(always)]
    unsafe fn access(self, action: Action, data: NonNull<u8>, result: NonNull<u8>) -> Result {
        /// Its arguments come one by one, so that only this branch puts any in memory.
        #[inline(never)]
        unsafe fn issue(
            window: &Window,
            action: Action,
            rank: u32,
            displacement: isize,
            len: usize,
            data: NonNull<u8>,
            result: NonNull<u8>,
        ) -> Result {
            let plain = Plain {
                action,
                rank,
                displacement,
                len,
                data,
                result,
            };
            // SAFETY: the caller's promise.
            Ok(unsafe { runtime()?.issue_plain(window, plain) }?)
        }
        let Self {
            window,
            rank,
            displacement,
            len,
        } = self;
        // SAFETY: the standard asks for buffers of that size, and for no conflicts.
        unsafe {
            if !window.perform(Plain {
                action,
                rank,
                displacement,
                len,
                data,
                result,
            }) {
                return issue(window, action, rank, displacement, len, data, result);
            }
        }
        match action {
            Action::Fetch(_) | Action::CompareSwap => tick(window),
            _ => Ok(()),
        }
    }
}

/// Ends a call that a program may spin on.
#[inline(always)]
fn tick(window: &Window) -> Result {
    #[cold]
    fn poll() -> Result {
        runtime().map(Runtime::poll)
    }
    if window.tick() { poll() } else { Ok(()) }
}

/// The count and datatype, if they are the same on two sides.
#[inline(always)]
fn both<N: TryInto<u32> + Eq>(
    ours: (N, MPI_Datatype),
    theirs: (N, MPI_Datatype),
) -> Option<(u32, MPI_Datatype)> {
    (ours == theirs).then_some((ours.0.try_into().ok()?, ours.1))
}

#[inline(always)]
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
    // SAFETY: the C caller's promise.
    Some(
        #[inline(always)]
        move || unsafe { site.access(Action::Put, data, UNUSED) },
    )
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
    // SAFETY: the C caller's promise.
    Some(
        #[inline(always)]
        move || unsafe { site.access(Action::Get, UNUSED, result) },
    )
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
    // SAFETY: the C caller's promise.
    Some(
        #[inline(always)]
        move || unsafe { site.access(Action::Accumulate(op), data, UNUSED) },
    )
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
    // SAFETY: the C caller's promise.
    Some(
        #[inline(always)]
        move || unsafe { site.access(Action::Fetch(op), data, result) },
    )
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
    // A count of a type of its own gives this call its own copy of the work, which is then inlined.
    let one = 1u8;
    // SAFETY: the C caller's promise.
    unsafe {
        get_accumulate(
            buffer,
            one,
            datatype,
            result,
            one,
            datatype,
            rank,
            displacement,
            one,
            datatype,
            op,
            win,
        )
    }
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
    #[inline(always)]
    unsafe fn swap<T>(site: Site, operands: [NonNull<u8>; 2], result: NonNull<u8>) -> Result {
        // SAFETY: the C caller's promise, and the operands are copied before the access returns.
        unsafe {
            let operands = operands.map(|operand| operand.cast::<T>().read_unaligned());
            site.access(Action::CompareSwap, NonNull::from(&operands).cast(), result)
        }
    }
    let site = Site::new(rank, displacement, (1, datatype), win)
        .filter(|site| matches!(site.len, 4 | 8))?;
    let (operands, result) = (
        [data_address(new)?, data_address(expected)?],
        data_address(result)?,
    );
    // SAFETY: the C caller's promise.
    Some(
        #[inline(always)]
        move || unsafe {
            match site.len {
                8 => swap::<u64>(site, operands, result),
                _ => swap::<u32>(site, operands, result),
            }
        },
    )
}

#[inline(always)]
pub(crate) unsafe fn flush(rank: c_int, win: MPI_Win) -> Option<impl FnOnce() -> Result> {
    let window = &Shortcut::find(win)?.raw;
    (window.flush_directly(Some(rank as u32))).then_some(
        #[inline(always)]
        move || tick(window),
    )
}
