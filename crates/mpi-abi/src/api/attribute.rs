//! The attributes of communicators, datatypes and windows.
//!
//! They are kept beside the objects, by handle, so that an object without any pays nothing.

use std::collections::BTreeMap;
use std::ffi::c_int;
use std::ptr;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use super::codes;
pub(crate) use super::keyval::Value;
use super::keyval::{self, Copier, Deleter, Key, Language, Pointer};
use super::object::{Kind, Object};
use crate::abi::*;
use crate::arg::{Arg, Int, Out};
use crate::error::Result;
use crate::sync::Guarded;

/// A type of handle whose objects carry attributes.
pub(crate) trait Holder: Object {
    /// Fails unless the handle is live.
    fn check(this: Arg<Self>) -> Result;
}

struct Attribute {
    keyval: c_int,
    /// None if it is predefined.
    key: Option<Arc<Key>>,
    value: Value,
    /// Set by the one call that deletes it. It stays in its list meanwhile, for its callback to read.
    is_leaving: AtomicBool,
}

impl Attribute {
    fn new(keyval: c_int, key: Option<Arc<Key>>, value: Value) -> Arc<Self> {
        Arc::new(Self {
            keyval,
            key,
            value,
            is_leaving: AtomicBool::new(false),
        })
    }
}

type List = Vec<Arc<Attribute>>;

/// Each object's attributes, in the order that they were set. No list is empty.
static STORE: Guarded<BTreeMap<(c_int, Kind), List>> = Guarded::new(BTreeMap::new());

/// The predefined keys of communicators, whose values are the same on all of them.
const ENVIRONMENT: [c_int; 7] = [
    MPI_TAG_UB,
    MPI_HOST,
    MPI_IO,
    MPI_WTIME_IS_GLOBAL,
    MPI_UNIVERSE_SIZE,
    MPI_LASTUSEDCODE,
    MPI_APPNUM,
];

/// Who holds those values. It is never freed, so pointers to them stay valid.
const ENVIRONMENT_HOLDER: MPI_Comm = MPI_COMM_NULL;

fn read<R>(object: impl Object, work: impl FnOnce(&[Arc<Attribute>]) -> R) -> R {
    STORE.with(|store| work(store.get(&object.identity()).map_or(&[], Vec::as_slice)))
}

fn find(object: impl Object, keyval: c_int) -> Option<Arc<Attribute>> {
    read(object, |all| {
        all.iter().rfind(|a| a.keyval == keyval).cloned()
    })
}

/// The attributes that no call is deleting.
fn staying(all: &[Arc<Attribute>]) -> impl DoubleEndedIterator<Item = &Arc<Attribute>> {
    all.iter().filter(|a| !a.is_leaving.load(Relaxed))
}

fn add(object: impl Object, attribute: Arc<Attribute>) {
    STORE.with(|store| store.entry(object.identity()).or_default().push(attribute));
}

/// Deletes the attribute of `keyval` if there is one, and puts `new` in its place.
fn replace(object: impl Object, keyval: c_int, mut new: Option<Arc<Attribute>>) -> Result {
    let mut deleted: Option<Arc<Attribute>> = None;
    // Again after each callback, since it or another thread may have set the attribute anew.
    loop {
        deleted = STORE.with(|store| {
            let all = store.entry(object.identity()).or_default();
            all.retain(|a| deleted.as_deref().is_none_or(|gone| !ptr::eq(gone, &**a)));
            let old = staying(all).find(|a| a.keyval == keyval).cloned();
            match &old {
                Some(old) => old.is_leaving.store(true, Relaxed),
                None => all.extend(new.take()),
            }
            if all.is_empty() {
                store.remove(&object.identity());
            }
            old
        });
        let Some(old) = &deleted else { return Ok(()) };
        if let Some(key) = &old.key {
            key.delete(object, &old.value)
                .inspect_err(|_| old.is_leaving.store(false, Relaxed))?;
        }
    }
}

/// Sets an attribute that the program can only read.
pub(crate) fn predefine(object: impl Holder, keyval: c_int, value: Value) {
    add(object, Attribute::new(keyval, None, value));
}

