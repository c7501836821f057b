//! Error handlers, and the way of an error to the right one.

use std::ffi::c_int;
use std::io::{self, Write};
use std::mem::{self, ManuallyDrop};
use std::sync::{Mutex, Once};

use super::comm::Comm;
use super::object::{Callback, Kind, Object};
use super::{codes, environment};
use crate::abi::*;
use crate::arg::{Arg, Int, Out};
use crate::error::{Error, Fault, Result};
use crate::handles::Handles;
use crate::sync::{Guarded, lock};

type Definition = (Kind, Callback);
type Function<H> = unsafe extern "C" fn(*mut H, *mut c_int, ...);

/// Locked at every thread level, since any thread may free a handler at any time.
static HANDLERS: Mutex<Handles<MPI_Errhandler, (usize, Definition)>> = Mutex::new(Handles::new());
/// Where the errors of no object go; `None` is fatal. A copy under a lock, since the calls that any
/// thread may make at any time must not look at the communicators.
static BY_DEFAULT: Mutex<Option<Recipient>> = Mutex::new(None);
/// The handler of `MPI_FILE_NULL`, which is the only file.
static FOR_FILES: Guarded<Handler> = Guarded::new(Handler(MPI_ERRORS_RETURN));

/// A counted reference to an error handler.
pub(crate) struct Handler(MPI_Errhandler);

/// A type of handle whose objects have an error handler.
pub(crate) trait Handled: Object {
    /// Lends the handler to `work`, unless the handle is not live.
    fn handler<R>(this: Arg<Self>, work: impl FnOnce(&mut Handler) -> R) -> Result<R>;
}

impl Handled for MPI_Comm {
    fn handler<R>(this: Arg<Self>, work: impl FnOnce(&mut Handler) -> R) -> Result<R> {
        Ok(this.get()?.local.with(|local| work(&mut local.handler)))
    }
}

impl Handled for MPI_File {
    fn handler<R>(this: Arg<Self>, work: impl FnOnce(&mut Handler) -> R) -> Result<R> {
        match this.value {
            MPI_FILE_NULL => Ok(FOR_FILES.with(work)),
            _ => Err(this.error(MPI_ERR_FILE, "is no open file")),
        }
    }
}

impl Handler {
    pub(crate) const FATAL: Self = Self(MPI_ERRORS_ARE_FATAL);

    fn new<H: Object>(handle: Arg<MPI_Errhandler>) -> Result<Self> {
        if is_predefined(handle.value) {
            return Ok(Self(handle.value));
        }
        let (Kind(made_for), _) = lock(&HANDLERS).retain(handle)?;
        let (handler, Kind(used_for)) = (Self(handle.value), H::KIND);
        if made_for != used_for {
            let problem = format_args!("is a handler for {made_for}, not for {used_for}");
            return Err(handle.error(MPI_ERR_ARG, problem));
        }
        Ok(handler)
    }

    pub(crate) fn of(comm: &Comm) -> Result<Self> {
        Ok(comm.local.with(|local| local.handler.clone()))
    }

    pub(crate) fn is_fatal(&self) -> bool {
        matches!(self.0, MPI_ERRORS_ARE_FATAL | MPI_ERRORS_ABORT)
    }

    fn handle(&self) -> Arg<MPI_Errhandler> {
        Arg::new("errhandler", self.0)
    }
}

// The table lacks a handler that is still referred to only if the program freed it too often.
impl Clone for Handler {
    fn clone(&self) -> Self {
        match is_predefined(self.0) || lock(&HANDLERS).retain(self.handle()).is_ok() {
            true => Self(self.0),
            false => Self::FATAL,
        }
    }
}

impl Drop for Handler {
    fn drop(&mut self) {
        release(self.handle()).ok();
    }
}

fn is_predefined(handle: MPI_Errhandler) -> bool {
    matches!(
        handle,
        MPI_ERRORS_ARE_FATAL | MPI_ERRORS_ABORT | MPI_ERRORS_RETURN
    )
}

fn release(handle: Arg<MPI_Errhandler>) -> Result {
    if is_predefined(handle.value) {
        Ok(())
    } else {
        lock(&HANDLERS).release(handle)
    }
}

/// Where an error goes: an object's handler, as it was when the error happened.
#[derive(Clone)]
pub(crate) struct Recipient {
    handler: Handler,
    object: c_int,
    call: unsafe fn(Callback, c_int, c_int),
}

