//! The objects that every communication names, which are looked up with no lock.

use std::ptr::{self, NonNull};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicPtr, AtomicU32};
use std::sync::{Arc, OnceLock};

use crate::arg::Arg;
use crate::error::Result;
use crate::handles::{Handle, Handles, SLOTS, invalid, slot_of};
use crate::instance::is_profiled;
use crate::sync::Lent;

const FIRST: usize = 256;
const PAGE: usize = 4096;

/// A table of handles, and an index of it whose entries never move.
///
/// The index needs no ordering of its own. A thread has a handle only because the program passed it
/// on after the call that made it, and the program frees a handle only when no call is about to use it.
#[repr(C)]
pub(crate) struct Directory<H, T> {
    first: [Entry<T>; FIRST],
    owners: Handles<H, Arc<T>>,
    pages: [OnceLock<Box<[Entry<T>]>>; SLOTS / PAGE],
}

/// Who looks an object up. In a profiled job the fronts find none, so that every call takes the general path,
/// which times it. They test no flag for that: the objects are then kept out of the first entries.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Path {
    Front,
    General,
}

struct Entry<T> {
    /// While the slot is vacant, a handle of some other slot, so that one comparison decides.
    handle: AtomicU32,
    object: AtomicPtr<T>,
}

impl<T> Entry<T> {
    const fn vacant(slot: usize) -> Self {
        Self {
            handle: AtomicU32::new(!(slot as u32)),
            object: AtomicPtr::new(ptr::null_mut()),
        }
    }

    #[inline]
    fn holding<H: Handle>(&self, handle: H) -> Option<NonNull<T>> {
        let is_ours = H::from_bits(self.handle.load(Relaxed)) == handle;
        // SAFETY: an entry is given its object along with its handle, and never a null one.
        is_ours.then(|| unsafe { NonNull::new_unchecked(self.object.load(Relaxed)) })
    }
}

impl<H: Handle, T> Directory<H, T> {
    pub(crate) const fn new() -> Self {
        let mut first = [const { Entry::vacant(0) }; FIRST];
        let mut slot = 0;
        while slot < FIRST {
            first[slot] = Entry::vacant(slot);
            slot += 1;
        }
        Self {
            owners: Handles::new(),
            first,
            pages: [const { OnceLock::new() }; _],
        }
    }

    fn entry(&self, handle: H) -> &Entry<T> {
        let slot = slot_of(handle);
        let page =
            || self.pages[slot / PAGE].get_or_init(|| (0..PAGE).map(Entry::vacant).collect());
        self.first
            .get(slot)
            .filter(|_| !is_profiled())
            .unwrap_or_else(|| &page()[slot % PAGE])
    }

    fn index(&self, handle: H, object: &Arc<T>) {
        let entry = self.entry(handle);
        entry.object.store(Arc::as_ptr(object).cast_mut(), Relaxed);
        entry.handle.store(handle.bits(), Relaxed);
    }

    pub(crate) fn predefine(&self, handle: H, object: Arc<T>) {
        self.index(handle, &object);
        self.owners.predefine(handle, object);
    }

    /// Adds what `make` makes of its own handle. It runs under the table's lock.
    pub(crate) fn insert(&self, make: impl FnOnce(H) -> T) -> Result<H> {
        self.owners.insert_with(|handle| {
            let object = Arc::new(make(handle));
            self.index(handle, &object);
            object
        })
    }

    #[inline(always)]
    fn address(&self, path: Path, handle: H) -> Option<NonNull<T>> {
        let slot = slot_of(handle);
        self.first[slot % FIRST].holding(handle).or_else(|| {
            std::hint::cold_path();
            (path == Path::General || !is_profiled()).then_some(())?;
            self.pages[slot / PAGE]
                .get()?
                .get(slot % PAGE)?
                .holding(handle)
        })
    }

    /// Shows the object to `look`, which must neither wait nor free anything.
    #[inline(always)]
    pub(crate) fn find<R>(&self, path: Path, handle: H, look: impl FnOnce(&T) -> R) -> Option<R> {
        // SAFETY: the table keeps the object, and no other thread can know when to free the handle
        // of a call that has not begun to wait.
        Some(look(unsafe { self.address(path, handle)?.as_ref() }))
    }

    /// As [`find`](Self::find), with an error for a handle that is not live.
    #[inline]
    pub(crate) fn with<R>(&self, handle: Arg<H>, look: impl FnOnce(&T) -> R) -> Result<R> {
        (self.find(Path::General, handle.value, look))
            .ok_or_else(move || invalid(handle.name, handle.value))
    }

    /// The object, for a call that may wait, but does not free the handle. Nor may a callback.
    #[inline]
    pub(crate) fn lend(&self, path: Path, handle: H) -> Option<Lent<T>> {
        // SAFETY: the table's `Arc` keeps the object throughout such a call, unless another thread frees it.
        Some(unsafe { Lent::new(self.address(path, handle)?.as_ptr()) })
    }

    /// The object, even if another thread may be freeing the handle, as after a wait.
    pub(crate) fn get(&self, handle: Arg<H>) -> Result<Arc<T>> {
        self.owners.get(handle)
    }

    pub(crate) fn remove(&self, handle: Arg<H>) -> Result<Arc<T>> {
        // The index goes first, since another thread may take the slot as soon as it is vacant.
        self.with(handle, |_| ())?;
        self.entry(handle.value)
            .handle
            .store(!handle.value.bits(), Relaxed);
        self.owners.remove(handle)
    }

    /// Drops every object.
    pub(crate) fn clear(&self) {
        let pages = self.pages.iter().filter_map(OnceLock::get).flatten();
        // Every page starts at a multiple of `FIRST`, so the count agrees with the slot's low bits.
        for (count, entry) in self.first.iter().chain(pages).enumerate() {
            entry.handle.store(!(count as u32), Relaxed);
        }
        self.owners.clear();
    }
}
