//! One-sided communication: windows here, and their use in the modules below.

pub(crate) mod access;
pub(crate) mod epoch;
pub(crate) mod fast_path;
mod hints;
pub(crate) mod memory;
mod operation;

use std::ffi::{c_int, c_void};
use std::ptr;
use std::sync::Arc;

use mpi_runtime::window::{self as rma, Backing, Memory};
use mpi_runtime::{self as raw, Rank};

use self::hints::Hints;
use super::attribute::{self, Holder, Value};
use super::comm::Communicator;
use super::group;
use super::handler::{Handled, Handler};
use super::info::Info;
use crate::abi::*;
use crate::arg::{Arg, Buffer, Cells, Int, Integer, Out, Slice};
use crate::directory::{Directory, Path};
use crate::error::{Error, Result};
use crate::handles::invalid;
use crate::instance::runtime;
use crate::sync::Guarded;

pub(crate) type Win = Arg<MPI_Win>;
type Size = Arg<MPI_Aint>;

struct Object {
    raw: raw::Window,
    is_shared: bool,
    local: Guarded<Local>,
}

/// What this process alone knows of a window.
struct Local {
    name: Vec<u8>,
    handler: Handler,
    hints: Hints,
    /// Whether the other ranks have freed it, while here an attribute's callback failed.
    is_settled: bool,
}

static WINDOWS: Directory<MPI_Win, Object> = Directory::new();

#[inline]
fn find<'a>(path: Path, win: MPI_Win) -> Option<&'a Object> {
    // SAFETY: the directory keeps the object in place, and a program may not free a window that a
    // call is using.
    WINDOWS
        .find(path, win, ptr::from_ref)
        .map(|object| unsafe { &*object })
}

impl Win {
    #[inline]
    fn object<'a>(self) -> Result<&'a Object> {
        find(Path::General, self.value).ok_or_else(move || invalid(self.name, self.value))
    }

    #[inline]
    fn get<'a>(self) -> Result<&'a raw::Window> {
        Ok(&self.object()?.raw)
    }

    fn local<R>(self, work: impl FnOnce(&mut Local) -> R) -> Result<R> {
        Ok(self.object()?.local.with(work))
    }
}

impl Holder for MPI_Win {
    fn check(this: Arg<Self>) -> Result {
        this.object().map(drop)
    }
}

impl Handled for MPI_Win {
    fn handler<R>(this: Arg<Self>, work: impl FnOnce(&mut Handler) -> R) -> Result<R> {
        this.local(|local| work(&mut local.handler))
    }
}

/// Checks a rank of `window`. `None` is `MPI_PROC_NULL`.
#[inline]
fn member(window: &raw::Window, rank: Int) -> Result<Option<Rank>> {
    #[cold]
    fn refuse(rank: Int, size: u32) -> Error {
        let rule = format_args!("the window has ranks 0 to {}", size - 1);
        rank.but(MPI_ERR_RANK, rule)
    }
    let size = window.group().size();
    match rank.value {
        value if (value as u32) < size => Ok(Some(Rank(value as u32))),
        MPI_PROC_NULL => Ok(None),
        _ => Err(refuse(rank, size)),
    }
}

/// Makes a window, and returns the base of this process's part. `given` is that of a program's own memory.
fn make(
    memory: Memory,
    given: Option<*mut c_void>,
    unit: Arg<impl Integer>,
    (hints, comm, win): (Hints, Communicator, Out<MPI_Win>),
) -> Result<*mut c_void> {
    let (runtime, comm) = (runtime()?, comm.intra()?);
    let unit = match unit.value.wide() {
        positive @ 1.. => positive as usize,
        _ => return Err(unit.but(MPI_ERR_DISP, "it must be positive")),
    };
    runtime.one_sided().define_foreign(operation::apply);
    // SAFETY: the standard has the program keep its memory until it frees the window.
    let raw = unsafe { runtime.make_window(&comm, memory, unit) }?;
    let part = raw.part(raw.rank())?;
    let base = given.unwrap_or(base_of(part));
    let local = Guarded::new(Local {
        name: Vec::new(),
        handler: Handler::FATAL,
        hints,
        is_settled: false,
    });
    let handle = WINDOWS
        .insert(|_| Object {
            raw,
            is_shared: !matches!(memory, Memory::Own(_)),
            local,
        })
        .map_err(Error::after_taking_part)?;
    let flavor = match memory {
        Memory::Own(Backing::Given(_)) => MPI_WIN_FLAVOR_CREATE,
        Memory::Own(Backing::Dynamic) => MPI_WIN_FLAVOR_DYNAMIC,
        Memory::Own(_) => MPI_WIN_FLAVOR_ALLOCATE,
        Memory::Shared { .. } | Memory::Contiguous { .. } => MPI_WIN_FLAVOR_SHARED,
    };
    let unit = c_int::try_from(unit).unwrap_or(MPI_UNDEFINED);
    for (keyval, value) in [
        (MPI_WIN_BASE, Value::Pointer(base)),
        (MPI_WIN_SIZE, Value::address(part.len as MPI_Aint)),
        (MPI_WIN_DISP_UNIT, Value::int(unit)),
        (MPI_WIN_CREATE_FLAVOR, Value::int(flavor)),
        (MPI_WIN_MODEL, Value::int(MPI_WIN_UNIFIED)),
    ] {
        attribute::predefine(handle, keyval, value);
    }
    win.put(handle).map(|()| base)
}

