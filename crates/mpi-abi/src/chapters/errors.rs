//! Error handlers, classes, codes and strings.
//!
//! The code of one of our errors is its class in the low byte, and above that a serial number
//! under which its message is kept for a while. Codes that the program adds follow
//! `MPI_ERR_LASTCODE`.

use std::collections::VecDeque;
use std::ffi::c_int;
use std::sync::Mutex;
use std::sync::atomic::AtomicI32;
use std::sync::atomic::Ordering::Relaxed;

use super::comm::{Comm, Communicator};
use super::environment;
use crate::abi::*;
use crate::arg::{Arg, Cells, Int, Out, Slice};
use crate::error::{Error, Fault, Result};
use crate::handles::Handles;
use crate::sync::lock;

const CLASS: c_int = 0xff;
const MESSAGES_KEPT: usize = 256;

static HANDLERS: Handles<MPI_Errhandler, (usize, MPI_Comm_errhandler_function)> = Handles::new();
pub(crate) static LAST_USED_CODE: AtomicI32 = AtomicI32::new(MPI_ERR_LASTCODE);
static CODES: Mutex<Codes> = Mutex::new(Codes {
    recent: VecDeque::new(),
    added: Vec::new(),
});

struct Codes {
    recent: VecDeque<(c_int, String)>,
    /// The class and string of each code that the program added.
    added: Vec<(c_int, Vec<u8>)>,
}

/// A counted reference to an error handler.
pub(crate) struct Handler {
    handle: MPI_Errhandler,
    function: Option<MPI_Comm_errhandler_function>,
}

impl Handler {
    pub(crate) const FATAL: Self = Self {
        handle: MPI_ERRORS_ARE_FATAL,
        function: None,
    };

    fn new(handle: Arg<MPI_Errhandler>) -> Result<Self> {
        let function = (!is_predefined(handle.value)).then(|| HANDLERS.retain(handle));
        Ok(Self {
            handle: handle.value,
            function: function.transpose()?,
        })
    }

    pub(crate) fn of(comm: &Comm) -> Result<Self> {
        comm.local
            .with(|local| Self::new(Arg::new("errhandler", local.handler.handle)))
    }
}

impl Drop for Handler {
    fn drop(&mut self) {
        // It is gone only if the program freed it too often.
        release(Arg::new("errhandler", self.handle)).ok();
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
        HANDLERS.release(handle)
    }
}

/// A code that stands for `message`.
pub(crate) fn code(class: c_int, message: String) -> c_int {
    // Programs compare this one with the code, since it is how they learn to read the statuses.
    if class == MPI_ERR_IN_STATUS {
        return class;
    }
    let recent = &mut lock(&CODES).recent;
    let serial = recent
        .back()
        .map_or(0, |(last, _)| ((last | CLASS) % MPI_ERR_LASTCODE) & !CLASS);
    let code = (serial + CLASS + 1) | class;
    if recent.len() == MESSAGES_KEPT {
        recent.pop_front();
    }
    recent.push_back((code, message));
    code
}

/// Gives an error of `function` to its handler, and returns its code if the handler does.
#[cold]
#[inline(never)]
pub(crate) fn raise(function: &str, argument: MPI_Comm, error: Error) -> c_int {
    let Fault {
        class,
        message,
        comm,
    } = *error.0;
    let find = |handle| Communicator::new("comm", handle).get().ok();
    // Errors of no communicator went to the world until MPI 4, and to MPI_COMM_SELF since.
    let is_set = |comm: &Comm| {
        comm.local
            .with(|local| local.handler.handle != MPI_ERRORS_ARE_FATAL)
    };
    let comm = comm
        .or_else(|| find(argument))
        .or_else(|| find(MPI_COMM_SELF).filter(is_set))
        .or_else(|| find(MPI_COMM_WORLD));
    let message = format!(
        "{function}: {message} ({})",
        class_name(class).unwrap_or_default()
    );
    let code = code(class, message.clone());
    invoke(comm.as_ref(), code, class, &message);
    code
}

