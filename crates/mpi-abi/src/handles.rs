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

pub(crate) struct Slots<H, T> {
    all: Vec<Slot<H, T>>,
    /// The first of a chain of vacant slots, which ends past the last slot.
    vacant: u32,
}

struct Slot<H, T> {
    handle: H,
    next_vacant: u32,
    object: Option<T>,
}

impl<H: Handle, T> Handles<H, T> {
    pub(crate) const fn new() -> Self {
        Self(Guarded::new(Slots {
            all: Vec::new(),
            vacant: u32::MAX,
        }))
    }

    /// Adds a predefined object, other than a datatype or an operation.
    pub(crate) fn predefine(&self, handle: H, object: T) {
        self.0.with(|slots| {
            let reserved = slots.reserve();
            let slot = &mut slots.all[..reserved][(handle.bits() & SLOT) as usize];
            (slot.handle, slot.object) = (handle, Some(object));
        });
    }

    #[inline(always)]
    pub(crate) fn insert(&self, object: T) -> Result<H> {
        self.0.with(
            #[inline(always)]
            |slots| slots.insert(|| object),
        )
    }

    /// # Safety
    /// As for [`Guarded::unlocked`].
    #[inline(always)]
    #[expect(clippy::mut_from_ref, reason = "the caller promises exclusion")]
    pub(crate) unsafe fn unlocked(&self) -> &mut Slots<H, T> {
        // SAFETY: the caller's promise.
        unsafe { self.0.unlocked() }
    }

    /// Lends the object to `work`, which must neither wait nor call the program back.
    #[inline(always)]
    pub(crate) fn with<R>(&self, handle: Arg<H>, work: impl FnOnce(&mut T) -> R) -> Result<R> {
        let found = self.0.with(
            #[inline(always)]
            |slots| slots.get(handle.value).map(work),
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
            |slots| slots.remove(handle.value),
        );
        removed.ok_or_else(move || invalid(handle.name, handle.value))
    }

    /// Drops every object, the newest slots first.
    pub(crate) fn clear(&self) {
        let all = self.0.with(|slots| {
            slots.vacant = u32::MAX;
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
    pub(crate) fn insert(&mut self, object: impl FnOnce() -> T) -> Result<H> {
        if self.vacant as usize >= self.all.len() {
            self.grow()?;
        }
        let (index, slot) = (self.vacant, &mut self.all[self.vacant as usize]);
        self.vacant = slot.next_vacant;
        let generation = slot.handle.bits().wrapping_add(1 << SLOT_BITS) & GENERATION;
        slot.handle = H::from_bits(1 << 31 | H::KIND << KIND_SHIFT | generation | index);
        // The slot is vacant, so there is nothing to drop.
        std::mem::forget(slot.object.replace(object()));
        Ok(slot.handle)
    }

    #[inline(always)]
    pub(crate) fn get(&mut self, handle: H) -> Option<&mut T> {
        find(&mut self.all, handle)?.object.as_mut()
    }

    #[inline(always)]
    pub(crate) fn remove(&mut self, handle: H) -> Option<T> {
        let slot = find(&mut self.all, handle)?;
        let object = slot.object.take()?;
        slot.next_vacant = std::mem::replace(&mut self.vacant, handle.bits() & SLOT);
        Some(object)
    }

    /// Sets aside the slots of predefined objects, which both ABIs number from the null handle on.
    fn reserve(&mut self) -> usize {
        let reserved = (H::NULL.bits() & SLOT) as usize + 4;
        if self.all.is_empty() {
            self.all.resize_with(reserved, Slot::empty);
        }
        reserved
    }

    #[cold]
    fn grow(&mut self) -> Result {
        self.reserve();
        let slot = self.all.len() as u32;
        if slot > SLOT {
            let message = format!("{slot} {} handles are live; is one never freed?", H::NOUN);
            if H::KIND == MPI_Request::KIND {
                // The operation has started, and an error would have its buffers freed under it.
                environment::fail(MPI_ERR_NO_MEM, &message);
            }
            return Err(Error::new(MPI_ERR_NO_MEM, message));
        }
        self.all.push(Slot::empty());
        self.vacant = slot;
        Ok(())
    }
}

impl<H: Handle, T> Slot<H, T> {
    fn empty() -> Self {
        Self {
            handle: H::NULL,
            next_vacant: u32::MAX,
            object: None,
        }
    }
}

#[inline(always)]
fn find<H: Handle, T>(all: &mut [Slot<H, T>], handle: H) -> Option<&mut Slot<H, T>> {
    (all.get_mut((handle.bits() & SLOT) as usize)).filter(|slot| slot.handle == handle)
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
