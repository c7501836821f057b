//! The tool interface. Tenon offers no variables, categories or events through it, as the
//! standard allows, so every count is zero and every name, index and handle is unknown.

use std::collections::BTreeSet;
use std::ffi::c_int;
use std::sync::{Mutex, MutexGuard};

use crate::abi::*;
use crate::arg::{Int, Out};
use crate::error::{Error, Result};
use crate::sync::lock;

/// The value of `MPI_T_PVAR_ALL_HANDLES` in either ABI.
const ALL_HANDLES: usize = 1;

static TOOLS: Mutex<Tools> = Mutex::new(Tools {
    users: 0,
    sessions: BTreeSet::new(),
    last_session: 0,
});

struct Tools {
    users: usize,
    sessions: BTreeSet<usize>,
    last_session: usize,
}

fn fail<T>(class: c_int) -> Result<T> {
    Err(Error::new(class, ""))
}

fn initialized() -> Result<MutexGuard<'static, Tools>> {
    let tools = lock(&TOOLS);
    match tools.users {
        0 => fail(MPI_T_ERR_NOT_INITIALIZED),
        _ => Ok(tools),
    }
}

fn within(session: MPI_T_pvar_session) -> Result<MutexGuard<'static, Tools>> {
    let tools = initialized()?;
    match tools.sessions.contains(&session.0) {
        true => Ok(tools),
        false => fail(MPI_T_ERR_INVALID_SESSION),
    }
}

pub(crate) fn init_thread(required: Int, provided: Out<c_int>) -> Result {
    lock(&TOOLS).users += 1;
    provided.put(required.value.clamp(MPI_THREAD_SINGLE, MPI_THREAD_MULTIPLE))
}

pub(crate) fn finalize() -> Result {
    let mut tools = initialized()?;
    tools.users -= 1;
    if tools.users == 0 {
        tools.sessions.clear();
    }
    Ok(())
}

pub(crate) fn none(count: Out<c_int>) -> Result {
    initialized().and_then(|_| count.put(0))
}

pub(crate) fn unknown(class: c_int) -> Result {
    initialized().and_then(|_| fail(class))
}

pub(crate) fn unknown_in(session: MPI_T_pvar_session, class: c_int) -> Result {
    within(session).and_then(|_| fail(class))
}

/// Starts, stops or resets a variable, which succeeds only for all of a session's none.
pub(crate) fn change_all(session: MPI_T_pvar_session, handle: MPI_T_pvar_handle) -> Result {
    within(session).and_then(|_| match handle.0 {
        ALL_HANDLES => Ok(()),
        _ => fail(MPI_T_ERR_INVALID_HANDLE),
    })
}

pub(crate) fn create_session(session: Out<MPI_T_pvar_session>) -> Result {
    let tools = &mut *initialized()?;
    tools.last_session += 1;
    tools.sessions.insert(tools.last_session);
    session.put(MPI_T_pvar_session(tools.last_session))
}

pub(crate) fn free_session(session: Out<MPI_T_pvar_session>) -> Result {
    let freed = session.value.get();
    within(freed)?.sessions.remove(&freed.0);
    session.put(MPI_T_PVAR_SESSION_NULL)
}