pub(crate) fn predefine_environment(universe_size: c_int, appnum: Option<c_int>) {
    let values = [
        Some(c_int::MAX),
        Some(MPI_PROC_NULL),
        Some(MPI_ANY_SOURCE),
        Some(0),
        Some(universe_size),
        Some(MPI_ERR_LASTCODE),
        appnum,
    ];
    for (keyval, value) in ENVIRONMENT.into_iter().zip(values) {
        value.inspect(|&value| predefine(ENVIRONMENT_HOLDER, keyval, Value::int(value)));
    }
}

fn is_environment<H: Object>(keyval: Int) -> bool {
    H::KIND == MPI_Comm::KIND && ENVIRONMENT.contains(&keyval.value)
}

pub(crate) fn get_in<H: Holder>(
    object: Arg<H>,
    keyval: Int,
    value: Out<Pointer>,
    flag: Out<c_int>,
    language: Language,
) -> Result {
    H::check(object)?;
    let found = match find(object.value, keyval.value) {
        Some(found) => Some(found),
        None if is_environment::<H>(keyval) => find(ENVIRONMENT_HOLDER, keyval.value),
        None => Key::new::<H>(keyval).map(|_| None)?,
    };
    flag.put(found.is_some())?;
    let Some(found) = found else { return Ok(()) };
    if let (MPI_LASTUSEDCODE, Value::Int(last)) = (found.keyval, &found.value) {
        last.store(codes::last_used(), Relaxed);
    }
    value.put(found.value.seen_from(language))
}

pub(crate) fn set_in<H: Holder>(
    object: Arg<H>,
    keyval: Int,
    value: Arg<Pointer>,
    language: Language,
) -> Result {
    let key = Arc::new(key_to_change(object, keyval)?);
    let new = Attribute::new(keyval.value, Some(key), Value::new(value.value, language));
    replace(object.value, keyval.value, Some(new))
}

/// The key, unless the program may only read its attribute.
fn key_to_change<H: Holder>(object: Arg<H>, keyval: Int) -> Result<Key> {
    H::check(object)?;
    let old = find(object.value, keyval.value);
    if is_environment::<H>(keyval) || old.is_some_and(|old| old.key.is_none()) {
        return Err(keyval.error(MPI_ERR_KEYVAL, "is predefined, and cannot be changed"));
    }
    Key::new::<H>(keyval)
}

pub(crate) fn get<H: Holder>(
    object: Arg<H>,
    keyval: Int,
    value: Out<Pointer>,
    flag: Out<c_int>,
) -> Result {
    get_in(object, keyval, value, flag, Language::C)
}

pub(crate) fn set<H: Holder>(object: Arg<H>, keyval: Int, value: Arg<Pointer>) -> Result {
    set_in(object, keyval, value, Language::C)
}

pub(crate) fn delete<H: Holder>(object: Arg<H>, keyval: Int) -> Result {
    key_to_change(object, keyval)?;
    replace(object.value, keyval.value, None)
}

pub(crate) fn create_keyval<H: Holder>(
    copy: Arg<Option<Copier<H>>>,
    delete: Arg<Option<Deleter<H>>>,
    keyval: Out<c_int>,
    extra_state: Arg<Pointer>,
) -> Result {
    keyval::create(copy, delete, keyval, extra_state, Language::C)
}

/// Deletes the attributes of an object that is being freed, the newest first.
pub(crate) fn delete_all(object: impl Holder) -> Result {
    while let Some(keyval) = read(object, |all| Some(staying(all).next_back()?.keyval)) {
        replace(object, keyval, None)?;
    }
    Ok(())
}

/// Gives a duplicate the attributes that their keys' callbacks want it to have.
pub(crate) fn copy_all<H: Holder>(from: H, to: H) -> Result {
    for attribute in read(from, |all| staying(all).cloned().collect::<List>()) {
        let Some(key) = &attribute.key else { continue };
        if let Some(value) = key.copy(from, &attribute.value)? {
            add(
                to,
                Attribute::new(attribute.keyval, Some(key.clone()), value),
            );
        }
    }
    Ok(())
}