impl Recipient {
    fn new<H: Object>(object: H, handler: &mut Handler) -> Self {
        unsafe fn call<H: Object>(function: Callback, object: c_int, mut code: c_int) {
            let mut object = H::from_int(object);
            // SAFETY: the caller's promise that the function was made for this kind of object.
            unsafe { function.cast::<Function<H>>()(&mut object, &mut code) }
        }
        Self {
            handler: handler.clone(),
            object: object.to_int(),
            call: call::<H>,
        }
    }

    pub(crate) fn of(comm: &Comm) -> Self {
        let handle = comm.handle();
        comm.local
            .with(|local| Self::new(handle, &mut local.handler))
    }

    pub(crate) fn find<H: Handled>(object: Arg<H>) -> Result<Self> {
        H::handler(object, |handler| Self::new(object.value, handler))
    }
}

/// Follows a change to the predefined communicators or their handlers.
pub(crate) fn renew_default() {
    let mut default = lock(&BY_DEFAULT);
    let find = |handle| Recipient::find(Arg::new("comm", handle)).ok();
    // Errors of no object went to the world until MPI 4, and to `MPI_COMM_SELF` since.
    let alone = find(MPI_COMM_SELF).filter(|found| found.handler.0 != MPI_ERRORS_ARE_FATAL);
    *default = alone.or_else(|| find(MPI_COMM_WORLD));
}

/// Gives an error of `function` to its handler, and returns its code if the handler does.
#[cold]
#[inline(never)]
pub(crate) fn raise<H: Handled>(function: &str, argument: H, error: Error) -> c_int {
    let Fault {
        class,
        message,
        recipient,
    } = *error.0;
    let object = Some(argument).filter(|object| object.identity() != MPI_COMM_NULL.identity());
    let recipient = recipient
        .or_else(|| Recipient::find(Arg::new("object", object?)).ok())
        .or_else(|| lock(&BY_DEFAULT).clone());
    let name = codes::class_name(class).unwrap_or("an error of the program's");
    let message = format!("{function}: {message} ({name})");
    if H::KIND == MPI_File::KIND && class == MPI_ERR_UNSUPPORTED_OPERATION {
        // Errors of files are returned by default, and a program that ignores this one loses data.
        static WARNED: Once = Once::new();
        WARNED.call_once(|| drop(io::stderr().write_all(format!("tenon: {message}\n").as_bytes())));
    }
    let code = codes::code(class, message.clone());
    invoke(recipient, code, class, &message);
    code
}

fn invoke(recipient: Option<Recipient>, code: c_int, class: c_int, message: &str) {
    let handler = recipient.as_ref().map(|found| found.handler.handle());
    let function = match handler {
        Some(handle) if handle.value == MPI_ERRORS_RETURN => return,
        Some(handle) if !is_predefined(handle.value) => lock(&HANDLERS).get(handle).ok(),
        _ => None,
    };
    match recipient.as_ref().zip(function) {
        // SAFETY: an object accepts only handlers that were made for its kind.
        Some((to, (_, (_, function)))) => unsafe { (to.call)(function, to.object, code) },
        None => environment::fail(class.min(u8::MAX.into()), message),
    }
}

pub(crate) fn call_handler<H: Handled>(object: Arg<H>, code: Int) -> Result {
    let (class, text) = codes::look_up(code.value).unwrap_or((MPI_ERR_UNKNOWN, Vec::new()));
    let text = String::from_utf8_lossy(&text);
    let message = format!("it raised error {}: {text}", code.value);
    invoke(Some(Recipient::find(object)?), code.value, class, &message);
    Ok(())
}

pub(crate) fn create_handler<H: Object>(
    function: Arg<Option<Function<H>>>,
    handler: Out<MPI_Errhandler>,
) -> Result {
    let function = Callback::new(function.callback()?);
    handler.put(lock(&HANDLERS).insert((1, (H::KIND, function)))?)
}

pub(crate) fn free_handler(handler: Out<MPI_Errhandler>) -> Result {
    release(handler.get())?;
    handler.put(MPI_ERRHANDLER_NULL)
}

pub(crate) fn set_handler<H: Handled>(object: Arg<H>, handler: Arg<MPI_Errhandler>) -> Result {
    let new = Handler::new::<H>(handler)?;
    H::handler(object, |old| mem::replace(old, new))?;
    renew_default();
    Ok(())
}

pub(crate) fn get_handler<H: Handled>(object: Arg<H>, handler: Out<MPI_Errhandler>) -> Result {
    // The reference becomes the program's.
    handler.put(ManuallyDrop::new(H::handler(object, |found| found.clone())?).0)
}
