//! Attributes of communicators.

use std::ffi::{c_int, c_void};
use std::ptr;
use std::sync::atomic::AtomicI32;
use std::sync::atomic::Ordering::Relaxed;

use super::comm::{Comm, Communicator};
use super::errors::LAST_USED_CODE;
use crate::abi::*;
use crate::arg::{Arg, Int, Out};
use crate::error::{Error, Result};
use crate::handles::{Handles, Keyval};

type Pointer = *mut c_void;

#[derive(Clone, Copy)]
struct Key {
    copy: Option<MPI_Comm_copy_attr_function>,
    delete: Option<MPI_Comm_delete_attr_function>,
    extra_state: Pointer,
}

/// A value on a communicator. It holds a reference to its key.
#[derive(Clone, Copy)]
pub(crate) struct Attribute {
    keyval: c_int,
    key: Key,
    value: Pointer,
}

static KEYS: Handles<Keyval, (usize, Key)> = Handles::new();
static UNIVERSE_SIZE: AtomicI32 = AtomicI32::new(0);

pub(crate) fn predefine(world_size: u32) {
    UNIVERSE_SIZE.store(world_size as c_int, Relaxed);
}

/// The address of a predefined attribute's integer, if it has one.
fn predefined(keyval: c_int) -> Option<Option<*const c_int>> {
    Some(Some(match keyval {
        MPI_TAG_UB => &c_int::MAX,
        MPI_HOST => &MPI_PROC_NULL,
        MPI_IO => &MPI_ANY_SOURCE,
        MPI_WTIME_IS_GLOBAL => &0,
        MPI_UNIVERSE_SIZE => UNIVERSE_SIZE.as_ptr(),
        MPI_LASTUSEDCODE => LAST_USED_CODE.as_ptr(),
        MPI_APPNUM => return Some(None),
        _ => return None,
    }))
}

fn handle(keyval: Int) -> Arg<Keyval> {
    keyval.with(Keyval(keyval.value as u32))
}

fn check_callback(code: c_int, which: &str) -> Result {
    match code {
        MPI_SUCCESS => Ok(()),
        _ => Err(Error::new(
            MPI_ERR_OTHER,
            format_args!("an attribute's {which} callback returned {code}"),
        )),
    }
}

pub(crate) fn create_keyval(
    copy: Arg<Option<MPI_Comm_copy_attr_function>>,
    delete: Arg<Option<MPI_Comm_delete_attr_function>>,
    keyval: Out<c_int>,
    extra_state: Arg<Pointer>,
) -> Result {
    let key = Key {
        copy: copy.value,
        delete: delete.value,
        extra_state: extra_state.value,
    };
    keyval.put(KEYS.insert((1, key))?.0 as c_int)
}

pub(crate) fn free_keyval(keyval: Out<c_int>) -> Result {
    KEYS.release(handle(keyval.get()))?;
    keyval.put(MPI_KEYVAL_INVALID)
}

fn find(comm: &Comm, keyval: Int) -> Result<Option<Attribute>> {
    KEYS.get(handle(keyval))?;
    Ok(comm.local.with(|local| {
        local
            .attributes
            .iter()
            .find(|a| a.keyval == keyval.value)
            .copied()
    }))
}

fn add(comm: &Comm, keyval: Int, value: Pointer) -> Result {
    let attribute = Attribute {
        keyval: keyval.value,
        key: KEYS.retain(handle(keyval))?,
        value,
    };
    comm.local.with(|local| local.attributes.push(attribute));
    Ok(())
}

fn remove(comm: &Comm, Attribute { keyval, key, value }: Attribute) -> Result {
    if let Some(delete) = key.delete {
        check_callback(
            // SAFETY: the program gave us this function to be called so.
            unsafe { delete(comm.handle(), keyval, value, key.extra_state) },
            "delete",
        )?;
    }
    // The callback may have changed the list.
    let removed = comm.local.with(|local| {
        let at = local
            .attributes
            .iter()
            .position(|attribute| attribute.keyval == keyval)?;
        Some(local.attributes.remove(at))
    });
    removed.map_or(Ok(()), |_| KEYS.release(handle(Arg::new("keyval", keyval))))
}

pub(crate) fn get(
    comm: Communicator,
    keyval: Int,
    value: Out<Pointer>,
    flag: Out<c_int>,
) -> Result {
    let comm = comm.get()?;
    let found = match predefined(keyval.value) {
        Some(integer) => integer.map(|address| address.cast_mut().cast()),
        None => find(&comm, keyval)?.map(|attribute| attribute.value),
    };
    flag.put(found.is_some())?;
    found.map_or(Ok(()), |found| value.put(found))
}

pub(crate) fn set(comm: Communicator, keyval: Int, value: Arg<Pointer>) -> Result {
    delete(comm, keyval)?;
    add(&comm.get()?, keyval, value.value)
}

pub(crate) fn delete(comm: Communicator, keyval: Int) -> Result {
    if predefined(keyval.value).is_some() {
        return Err(keyval.error(MPI_ERR_KEYVAL, "is predefined, and cannot be changed"));
    }
    let object = comm.get()?;
    find(&object, keyval)?.map_or(Ok(()), |attribute| remove(&object, attribute))
}

/// Deletes the attributes, the newest first.
pub(crate) fn delete_all(comm: &Comm) -> Result {
    while let Some(attribute) = comm.local.with(|local| local.attributes.last().copied()) {
        remove(comm, attribute)?;
    }
    Ok(())
}

pub(crate) fn copy_all(from: &Comm, to: &Comm) -> Result {
    for Attribute { keyval, key, value } in from.local.with(|local| local.attributes.clone()) {
        let Some(copy) = key.copy else { continue };
        let (mut new, mut keep) = (ptr::null_mut(), 0);
        // SAFETY: the program gave us this function to be called so.
        let code = unsafe {
            copy(
                from.handle(),
                keyval,
                key.extra_state,
                value,
                &mut new,
                &mut keep,
            )
        };
        check_callback(code, "copy")?;
        if keep != 0 {
            add(to, Arg::new("keyval", keyval), new)?;
        }
    }
    Ok(())
}
