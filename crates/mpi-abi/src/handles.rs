//! Maps the handles that C holds to objects.
//!
//! In either ABI a handle fits 32 bits, so that Fortran can hold it: a set top bit, 4 bits for its
//! kind, 5 that count the reuses of its slot, and 22 of slot. A slot remembers its whole handle, so
//! one comparison refuses handles that are null, of another kind, or freed (unless the slot was
//! reused a multiple of 32 times since).

use std::ffi::c_int;

use crate::abi::*;
use crate::arg::Arg;
use crate::chapters::environment;
use crate::error::{Error, Result};
use crate::sync::Guarded;

const SLOT_BITS: u32 = 22;
const SLOT: u32 = (1 << SLOT_BITS) - 1;
const GENERATION: u32 = 0x1f << SLOT_BITS;
const KIND_SHIFT: u32 = SLOT_BITS + 5;

/// A type of handle.
pub(crate) trait Handle: Copy + PartialEq {
    const KIND: u32;
    const NULL: Self;
    const NOUN: &str;
    const ERROR_CLASS: c_int;
    fn from_bits(bits: u32) -> Self;
    fn bits(self) -> u32;

    /// Whether `bits` could be a handle of this kind that is not predefined.
    #[inline(always)]
    fn is_kind_of(bits: Bits) -> bool {
        bits >> KIND_SHIFT == (0x10 | Self::KIND) as Bits
    }
}

/// An attribute key, which C holds as a plain `int`.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Keyval(pub(crate) u32);

/// An `MPI_Request` that can be started many times.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Persistent(pub(crate) Bits);

macro_rules! handles {
    ($($kind:literal $type:ident $noun:literal $class:ident $null:expr;)+) => {$(
        impl Handle for $type {
            const KIND: u32 = $kind;
            const NULL: Self = $null;
            const NOUN: &str = $noun;
            const ERROR_CLASS: c_int = $class;
            fn from_bits(bits: u32) -> Self { Self(bits as _) }
            fn bits(self) -> u32 { self.0 as _ }
        }
    )+};
}

// Kind 1 is left out, since the MPICH ABI has predefined datatypes there.
handles! {
    0 Persistent "request" MPI_ERR_REQUEST Persistent(MPI_REQUEST_NULL.0);
    2 MPI_Group "group" MPI_ERR_GROUP MPI_GROUP_NULL;
    3 MPI_Request "request" MPI_ERR_REQUEST MPI_REQUEST_NULL;
    4 MPI_Message "message" MPI_ERR_REQUEST MPI_MESSAGE_NULL;
    5 MPI_Op "operation" MPI_ERR_OP MPI_OP_NULL;
    6 MPI_Errhandler "error handler" MPI_ERR_ARG MPI_ERRHANDLER_NULL;
    7 MPI_Info "info object" MPI_ERR_INFO MPI_INFO_NULL;
    8 Keyval "attribute key" MPI_ERR_KEYVAL Keyval(MPI_KEYVAL_INVALID as u32);
    9 MPI_Comm "communicator" MPI_ERR_COMM MPI_COMM_NULL;
    10 MPI_Datatype "datatype" MPI_ERR_TYPE MPI_DATATYPE_NULL;
    11 MPI_Win "window" MPI_ERR_WIN MPI_WIN_NULL;
}

/// The live objects of one kind.
pub(crate) struct Handles<H, T>(Guarded<Slots<H, T>>);

struct Slots<H, T> {
    all: Vec<(H, Option<T>)>,
    vacant: Vec<u32>,
}

impl<H: Handle, T> Handles<H, T> {
    pub(crate) const fn new() -> Self {
        Self(Guarded::new(Slots {
            all: Vec::new(),
            vacant: Vec::new(),
        }))
    }

    /// Adds a predefined object, other than a datatype or an operation.
    pub(crate) fn predefine(&self, handle: H, object: T) {
        self.0.with(|slots| {
            let reserved = slots.reserve();
            slots.all[..reserved][(handle.bits() & SLOT) as usize] = (handle, Some(object));
        });
    }