/// Null if the part is empty or not mapped.
fn base_of(part: rma::Part) -> *mut c_void {
    (part.base.filter(|_| part.len > 0)).map_or(ptr::null_mut(), |base| base.as_ptr().cast())
}

pub(crate) fn create(
    base: Buffer,
    size: Size,
    unit: Arg<impl Integer>,
    hints: Info,
    comm: Communicator,
    win: Out<MPI_Win>,
) -> Result {
    let len = size.unsigned(MPI_ERR_SIZE)?;
    // Null is `MPI_BOTTOM`, from which displacements are addresses.
    if !base.address().is_null() {
        base.holding(len)?;
    }
    let memory = Memory::Own(Backing::Given(ptr::slice_from_raw_parts_mut(
        base.address(),
        len,
    )));
    let rest = (Hints::new(hints)?, comm, win);
    make(memory, Some(base.address().cast()), unit, rest).map(drop)
}

pub(crate) fn allocate(
    size: Size,
    unit: Arg<impl Integer>,
    hints: Info,
    comm: Communicator,
    base: Out<*mut c_void>,
    win: Out<MPI_Win>,
) -> Result {
    let (len, align) = (size.unsigned(MPI_ERR_SIZE)?, hints::alignment(hints)?);
    let memory = Memory::Own(Backing::Allocated { len, align });
    base.put(make(memory, None, unit, (Hints::new(hints)?, comm, win))?)
}

pub(crate) fn allocate_shared(
    size: Size,
    unit: Arg<impl Integer>,
    info: Info,
    comm: Communicator,
    base: Out<*mut c_void>,
    win: Out<MPI_Win>,
) -> Result {
    let (len, hints) = (size.unsigned(MPI_ERR_SIZE)?, Hints::new(info)?);
    let align = hints::alignment(info)?;
    let memory = match hints.allow_gaps() {
        // A page of its own lies near the rank that first touches it.
        true => Memory::Shared {
            len,
            align: align.max(rustix::param::page_size()),
        },
        false => Memory::Contiguous { len, align },
    };
    base.put(make(memory, None, unit, (hints, comm, win))?)
}

pub(crate) fn create_dynamic(hints: Info, comm: Communicator, win: Out<MPI_Win>) -> Result {
    let rest = (Hints::new(hints)?, comm, win);
    make(Memory::Own(Backing::Dynamic), None, win.with(1), rest).map(drop)
}

pub(crate) fn free(win: Out<MPI_Win>) -> Result {
    let (runtime, handle) = (runtime()?, win.get());
    let window = handle.get()?;
    let settle = || {
        if handle.local(|local| local.is_settled)? {
            return attribute::delete_all(handle.value);
        }
        runtime.settle(window)?;
        handle.local(|local| local.is_settled = true)?;
        let deleted = attribute::delete_all(handle.value);
        if handle.object()?.is_shared {
            // Rank 0 frees every part, which the callbacks of the others may still be using.
            runtime.settle(window)?;
        }
        deleted
    };
    settle().map_err(|error| error.at(handle.value))?;
    let object = Arc::into_inner(WINDOWS.remove(handle)?).expect("only the directory owns it");
    // SAFETY: it has settled.
    unsafe { runtime.free_window(object.raw) };
    win.put(MPI_WIN_NULL)
}

pub(crate) fn attach(win: Win, base: Buffer, size: Size) -> Result {
    let len = size.unsigned(MPI_ERR_SIZE)?;
    base.holding(len)?;
    let bytes = ptr::slice_from_raw_parts_mut(base.address(), len);
    // SAFETY: the standard has the program keep the memory until it detaches it.
    Ok(unsafe { runtime()?.one_sided().attach(win.get()?, bytes) }?)
}

pub(crate) fn detach(win: Win, base: Buffer) -> Result {
    Ok(runtime()?.one_sided().detach(win.get()?, base.address())?)
}

/// A part that is not mapped here has size zero, in any kind of window.
pub(crate) fn shared_query(
    win: Win,
    rank: Int,
    size: Out<MPI_Aint>,
    unit: Out<impl Integer>,
    base: Out<*mut c_void>,
) -> Result {
    let window = win.get()?;
    let has_memory = |&rank: &u32| window.part(rank).is_ok_and(|part| part.len > 0);
    let rank = match member(window, rank)? {
        Some(rank) => rank.0,
        None => (0..window.group().size()).find(has_memory).unwrap_or(0),
    };
    let part = window.part(rank)?;
    size.put_size(part.base.map_or(0, |_| part.len))?;
    unit.put_size(part.unit)?;
    base.put(base_of(part))
}

pub(crate) fn get_group(win: Win, members: Out<MPI_Group>) -> Result {
    group::publish(win.get()?.group().clone(), members)
}

pub(crate) fn set_name(win: Win, name: Slice<u8>) -> Result {
    win.local(|local| local.name = name.value.trim_ascii_end().into())
}

pub(crate) fn get_name(win: Win, name: Cells<u8>, length: Out<c_int>) -> Result {
    length.put(match win.value {
        MPI_WIN_NULL => name.put_text(b"MPI_WIN_NULL"),
        _ => win.local(|local| name.put_text(&local.name))?,
    })
}

pub(crate) fn set_info(win: Win, info: Info) -> Result {
    win.local(|local| local.hints.update(info))?
}

pub(crate) fn get_info(win: Win, used: Out<MPI_Info>) -> Result {
    win.local(|local| local.hints.publish(used))?
}

/// Drops the windows that the program never freed.
pub(crate) fn clear() {
    WINDOWS.clear();
}
