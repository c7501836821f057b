//! Attribute keys and values, and how each language sees them.
//!
//! C stores pointers and Fortran integers. Fortran reads a pointer as an integer, and C reads an
//! integer through a pointer to it.

use std::ffi::{c_int, c_void};
use std::sync::Arc;
use std::sync::atomic::AtomicI32;
use std::sync::atomic::Ordering::Relaxed;
use std::{mem, ptr};

use super::codes;
use super::object::{Kind, Object};
use crate::abi::*;
use crate::arg::{Arg, Int, Out};
use crate::callback::Callback;
use crate::error::Result;
use crate::handles::{Handles, Keyval};

pub(crate) type Pointer = *mut c_void;
pub(crate) type Copier<H> =
    unsafe extern "C-unwind" fn(H, c_int, Pointer, Pointer, *mut Pointer, *mut c_int) -> c_int;
pub(crate) type Deleter<H> = unsafe extern "C-unwind" fn(H, c_int, Pointer, Pointer) -> c_int;
type FortranCopier<N> = unsafe extern "C-unwind" fn(
    &mut c_int,
    &mut c_int,
    &mut N,
    &mut N,
    &mut N,
    &mut c_int,
    &mut c_int,
);
type FortranDeleter<N> =
    unsafe extern "C-unwind" fn(&mut c_int, &mut c_int, &mut N, &mut N, &mut c_int);

/// The caller's language. Fortran's integers cross the interface in the bits of pointers.
#[derive(Clone, Copy)]
pub(crate) enum Language {
    C,
    /// With `INTEGER(KIND=MPI_ADDRESS_KIND)`.
    Fortran,
    /// With `INTEGER`, as in the functions of MPI 1.
    OldFortran,
}

#[derive(Clone)]
pub(crate) enum Value {
    Pointer(Pointer),
    Int(Arc<AtomicI32>),
    Address(Arc<MPI_Aint>),
}

// SAFETY: the library only hands the pointer back to the program, on whichever thread asks.
unsafe impl Send for Value {}
// SAFETY: the library never reads or writes through the pointer.
unsafe impl Sync for Value {}

impl Value {
    pub(crate) fn int(value: c_int) -> Self {
        Self::Int(Arc::new(value.into()))
    }

    pub(crate) fn address(value: MPI_Aint) -> Self {
        Self::Address(Arc::new(value))
    }

    pub(super) fn new(bits: Pointer, language: Language) -> Self {
        match language {
            Language::C => Self::Pointer(bits),
            Language::Fortran => Self::address(bits as _),
            Language::OldFortran => Self::int(bits as _),
        }
    }

    pub(super) fn seen_from(&self, language: Language) -> Pointer {
        match (self, language) {
            (Self::Pointer(pointer), _) => *pointer,
            (Self::Int(value), Language::C) => value.as_ptr().cast(),
            (Self::Int(value), _) => value.load(Relaxed) as _,
            (Self::Address(value), Language::C) => ptr::from_ref(&**value).cast_mut().cast(),
            (Self::Address(value), _) => **value as _,
        }
    }
}

#[derive(Clone, Copy)]
struct Definition {
    kind: Kind,
    language: Language,
    copy: Option<Callback>,
    delete: Option<Callback>,
    extra_state: Pointer,
    /// Whether the program has given up its reference.
    is_freed: bool,
}

static KEYS: Handles<Keyval, (usize, Definition)> = Handles::new();

/// A counted reference to a key, which outlives `MPI_Comm_free_keyval` while attributes use it.
pub(super) struct Key {
    keyval: c_int,
    definition: Definition,
}

// SAFETY: its pointers are to code, and to state that only the program's callbacks use.
unsafe impl Send for Key {}
// SAFETY: nothing in it changes.
unsafe impl Sync for Key {}

fn handle(keyval: Int) -> Arg<Keyval> {
    keyval.with(Keyval(keyval.value as u32))
}

impl Drop for Key {
    fn drop(&mut self) {
        // The table keeps the key for as long as this refers to it.
        KEYS.release(handle(Arg::new("keyval", self.keyval))).ok();
    }
}