    #[inline(always)]
    pub(crate) fn insert(&self, object: T) -> Result<H> {
        self.0.with(
            #[inline(always)]
            |slots| {
                let slot = match slots.vacant.pop() {
                    Some(slot) => slot,
                    None => slots.grow()?,
                };
                let (handle, place) = &mut slots.all[slot as usize];
                let generation = handle.bits().wrapping_add(1 << SLOT_BITS) & GENERATION;
                *handle = H::from_bits(1 << 31 | H::KIND << KIND_SHIFT | generation | slot);
                // The slot is vacant, so there is nothing to drop.
                std::mem::forget(place.replace(object));
                Ok(*handle)
            },
        )
    }

    /// Lends the object to `work`, which must neither wait nor call the program back.
    #[inline(always)]
    pub(crate) fn with<R>(&self, handle: Arg<H>, work: impl FnOnce(&mut T) -> R) -> Result<R> {
        let found = self.0.with(
            #[inline(always)]
            |slots| slots.find(handle.value)?.as_mut().map(work),
        );
        found.ok_or_else(move || invalid(handle.name, handle.value))
    }

    #[inline(always)]
    pub(crate) fn get(&self, handle: Arg<H>) -> Result<T>
    where
        T: Clone,
    {
        self.with(handle, |object| object.clone())
    }

    #[inline(always)]
    pub(crate) fn remove(&self, handle: Arg<H>) -> Result<T> {
        let removed = self.0.with(
            #[inline(always)]
            |slots| {
                let object = slots.find(handle.value)?.take()?;
                slots.vacant.push(handle.value.bits() & SLOT);
                Some(object)
            },
        );
        removed.ok_or_else(move || invalid(handle.name, handle.value))
    }

    /// Drops every object, the newest slots first.
    pub(crate) fn clear(&self) {
        let all = self.0.with(|slots| {
            slots.vacant.clear();
            std::mem::take(&mut slots.all)
        });
        all.into_iter().rev().for_each(drop);
    }
}

/// Objects that keep their handle for as long as anything refers to them.
impl<H: Handle, T: Copy> Handles<H, (usize, T)> {
    pub(crate) fn retain(&self, handle: Arg<H>) -> Result<T> {
        self.with(handle, |(references, object)| {
            *references += 1;
            *object
        })
    }

    pub(crate) fn release(&self, handle: Arg<H>) -> Result {
        let left = self.with(handle, |(references, _)| {
            *references -= 1;
            *references
        })?;
        if left == 0 {
            self.remove(handle)?;
        }
        Ok(())
    }
}

impl<H: Handle, T> Slots<H, T> {
    #[inline(always)]
    fn find(&mut self, handle: H) -> Option<&mut Option<T>> {
        let (current, object) = self.all.get_mut((handle.bits() & SLOT) as usize)?;
        (*current == handle).then_some(object)
    }

    /// Sets aside the slots of predefined objects, which both ABIs number from the null handle on.
    fn reserve(&mut self) -> usize {
        let reserved = (H::NULL.bits() & SLOT) as usize + 4;
        if self.all.is_empty() {
            self.all.resize_with(reserved, || (H::NULL, None));
        }
        reserved
    }

    #[cold]
    fn grow(&mut self) -> Result<u32> {
        self.reserve();
        let slot = self.all.len() as u32;
        if slot > SLOT {
            let message = format_args!("{slot} {} handles are live; is one never freed?", H::NOUN);
            return Err(Error::new(MPI_ERR_NO_MEM, message));
        }
        self.all.push((H::NULL, None));
        Ok(slot)
    }
}

#[cold]
#[inline(never)]
fn invalid<H: Handle>(name: &'static str, handle: H) -> Error {
    if let Err(error) = environment::check_running() {
        return error;
    }
    let (bits, noun) = (handle.bits(), H::NOUN);
    let problem = if handle == H::NULL {
        format!("is the null {noun}")
    } else {
        format!("is {bits:#x}, which is no live {noun}: it was freed, or never set")
    };
    Arg::new(name, handle).error(H::ERROR_CLASS, problem)
}
