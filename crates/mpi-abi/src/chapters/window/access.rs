//! Puts, gets and accumulates.
//!
//! Each first tries loads and stores, for one plain datatype on all sides. Whatever that cannot do,
//! and every error, is left to [`issue`].

use std::ptr::NonNull;

use mpi_facade::raw::window::{Access, Action, Direct, Op as Combine, Shape};
use mpi_facade::raw::{self, Region};

use super::{Win, member, operation};
use crate::abi::*;
use crate::arg::{Arg, Buffer, Count, Int, Out};
use crate::chapters::datatype::{Predefined, Type};
use crate::chapters::environment::runtime;
use crate::chapters::op::Op;
use crate::chapters::request;
use crate::error::Result;

type Displacement = Arg<MPI_Aint>;

/// A buffer of the origin.
#[derive(Clone, Copy)]
struct Local(Buffer, Count, Type);

/// The rank and the bytes there.
#[derive(Clone, Copy)]
struct Remote(Int, Displacement, Count, Type);

impl Local {
    /// Its address, if it is laid out as `remote` is.
    #[inline(always)]
    fn like(self, Remote(.., count, datatype): Remote) -> Option<NonNull<u8>> {
        let same = self.1.value == count.value && self.2.value == datatype.value;
        NonNull::new(self.0.address()).filter(|_| same && !self.0.is_in_place())
    }

    fn region(self) -> Result<Region> {
        self.2.region(self.0, self.1)
    }
}

impl Remote {
    #[inline(always)]
    fn direct(self, window: &raw::Window) -> Option<(Direct<'_>, &'static Predefined)> {
        let Self(rank, displacement, count, datatype) = self;
        let element = datatype.plain()?;
        let len = (count.value as usize).checked_mul(element.size())?;
        let bytes = window.direct(rank.value as u32, displacement.value as isize, len)?;
        Some((bytes, element))
    }

    /// Accumulates by loads and stores, if that is possible.
    #[inline(always)]
    fn combine(self, window: &raw::Window, op: Op, data: Local, old: Option<Local>) -> Option<()> {
        let (bytes, element) = self.direct(window)?;
        let op = operation::native(op.value, element)?;
        let data = match op {
            Combine::Keep => NonNull::dangling(),
            _ => data.like(self)?,
        };
        let old = match old {
            Some(old) => Some(old.like(self)?),
            None => None,
        };
        // SAFETY: the standard asks for buffers of that size, and for no conflicts.
        unsafe { bytes.accumulate(op, data.as_ptr(), old) }.then_some(())
    }
}

/// Ends a call that a program may spin on.
#[inline(always)]
pub(super) fn tick(window: &raw::Window) -> Result {
    if window.tick() {
        runtime()?.poll();
    }
    Ok(())
}

fn issue(
    window: &raw::Window,
    action: Action,
    Remote(rank, displacement, count, datatype): Remote,
    data: Option<Region>,
    result: Option<Region>,
) -> Result {
    let layout;
    let shape = match (datatype.packed_len(count)?, datatype.plain()) {
        (len, Some(_)) => Shape::Bytes(len),
        (_, None) => {
            layout = datatype.layout()?;
            Shape::Typed(count.value as usize, &layout)
        }
    };
    let Some(rank) = member(window, rank)? else {
        return Ok(());
    };
    if !window.is_dynamic() {
        displacement.unsigned(MPI_ERR_DISP)?;
    }
    let access = Access::new(
        action,
        (rank.0, displacement.value as isize, shape),
        data,
        result,
    )?;
    // SAFETY: the standard has the program leave the buffers alone until the access is complete,
    // and make none that conflict.
    Ok(unsafe { runtime()?.access(window, access) }?)
}

#[inline(never)]
fn issue_put(window: &raw::Window, data: Local, to: Remote) -> Result {
    issue(window, Action::Put, to, Some(data.region()?), None)
}

#[inline(never)]
fn issue_get(window: &raw::Window, result: Local, from: Remote) -> Result {
    issue(window, Action::Get, from, None, Some(result.region()?))
}

#[inline(never)]
fn issue_accumulate(
    window: &raw::Window,
    op: Op,
    data: Local,
    old: Option<Local>,
    at: Remote,
) -> Result {
    let combine = operation::find(op, at.3)?;
    let data = Some(data).filter(|_| combine != Combine::Keep);
    for Local(_, count, datatype) in data.into_iter().chain(old) {
        if datatype.value != at.3.value
            && let (Some(ours), Some(theirs)) = (datatype.element()?, at.3.element()?)
            && ours.size() != theirs.size()
            && count.value > 0
        {
            let problem = format_args!(
                "is made of {}, but the target's of {}",
                ours.name, theirs.name
            );
            return Err(datatype.error(MPI_ERR_TYPE, problem));
        }
    }
    let action = old.map_or(Action::Accumulate(combine), |_| Action::Fetch(combine));
    let [data, old] = [data, old].map(|local| local.map(Local::region).transpose());
    issue(window, action, at, data?, old?)
}

#[inline(always)]
pub(crate) fn put(
    buffer: Buffer,
    count: Count,
    datatype: Type,
    rank: Int,
    displacement: Displacement,
    target_count: Count,
    target_type: Type,
    win: Win,
) -> Result {
    let (window, data) = (win.get()?, Local(buffer, count, datatype));
    let to = Remote(rank, displacement, target_count, target_type);
    if let Some(from) = data.like(to)
        && let Some((bytes, _)) = to.direct(window)
    {
        // SAFETY: the standard asks for a buffer of that size, and for no conflicts.
        unsafe { bytes.put(from.as_ptr()) };
        return Ok(());
    }
    issue_put(window, data, to)
}

