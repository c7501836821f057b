//! Puts, gets and accumulates.
//!
//! With one plain datatype on all sides, each first tries loads and stores, and then a place in a
//! batch. Whatever those cannot do, and every error, is left to [`issue`].

use std::ptr::NonNull;

use mpi_facade::raw::window::{Access, Action, Direct, Op as Combine, Plain, Shape};
use mpi_facade::raw::{self, Region};

use super::{Win, anew, member, operation};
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

    #[inline(always)]
    fn anew(self) -> Self {
        Self(anew(self.0), anew(self.1), anew(self.2))
    }
}

impl Remote {
    #[inline(always)]
    fn anew(self) -> Self {
        Self(anew(self.0), anew(self.1), anew(self.2), anew(self.3))
    }

    /// The access, if every side has equally many of one plain datatype.
    #[inline(always)]
    fn plain(
        self,
        action: impl FnOnce(&Predefined) -> Option<Action>,
        data: Option<Local>,
        result: Option<Local>,
    ) -> Option<Plain> {
        let Self(rank, displacement, count, datatype) = self;
        let element = datatype.plain()?;
        let action = action(element)?;
        let address = |local: Option<Local>| {
            local.map_or(Some(NonNull::dangling()), |local| local.like(self))
        };
        Some(Plain {
            action,
            rank: rank.value as u32,
            displacement: displacement.value as isize,
            len: (count.value as usize).checked_mul(element.size())?,
            data: address(data.filter(|_| action != Action::Fetch(Combine::Keep)))?,
            result: address(result)?,
        })
    }
}

#[inline(always)]
fn direct<'a>(win: Win, plain: Plain) -> Option<(&'a raw::Window, Direct<'a>)> {
    let window = &win.quickly()?.raw;
    Some((
        window,
        window.direct(plain.rank, plain.displacement, plain.len)?,
    ))
}

/// The second try at a plain access, for a target that is not mapped.
#[inline(always)]
fn try_batch(window: &raw::Window, plain: Option<Plain>) -> Result<bool> {
    let runtime = runtime()?;
    // SAFETY: as in `issue`.
    Ok(plain.is_some_and(|plain| unsafe { runtime.try_batch(window, plain) }))
}

/// Ends a call that a program may spin on.
#[inline(always)]
pub(super) fn tick(window: &raw::Window) -> Result {
    #[cold]
    fn poll() -> Result {
        runtime().map(raw::Runtime::poll)
    }
    if window.tick() { poll() } else { Ok(()) }
}

#[inline(never)]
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
fn issue_put(win: Win, data: Local, to: Remote) -> Result {
    let window = win.get()?;
    if try_batch(window, to.plain(|_| Some(Action::Put), Some(data), None))? {
        return Ok(());
    }
    issue(window, Action::Put, to, Some(data.region()?), None)
}

#[inline(never)]
fn issue_get(win: Win, result: Local, from: Remote) -> Result {
    let window = win.get()?;
    if try_batch(
        window,
        from.plain(|_| Some(Action::Get), None, Some(result)),
    )? {
        return Ok(());
    }
    issue(window, Action::Get, from, None, Some(result.region()?))
}

#[inline(always)]
fn accumulation(combine: Combine, fetches: bool) -> Option<Action> {
    match fetches {
        true => Some(Action::Fetch(combine)),
        false => (combine != Combine::Keep).then_some(Action::Accumulate(combine)),
    }
}

#[inline(always)]
fn plain_accumulate(op: Op, data: Local, old: Option<Local>, at: Remote) -> Option<Plain> {
    let action = |element: &_| accumulation(operation::native(op.value, element)?, old.is_some());
    at.plain(action, Some(data), old)
}

#[inline(always)]
fn combine(win: Win, op: Op, data: Local, old: Option<Local>, at: Remote) -> Result {
    if let Some(plain) = plain_accumulate(op, data, old, at)
        && let Action::Accumulate(op) | Action::Fetch(op) = plain.action
        && let Some((window, bytes)) = direct(win, plain)
        // SAFETY: the standard asks for buffers of that size, and for no conflicts.
        && unsafe { bytes.accumulate(op, plain.data.as_ptr(), old.map(|_| plain.result)) }
    {
        return if old.is_some() { tick(window) } else { Ok(()) };
    }
    issue_accumulate(
        anew(win),
        anew(op),
        data.anew(),
        old.map(Local::anew),
        at.anew(),
    )
}

#[inline(never)]
fn issue_accumulate(win: Win, op: Op, data: Local, old: Option<Local>, at: Remote) -> Result {
    let window = win.get()?;
    if try_batch(window, plain_accumulate(op, data, old, at))? {
        return Ok(());
    }
    let combine = operation::find(op, at.3)?;
    let action = accumulation(combine, old.is_some())
        .ok_or_else(|| op.error(MPI_ERR_OP, "is MPI_NO_OP, which only calls that fetch take"))?;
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
    issue(window, action, at, data?, old?)?;
    tick(window)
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
    let data = Local(buffer, count, datatype);
    let to = Remote(rank, displacement, target_count, target_type);
    if let Some(plain) = to.plain(|_| Some(Action::Put), Some(data), None)
        && let Some((_, bytes)) = direct(win, plain)
    {
        // SAFETY: the standard asks for a buffer of that size, and for no conflicts.
        unsafe { bytes.put(plain.data.as_ptr()) };
        return Ok(());
    }
    issue_put(anew(win), data.anew(), to.anew())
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
    let result = Local(buffer, count, datatype);
    let from = Remote(rank, displacement, target_count, target_type);
    if let Some(plain) = from.plain(|_| Some(Action::Get), None, Some(result))
        && let Some((_, bytes)) = direct(win, plain)
    {
        // SAFETY: as in `put`.
        unsafe { bytes.get(plain.result.as_ptr()) };
        return Ok(());
    }
    issue_get(anew(win), result.anew(), from.anew())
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
    let at = Remote(rank, displacement, target_count, target_type);
    combine(win, op, Local(buffer, count, datatype), None, at)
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
    let old = Some(Local(result, result_count, result_type));
    let at = Remote(rank, displacement, target_count, target_type);
    combine(win, op, Local(buffer, count, datatype), old, at)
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
    let one = datatype.with(1);
    let (at, local) = (Remote(rank, displacement, one, datatype), |buffer| {
        Local(buffer, one, datatype)
    });
    if let Some(plain) = at.plain(|_| Some(Action::CompareSwap), Some(local(new)), Some(local(result)))
    && let Some(expected) = local(expected).like(at)
    && let Some((window, bytes)) = direct(win, plain)
    // SAFETY: the standard asks for an element in each buffer, and for no conflicts.
    && unsafe { bytes.compare_swap(plain.data.as_ptr(), expected.as_ptr(), plain.result.as_ptr()) }
    {
        return tick(window);
    }
    issue_swap(
        anew(win),
        [anew(new), anew(expected)],
        anew(result),
        at.anew(),
    )
}

#[inline(never)]
fn issue_swap(win: Win, operands: [Buffer; 2], result: Buffer, at: Remote) -> Result {
    let (window, Remote(.., one, datatype)) = (win.get()?, at);
    tick(window)?;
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
