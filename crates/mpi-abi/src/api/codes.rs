//! Error classes, codes and strings.
//!
//! The code of one of our errors is its class in the low byte, and above that a serial number
//! under which its message is kept for a while. Codes that the program adds follow
//! `MPI_ERR_LASTCODE`.

use std::collections::{BTreeMap, VecDeque};
use std::ffi::c_int;
use std::sync::Mutex;

use crate::abi::*;
use crate::arg::{Cells, Int, Out, Slice};
use crate::callback;
use crate::error::{Error, Result};
use crate::sync::lock;

const CLASS: c_int = 0xff;
const MESSAGES_KEPT: usize = 256;

static CODES: Mutex<Codes> = Mutex::new(Codes {
    recent: VecDeque::new(),
    added: BTreeMap::new(),
});

struct Codes {
    recent: VecDeque<(c_int, String)>,
    added: BTreeMap<c_int, Added>,
}

/// A code that the program added. If it is a class, it is its own.
struct Added {
    class: c_int,
    string: Option<Vec<u8>>,
}

/// A code that stands for `message`.
pub(crate) fn code(class: c_int, message: String) -> c_int {
    // Programs compare the first with the code, since it is how they learn to read the statuses.
    if class == MPI_ERR_IN_STATUS || class > CLASS {
        return class;
    }
    let recent = &mut lock(&CODES).recent;
    let serial = recent
        .back()
        .map_or(0, |(last, _)| ((last | CLASS) % MPI_ERR_LASTCODE) & !CLASS);
    let code = (serial + CLASS + 1) | class;
    recent.retain(|(old, _)| *old != code);
    if recent.len() == MESSAGES_KEPT {
        recent.pop_front();
    }
    recent.push_back((code, message));
    code
}

pub(crate) fn class_name(class: c_int) -> Option<&'static str> {
    ERROR_CLASSES
        .iter()
        .find(|(known, _)| *known == class)
        .map(|(_, name)| *name)
}

/// The class and string of a code.
pub(crate) fn look_up(code: c_int) -> Option<(c_int, Vec<u8>)> {
    let codes = lock(&CODES);
    match code {
        ..0 => None,
        MPI_ERR_LASTCODE => Some((code, "MPI_ERR_LASTCODE".into())),
        0..MPI_ERR_LASTCODE => {
            let class = class_name(code).map_or(code & CLASS, |_| code);
            let recent = codes.recent.iter().find(|(known, _)| *known == code);
            let text = recent.map(|(_, message)| message.as_str());
            Some((class, text.or(class_name(class))?.into()))
        }
        _ => {
            let added = codes.added.get(&code)?;
            Some((added.class, added.string.clone().unwrap_or_default()))
        }
    }
}

fn known(code: Int) -> Result<(c_int, Vec<u8>)> {
    look_up(code.value).ok_or_else(|| code.but(MPI_ERR_ARG, "that is no error code"))
}

pub(crate) fn class(code: Int, class: Out<c_int>) -> Result {
    class.put(known(code)?.0)
}

pub(crate) fn string(code: Int, string: Cells<u8>, length: Out<c_int>) -> Result {
    length.put(string.put_text(&known(code)?.1))
}

/// The value of `MPI_LASTUSEDCODE`: the largest class.
pub(crate) fn last_used() -> c_int {
    let added = &lock(&CODES).added;
    let last = added.iter().rfind(|(code, added)| added.class == **code);
    last.map_or(MPI_ERR_LASTCODE, |(code, _)| *code)
}

/// Adds a code of `class`, or else a class.
fn add(class: Option<c_int>, new: Out<c_int>) -> Result {
    let added = &mut lock(&CODES).added;
    let code = added.keys().next_back().unwrap_or(&MPI_ERR_LASTCODE) + 1;
    let (class, string) = (class.unwrap_or(code), None);
    added.insert(code, Added { class, string });
    new.put(code)
}

pub(crate) fn add_class(class: Out<c_int>) -> Result {
    add(None, class)
}

pub(crate) fn add_code(class: Int, code: Out<c_int>) -> Result {
    if known(class)?.0 != class.value {
        return Err(class.but(MPI_ERR_ARG, "that is a code and not a class"));
    }
    add(Some(class.value), code)
}

fn entry(added: &mut BTreeMap<c_int, Added>, code: Int) -> Result<&mut Added> {
    let entry = added.get_mut(&code.value);
    entry.ok_or_else(|| code.but(MPI_ERR_ARG, "the program did not add that code"))
}

pub(crate) fn add_string(code: Int, string: Slice<u8>) -> Result {
    if string.value.len() > MPI_MAX_ERROR_STRING as usize {
        return Err(string.error(MPI_ERR_ARG, "is longer than MPI_MAX_ERROR_STRING"));
    }
    entry(&mut lock(&CODES).added, code)?.string = Some(string.value.into());
    Ok(())
}

pub(crate) fn remove_string(code: Int) -> Result {
    let removed = entry(&mut lock(&CODES).added, code)?.string.take();
    removed
        .map(drop)
        .ok_or_else(|| code.but(MPI_ERR_ARG, "that code has no string"))
}

/// Removes a class if `is_class`, and otherwise a code.
pub(crate) fn remove(code: Int, is_class: bool) -> Result {
    let added = &mut lock(&CODES).added;
    let members = added.values().filter(|a| a.class == code.value).count();
    let problem = match (is_class, members, &entry(added, code)?.string) {
        (true, 0, _) => "that is a code and not a class",
        (true, 2.., _) => "that class still has codes",
        (false, 1.., _) => "that is a class and not a code",
        (.., Some(_)) => "it still has a string",
        _ => {
            added.remove(&code.value);
            return Ok(());
        }
    };
    Err(code.but(MPI_ERR_ARG, problem))
}

/// Runs `call`, which only calls the program's `callback` and gives the code that it returned.
pub(crate) fn call_back(callback: &str, call: impl FnMut() -> c_int) -> Result {
    let code = callback::catch(call).map_err(|thrown| Error::thrown_by(callback, thrown))?;
    if code == MPI_SUCCESS {
        return Ok(());
    }
    // A code that the program added stands for itself, as its classes do.
    let class = look_up(code).map(|(class, _)| match code {
        ..=MPI_ERR_LASTCODE => class,
        _ => code,
    });
    let class = class.filter(|&class| class != MPI_SUCCESS);
    let message = format_args!("{callback} returned {code}");
    Err(Error::new(class.unwrap_or(MPI_ERR_OTHER), message).after_taking_part())
}
