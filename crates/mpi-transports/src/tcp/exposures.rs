//! The memory that peers may touch. Every access is checked against it, under its lock, so none
//! outlasts an exposure.

use std::io;
use std::ptr::NonNull;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use eager_rndv::{Access, Atomic, Exposure, RemoteAddr};
use rustc_hash::FxHashMap;

use super::wire::violation;

/// A user's buffer, which the caller of an unsafe method has vouched for.
#[derive(Clone, Copy)]
pub(super) struct Span(pub(super) NonNull<[u8]>);

// SAFETY: the buffer is vouched for until an operation or exposure ends, on whichever thread.
unsafe impl Send for Span {}

impl Span {
    pub(super) fn empty() -> Self {
        Self(NonNull::from(&mut [][..]))
    }

    pub(super) fn len(self) -> usize {
        self.0.len()
    }

    /// The `len` bytes from `start`, if it has them.
    pub(super) fn part(self, start: usize, len: usize) -> Option<Self> {
        (start.checked_add(len)? <= self.len()).then(|| {
            // SAFETY: `start` is within the buffer.
            let first = unsafe { self.0.cast::<u8>().add(start) };
            Self(NonNull::slice_from_raw_parts(first, len))
        })
    }

    pub(super) fn skip(&mut self, len: usize) {
        *self = self.part(len, self.len() - len).expect("it has that many");
    }
}

#[derive(Default)]
struct Table {
    open: FxHashMap<u64, (Span, Access)>,
    /// Keys are never reused.
    last_key: u64,
}

#[derive(Clone, Default)]
pub(super) struct Exposures(Arc<Mutex<Table>>);

struct Lease(Exposures, u64);

impl Drop for Lease {
    fn drop(&mut self) {
        self.0.lock().open.remove(&self.1);
    }
}

impl Exposures {
    fn lock(&self) -> MutexGuard<'_, Table> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Whether there may be any, without taking the lock.
    pub(super) fn any(&self) -> bool {
        Arc::strong_count(&self.0) > 1
    }

    pub(super) fn add(&self, bytes: Span, access: Access) -> Exposure {
        let mut table = self.lock();
        table.last_key += 1;
        let key = table.last_key;
        table.open.insert(key, (bytes, access));
        let addr = bytes.0.addr().get() as u64;
        Exposure::new(RemoteAddr { addr, key }, Lease(self.clone(), key))
    }

    /// Calls `f` on the `len` bytes `at` an address, if they are exposed for `wanted`.
    pub(super) fn with<R>(
        &self,
        at: RemoteAddr,
        len: usize,
        wanted: Access,
        f: impl FnOnce(Span) -> io::Result<R>,
    ) -> io::Result<R> {
        let table = self.lock();
        let part = table.open.get(&at.key).and_then(|&(bytes, allowed)| {
            let start = at.addr.checked_sub(bytes.0.addr().get() as u64)?;
            let part = bytes.part(start.try_into().ok()?, len);
            part.filter(|_| allowed == wanted || allowed == Access::All)
        });
        f(part.ok_or_else(|| violation("an access to memory that is not exposed for it"))?)
    }

    pub(super) fn apply(&self, at: RemoteAddr, operation: Atomic) -> io::Result<u64> {
        self.with(at, size_of::<u64>(), Access::All, |word| {
            let word = word.0.cast::<AtomicU64>();
            if !word.is_aligned() {
                return Err(violation("an atomic operation on an unaligned word"));
            }
            // SAFETY: it is aligned, and exposed for atomics while the lock is held.
            let word = unsafe { word.as_ref() };
            Ok(match operation {
                Atomic::FetchAdd(addend) => word.fetch_add(addend, SeqCst),
                Atomic::CompareSwap { expected, new } => {
                    let (Ok(old) | Err(old)) = word.compare_exchange(expected, new, SeqCst, SeqCst);
                    old
                }
            })
        })
    }
}