fn invoke(comm: Option<&Comm>, mut code: c_int, class: c_int, message: &str) {
    match comm.and_then(|comm| Some((comm.handle(), Handler::of(comm).ok()?))) {
        Some((
            _,
            Handler {
                handle: MPI_ERRORS_RETURN,
                ..
            },
        )) => {}
        Some((
            mut comm,
            Handler {
                function: Some(function),
                ..
            },
        )) => {
            // SAFETY: the program gave us this function to be called so.
            unsafe { function(&mut comm, &mut code) }
        }
        _ => environment::fail(class.min(CLASS), message),
    }
}

pub(crate) fn call_handler(comm: Communicator, code: Int) -> Result {
    let (class, text) = look_up(code).unwrap_or((MPI_ERR_UNKNOWN, Vec::new()));
    let message = format!(
        "it raised error {}: {}",
        code.value,
        String::from_utf8_lossy(&text)
    );
    invoke(Some(&comm.get()?), code.value, class, &message);
    Ok(())
}

pub(crate) fn create_handler(
    function: Arg<Option<MPI_Comm_errhandler_function>>,
    handler: Out<MPI_Errhandler>,
) -> Result {
    handler.put(HANDLERS.insert((1, function.callback()?))?)
}

pub(crate) fn free_handler(handler: Out<MPI_Errhandler>) -> Result {
    release(handler.get())?;
    handler.put(MPI_ERRHANDLER_NULL)
}

pub(crate) fn set_handler(comm: Communicator, handler: Arg<MPI_Errhandler>) -> Result {
    let handler = Handler::new(handler)?;
    comm.get()?.local.with(|local| local.handler = handler);
    Ok(())
}

pub(crate) fn get_handler(comm: Communicator, handler: Out<MPI_Errhandler>) -> Result {
    // The reference becomes the program's.
    let counted = std::mem::ManuallyDrop::new(Handler::of(&comm.get()?)?);
    handler.put(counted.handle)
}

fn class_name(class: c_int) -> Option<&'static str> {
    ERROR_CLASSES
        .iter()
        .find(|(known, _)| *known == class)
        .map(|(_, name)| *name)
}

fn added_index(code: c_int) -> Option<usize> {
    usize::try_from(code.checked_sub(MPI_ERR_LASTCODE + 1)?).ok()
}

/// The class and string of a code.
fn look_up(code: Int) -> Result<(c_int, Vec<u8>)> {
    let codes = lock(&CODES);
    let found = match added_index(code.value) {
        Some(index) => codes.added.get(index).cloned(),
        None => {
            let class = code.value & CLASS;
            let recent = codes.recent.iter().find(|(known, _)| *known == code.value);
            let text = recent
                .map(|(_, message)| message.as_str())
                .or(class_name(class));
            text.filter(|_| code.value >= 0)
                .map(|text| (class, text.into()))
        }
    };
    found.ok_or_else(|| code.but(MPI_ERR_ARG, "that is no error code"))
}

pub(crate) fn class(code: Int, class: Out<c_int>) -> Result {
    match code.value {
        MPI_ERR_LASTCODE => class.put(MPI_ERR_LASTCODE),
        _ => class.put(look_up(code)?.0),
    }
}

pub(crate) fn string(code: Int, string: Cells<u8>, length: Out<c_int>) -> Result {
    length.put(string.put_text(&look_up(code)?.1))
}

/// Adds a code of `class`, or else a class.
fn add(class: Option<c_int>, new: Out<c_int>) -> Result {
    let added = &mut lock(&CODES).added;
    let code = LAST_USED_CODE.fetch_add(1, Relaxed) + 1;
    added.push((class.unwrap_or(code), Vec::new()));
    new.put(code)
}

pub(crate) fn add_class(class: Out<c_int>) -> Result {
    add(None, class)
}

pub(crate) fn add_code(class: Int, code: Out<c_int>) -> Result {
    add(Some(look_up(class)?.0), code)
}

pub(crate) fn add_string(code: Int, string: Slice<u8>) -> Result {
    let added = &mut lock(&CODES).added;
    let entry = added_index(code.value).and_then(|index| added.get_mut(index));
    entry
        .ok_or_else(|| code.but(MPI_ERR_ARG, "the program did not add that code"))?
        .1 = string.value.into();
    Ok(())
}
