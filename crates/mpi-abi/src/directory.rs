//! The objects that every communication names, which are looked up with no lock.

use std::ptr::{self, NonNull};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicPtr, AtomicU32};
use std::sync::{Arc, OnceLock};

use crate::arg::Arg;
use crate::error::Result;
use crate::handles::{Handle, Handles, SLOTS, invalid, slot_of};
use crate::sync::Lent;

const FIRST: usize = 256;
const PAGE: usize = 4096;

/// A table of handles, and an index of it whose entries never move.
///
/// The index needs no ordering of its own. A thread has a handle only because the program passed it
/// on after the call that made it, and the program frees a handle only when no call is about to use it.
pub(crate) struct Directory<H, T> {
    owners: Handles<H, Arc<T>>,
    first: [Entry<T>; FIRST],
    pages: [OnceLock<Box<[Entry<T>]>>; SLOTS / PAGE],
}

struct Entry<T> {
    handle: AtomicU32,
    /// Null while the slot is vacant.
    object: AtomicPtr<T>,
}

impl<T> Entry<T> {
    const fn vacant() -> Self {
        Self {
            handle: AtomicU32::new(0),
            object: AtomicPtr::new(ptr::null_mut()),
        }
    }
}

impl<H: Handle, T> Directory<H, T> {
    pub(crate) const fn new() -> Self {
        Self {
            owners: Handles::new(),
            first: [const { Entry::vacant() }; _],
            pages: [const { OnceLock::new() }; _],
        }
    }

    #[inline]
    fn entry(&self, handle: H) -> Option<&Entry<T>> {
        let slot = slot_of(handle);
        self.first.get(slot).or_else(|| {
            std::hint::cold_path();
            self.pages[slot / PAGE].get()?.get(slot % PAGE)
        })
    }

    fn index(&self, handle: H, object: *const T) {
        let slot = slot_of(handle);
        if slot >= FIRST {
            self.pages[slot / PAGE].get_or_init(|| (0..PAGE).map(|_| Entry::vacant()).collect());
        }
        let entry = self.entry(handle).expect("its page exists");
        entry.handle.store(handle.bits(), Relaxed);
        entry.object.store(object.cast_mut(), Relaxed);
    }

    pub(crate) fn predefine(&self, handle: H, object: Arc<T>) {
        self.index(handle, Arc::as_ptr(&object));
        self.owners.predefine(handle, object);
    }

    /// Adds what `make` makes of its own handle. It runs under the table's lock.
    pub(crate) fn insert(&self, make: impl FnOnce(H) -> T) -> Result<H> {
        self.owners.insert_with(|handle| {
            let object = Arc::new(make(handle));
            self.index(handle, Arc::as_ptr(&object));
            object
        })
    }

    #[inline]
    fn address(&self, handle: H) -> Option<NonNull<T>> {
        let entry = self.entry(handle)?;
        let is_ours = H::from_bits(entry.handle.load(Relaxed)) == handle;
        NonNull::new(entry.object.load(Relaxed)).filter(|_| is_ours)
    }

    /// Shows the object to `look`, which must neither wait nor free anything.
    #[inline(always)]
    pub(crate) fn find<R>(&self, handle: H, look: impl FnOnce(&T) -> R) -> Option<R> {
        // SAFETY: the table keeps the object, and no other thread can know when to free the handle
        // of a call that has not begun to wait.
        Some(look(unsafe { self.address(handle)?.as_ref() }))
    }

    /// As [`find`](Self::find), with an error for a handle that is not live.
    #[inline]
    pub(crate) fn with<R>(&self, handle: Arg<H>, look: impl FnOnce(&T) -> R) -> Result<R> {
        (self.find(handle.value, look)).ok_or_else(move || invalid(handle.name, handle.value))
    }

    /// The object, for a call that may wait, but does not free the handle. Nor may a callback.
    #[inline]
    pub(crate) fn lend(&self, handle: H) -> Option<Lent<T>> {
        // SAFETY: the table's `Arc` keeps the object throughout such a call, unless another thread frees it.
        Some(unsafe { Lent::new(self.address(handle)?.as_ptr()) })
    }

    pub(crate) fn get(&self, handle: Arg<H>) -> Result<Arc<T>> {
        let found = self.lend(handle.value).map(|lent| Arc::clone(&lent));
        found.ok_or_else(|| invalid(handle.name, handle.value))
    }

    pub(crate) fn remove(&self, handle: Arg<H>) -> Result<Arc<T>> {
        // The index goes first, since another thread may take the slot as soon as it is vacant.
        self.with(handle, |_| ())?;
        self.index(handle.value, ptr::null());
        self.owners.remove(handle)
    }

    /// Drops every object.
    pub(crate) fn clear(&self) {
        let pages = self.pages.iter().filter_map(OnceLock::get).flatten();
        for entry in self.first.iter().chain(pages) {
            entry.object.store(ptr::null_mut(), Relaxed);
        }
        self.owners.clear();
    }
}
