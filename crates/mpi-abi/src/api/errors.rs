//! The way of an error to the right handler.

use std::ffi::c_int;
use std::mem::{self, ManuallyDrop};
use std::sync::Mutex;

use super::codes;
use super::handler::{Handled, Handler};
use super::object::Object;
use crate::abi::*;
use crate::arg::{Arg, Int, Out};
use crate::callback::{Action, Exception, Recipient};
use crate::error::{Error, Fault, Result};
use crate::instance;
use crate::sync::lock;

/// Where the errors of no object go; `None` is fatal. A copy under a lock, since the calls that any
/// thread may make at any time must not look at the communicators.
static BY_DEFAULT: Mutex<Option<Recipient>> = Mutex::new(None);

/// Follows a change to the predefined communicators or their handlers.
pub(crate) fn renew_default() {
    let mut default = lock(&BY_DEFAULT);
    let is_set = |handler: &mut Handler| handler.handle != MPI_ERRORS_ARE_FATAL;
    // Errors of no object went to the world until MPI 4, and to `MPI_COMM_SELF` since.
    let comm = match MPI_Comm::handler(Arg::new("comm", MPI_COMM_SELF), is_set) {
        Ok(true) => MPI_COMM_SELF,
        _ => MPI_COMM_WORLD,
    };
    *default = MPI_Comm::recipient(Arg::new("comm", comm)).ok();
}

/// Gives an error of `function` to its handler, and returns its code, or what a callback threw.
#[cold]
pub(crate) fn raise<H: Handled>(
    function: &str,
    argument: H,
    error: Error,
) -> Result<c_int, Exception> {
    let Fault {
        class,
        message,
        recipient,
        thrown,
        ..
    } = *error.0;
    if let Some(exception) = thrown.and_then(|thrown| thrown.take()) {
        return Err(exception);
    }
    let object = Some(argument).filter(|object| object.identity() != MPI_COMM_NULL.identity());
    let recipient = recipient
        .or_else(|| H::recipient(Arg::new("object", object?)).ok())
        .or_else(|| *lock(&BY_DEFAULT));
    let name = codes::class_name(class).unwrap_or("an error of the program's");
    let message = format!("{function}: {message} ({name})");
    let code = codes::code(class, message.clone());
    deliver(recipient, code, class, &message)
}

fn deliver(
    to: Option<Recipient>,
    code: c_int,
    class: c_int,
    message: &str,
) -> Result<c_int, Exception> {
    match to.filter(|to| to.action != Action::FATAL) {
        Some(to) => to.tell(code),
        None => instance::fail_at_caller(class.min(u8::MAX.into()), message),
    }
}

pub(crate) fn call_handler<H: Handled>(object: Arg<H>, code: Int) -> Result {
    let (class, text) = codes::look_up(code.value).unwrap_or((MPI_ERR_UNKNOWN, Vec::new()));
    let text = String::from_utf8_lossy(&text);
    let message = format!("it raised error {}: {text}", code.value);
    deliver(Some(H::recipient(object)?), code.value, class, &message)
        .map(drop)
        .map_err(|exception| Error::thrown_by("the error handler", exception))
}

pub(crate) fn set_handler<H: Handled>(object: Arg<H>, handler: Arg<MPI_Errhandler>) -> Result {
    let new = Handler::new::<H>(handler)?;
    H::handler(object, |old| mem::replace(old, new))?;
    renew_default();
    Ok(())
}

pub(crate) fn get_handler<H: Handled>(object: Arg<H>, handler: Out<MPI_Errhandler>) -> Result {
    // The reference becomes the program's.
    handler.put(ManuallyDrop::new(H::handler(object, |found| found.clone())?).handle)
}