impl Key {
    pub(super) fn new<H: Object>(keyval: Int) -> Result<Self> {
        let key = Self {
            keyval: keyval.value,
            definition: KEYS.retain(handle(keyval))?,
        };
        let (Kind(made_for), Kind(used_for)) = (key.definition.kind, H::KIND);
        if made_for != used_for {
            let problem = format_args!("is a key for {made_for}, not for {used_for}");
            return Err(keyval.error(MPI_ERR_KEYVAL, problem));
        }
        Ok(key)
    }

    /// Asks the program what a duplicate of `object` gets in place of `value`.
    pub(super) fn copy<H: Object>(&self, object: H, value: &Value) -> Result<Option<Value>> {
        let Definition {
            language,
            copy: Some(copy),
            extra_state,
            ..
        } = self.definition
        else {
            return Ok(None);
        };
        let old = value.seen_from(language);
        let (mut new, mut keep, mut code) = (ptr::null_mut(), 0, MPI_SUCCESS);
        macro_rules! fortran {
            ($integer:ty) => {{
                let mut copied: $integer = 0;
                copy.cast::<FortranCopier<$integer>>()(
                    &mut object.to_int(),
                    &mut { self.keyval },
                    &mut (extra_state as _),
                    &mut (old as _),
                    &mut copied,
                    &mut keep,
                    &mut code,
                );
                new = copied as _;
            }};
        }
        // SAFETY: the key was made for this kind of object, in this language.
        codes::call_back("an attribute's copy callback", || unsafe {
            match language {
                Language::C => {
                    let copy = copy.cast::<Copier<H>>();
                    code = copy(object, self.keyval, extra_state, old, &mut new, &mut keep);
                }
                Language::Fortran => fortran!(MPI_Aint),
                Language::OldFortran => fortran!(c_int),
            }
            code
        })?;
        // A value that comes back unchanged keeps its language, and the integer that it points to.
        Ok((keep != 0).then(|| match new == old {
            true => value.clone(),
            false => Value::new(new, language),
        }))
    }

    /// Tells the program that `value` is about to leave `object`.
    pub(super) fn delete<H: Object>(&self, object: H, value: &Value) -> Result {
        let Definition {
            language,
            delete: Some(delete),
            extra_state,
            ..
        } = self.definition
        else {
            return Ok(());
        };
        let (value, mut code) = (value.seen_from(language), MPI_SUCCESS);
        macro_rules! fortran {
            ($integer:ty) => {
                delete.cast::<FortranDeleter<$integer>>()(
                    &mut object.to_int(),
                    &mut { self.keyval },
                    &mut (value as _),
                    &mut (extra_state as _),
                    &mut code,
                )
            };
        }
        // SAFETY: the key was made for this kind of object, in this language.
        codes::call_back("an attribute's delete callback", || unsafe {
            match language {
                Language::C => {
                    code = delete.cast::<Deleter<H>>()(object, self.keyval, value, extra_state);
                }
                Language::Fortran => fortran!(MPI_Aint),
                Language::OldFortran => fortran!(c_int),
            }
            code
        })
    }
}

pub(crate) fn create<H: Object>(
    copy: Arg<Option<Copier<H>>>,
    delete: Arg<Option<Deleter<H>>>,
    keyval: Out<c_int>,
    extra_state: Arg<Pointer>,
    language: Language,
) -> Result {
    let definition = Definition {
        kind: H::KIND,
        language,
        copy: copy.value.map(Callback::new),
        delete: delete.value.map(Callback::new),
        extra_state: extra_state.value,
        is_freed: false,
    };
    keyval.put(KEYS.insert((1, definition))?.0 as c_int)
}

pub(crate) fn free<H: Object>(keyval: Out<c_int>) -> Result {
    let _key = Key::new::<H>(keyval.get())?;
    let handle = handle(keyval.get());
    // Delete callbacks free their own key, each time that they run.
    if !KEYS.with(handle, |(_, key)| mem::replace(&mut key.is_freed, true))? {
        KEYS.release(handle)?;
    }
    keyval.put(MPI_KEYVAL_INVALID)
}
