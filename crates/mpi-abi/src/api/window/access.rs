//! Puts, gets and accumulates, with any datatypes.

use std::ptr::NonNull;

use mpi_runtime::window::{Access, Action, Op as Combine, Shape};
use mpi_runtime::{self as raw, Region};

use super::{Win, member, operation};
use crate::abi::*;
use crate::api::datatype::Type;
use crate::api::op::Op;
use crate::api::request;
use crate::arg::{Arg, Buffer, Count, Int, Out};
use crate::error::Result;
use crate::instance::runtime;

type Displacement = Arg<MPI_Aint>;

/// A buffer of the origin.
#[derive(Clone, Copy)]
struct Local(Buffer, Count, Type);

/// The rank and the bytes there.
#[derive(Clone, Copy)]
struct Remote(Int, Displacement, Count, Type);

impl Local {
    fn region(self) -> Result<Region> {
        self.2.region(self.0, self.1)
    }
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
    let access = Access::new(action, (rank.0, displacement.value, shape), data, result)?;
    // SAFETY: the standard has the program leave the buffers alone until the access is complete,
    // and make none that conflict.
    unsafe { runtime()?.one_sided().access(window, access) }?;
    runtime().map(|runtime| runtime.one_sided().tick(window))
}

fn combine(win: Win, op: Op, data: Local, old: Option<Local>, at: Remote) -> Result {
    let (window, combine) = (win.get()?, operation::find(op, at.2, at.3)?);
    let action = match (old, combine) {
        (Some(_), _) => Action::Fetch(combine),
        (None, Combine::Keep) => {
            return Err(op.error(MPI_ERR_OP, "is MPI_NO_OP, which only calls that fetch take"));
        }
        (None, _) => Action::Accumulate(combine),
    };
    let data = Some(data).filter(|_| combine != Combine::Keep);
    for Local(_, count, datatype) in data.into_iter().chain(old) {
        if datatype.value != at.3.value
            && let (Some(ours), Some(theirs)) = (datatype.element()?, at.3.element()?)
            && ours.size() != theirs.size()
            && datatype.packed_len(count)? > 0
        {
            let problem = format_args!(
                "is made of {}, but the target's of {}",
                ours.name, theirs.name
            );
            return Err(datatype.error(MPI_ERR_TYPE, problem));
        }
    }

    let [data, old] = [data, old].map(|local| local.map(Local::region).transpose());
    issue(window, action, at, data?, old?)
}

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
    let to = Remote(rank, displacement, target_count, target_type);
    issue(
        win.get()?,
        Action::Put,
        to,
        Some(datatype.region(buffer, count)?),
        None,
    )
}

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
    let from = Remote(rank, displacement, target_count, target_type);
    issue(
        win.get()?,
        Action::Get,
        from,
        None,
        Some(datatype.region(buffer, count)?),
    )
}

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
    let at = Remote(rank, displacement, target_count, target_type);
    combine(win, op, Local(buffer, count, datatype), None, at)
}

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
    let old = Some(Local(result, result_count, result_type));
    let at = Remote(rank, displacement, target_count, target_type);
    combine(win, op, Local(buffer, count, datatype), old, at)
}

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
    let len = datatype.packed_len(one)?;
    let mut both = [0; 2 * 32];
    if datatype.plain().is_none() {
        return Err(datatype.error(MPI_ERR_TYPE, "is not a predefined datatype of one element"));
    }
    for (operand, at) in [new, expected].into_iter().zip([0, len]) {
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
    runtime.one_sided().tick(window);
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