#[inline(always)]
pub(crate) fn get(
    buffer: Buffer,
    count: Count,
    datatype: Type,
    rank: Int,
    displacement: Displacement,
    target_count: Count,
    target_type: Type,
    win: Win,
) -> Result {
    let (window, result) = (win.get()?, Local(buffer, count, datatype));
    let from = Remote(rank, displacement, target_count, target_type);
    if let Some(into) = result.like(from)
        && let Some((bytes, _)) = from.direct(window)
    {
        // SAFETY: as in `put`.
        unsafe { bytes.get(into.as_ptr()) };
        return Ok(());
    }
    issue_get(window, result, from)
}

#[inline(always)]
pub(crate) fn accumulate(
    buffer: Buffer,
    count: Count,
    datatype: Type,
    rank: Int,
    displacement: Displacement,
    target_count: Count,
    target_type: Type,
    op: Op,
    win: Win,
) -> Result {
    let (window, data) = (win.get()?, Local(buffer, count, datatype));
    let at = Remote(rank, displacement, target_count, target_type);
    if op.value == MPI_NO_OP {
        return Err(op.error(MPI_ERR_OP, "is MPI_NO_OP, which only calls that fetch take"));
    }
    match at.combine(window, op, data, None) {
        Some(()) => Ok(()),
        None => issue_accumulate(window, op, data, None, at),
    }
}

#[inline(always)]
pub(crate) fn get_accumulate(
    buffer: Buffer,
    count: Count,
    datatype: Type,
    result: Buffer,
    result_count: Count,
    result_type: Type,
    rank: Int,
    displacement: Displacement,
    target_count: Count,
    target_type: Type,
    op: Op,
    win: Win,
) -> Result {
    let (window, data) = (win.get()?, Local(buffer, count, datatype));
    let old = Some(Local(result, result_count, result_type));
    let at = Remote(rank, displacement, target_count, target_type);
    if at.combine(window, op, data, old).is_none() {
        issue_accumulate(window, op, data, old, at)?;
    }
    tick(window)
}

#[inline(always)]
pub(crate) fn fetch_and_op(
    buffer: Buffer,
    result: Buffer,
    datatype: Type,
    rank: Int,
    displacement: Displacement,
    op: Op,
    win: Win,
) -> Result {
    let one = datatype.with(1);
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

#[inline(always)]
pub(crate) fn compare_and_swap(
    new: Buffer,
    expected: Buffer,
    result: Buffer,
    datatype: Type,
    rank: Int,
    displacement: Displacement,
    win: Win,
) -> Result {
    let (window, one) = (win.get()?, datatype.with(1));
    let at = Remote(rank, displacement, one, datatype);
    let address = |buffer| Local(buffer, one, datatype).like(at);
    let direct = || {
        let (new, expected, old) = (address(new)?, address(expected)?, address(result)?);
        let bytes = at.direct(window)?.0;
        // SAFETY: the standard asks for an element in each buffer, and for no conflicts.
        unsafe { bytes.compare_swap(new.as_ptr(), expected.as_ptr(), old.as_ptr()) }.then_some(())
    };
    if direct().is_none() {
        issue_swap(window, [new, expected], result, at)?;
    }
    tick(window)
}

#[inline(never)]
fn issue_swap(window: &raw::Window, operands: [Buffer; 2], result: Buffer, at: Remote) -> Result {
    let Remote(.., one, datatype) = at;
    let len = datatype.packed_len(one)?;
    let mut both = [0; 2 * 32];
    if datatype.plain().is_none() {
        return Err(datatype.error(MPI_ERR_TYPE, "is not a predefined datatype of one element"));
    }
    for (operand, at) in operands.into_iter().zip([0, len]) {
        // SAFETY: the standard asks for an element in each buffer.
        unsafe {
            datatype
                .region(operand, one)?
                .pack(0, &mut both[at..][..len])
        };
    }
    // Unlike the result, they are copied before the call returns.
    let operands = NonNull::from(&both[..2 * len]).into();
    issue(
        window,
        Action::CompareSwap,
        at,
        Some(operands),
        Some(datatype.region(result, one)?),
    )
}

/// Sets `request` to one that completes with the accesses to `rank` so far.
fn track(win: Win, rank: Int, request: Out<MPI_Request>) -> Result {
    let (runtime, window) = (runtime()?, win.get()?);
    runtime.tick(window);
    request.put(
        match member(window, rank)?.and_then(|rank| runtime.track(window, rank)) {
            None => request::SENT,
            running => request::then(running, None, move |result| {
                result.map_err(|error| error.at(win.value))
            })?,
        },
    )
}

/// Defines the form of an access that takes a request after its window.
macro_rules! with_request {
    ($($name:ident = $access:ident($($before:ident: $b:ty),+; $($after:ident: $a:ty),+);)+) => {$(
        pub(crate) fn $name($($before: $b,)+ rank: Int, $($after: $a,)+ win: Win, request: Out<MPI_Request>) -> Result {
            $access($($before,)+ rank, $($after,)+ win)?;
            track(win, rank, request)
        }
    )+};
}

with_request! {
    rput = put(a: Buffer, b: Count, c: Type; d: Displacement, e: Count, f: Type);
    rget = get(a: Buffer, b: Count, c: Type; d: Displacement, e: Count, f: Type);
    raccumulate = accumulate(a: Buffer, b: Count, c: Type; d: Displacement, e: Count, f: Type, op: Op);
    rget_accumulate = get_accumulate(
        a: Buffer, b: Count, c: Type, d: Buffer, e: Count, f: Type;
        g: Displacement, h: Count, i: Type, op: Op
    );
}
