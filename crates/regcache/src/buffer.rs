//! Memory that needs no watching, because its end is announced.

use std::ops::{Deref, DerefMut};
use std::sync::Arc;
use std::{fmt, io};

use crate::cache::{Cache, Shared};
use crate::mapping::Mapping;
use crate::registrar::Registrar;
use crate::span::Span;

/// A promise that a range keeps its pages, made with [`Cache::vouch`].
///
/// Dropping it retires the range's registrations.
#[must_use = "the promise ends when this is dropped"]
pub struct Vouched<R: Registrar> {
    cache: Arc<Shared<R>>,
    span: Span,
}

/// Zeroed, page-aligned bytes from [`Cache::allocate`], on which a hit makes no system call.
pub struct Buffer<R: Registrar> {
    // Fields drop in order: the registrations go before the pages.
    _vouched: Vouched<R>,
    mapping: Mapping,
}

impl<R: Registrar> Cache<R> {
    /// Allocates a buffer that the cache owns. It is registered as a whole at its first lease, and
    /// may be evicted like any other memory. Each buffer is a mapping of its own, so carve small
    /// ones out of a large one.
    ///
    /// # Errors
    ///
    /// If `len` is zero, the kernel has no room, or the cache was inherited through `fork`.
    pub fn allocate(&self, len: usize) -> io::Result<Buffer<R>> {
        let mapping = Mapping::new(len)?;
        let pages = mapping.span().pages();
        // SAFETY: the buffer keeps the mapping until the promise has ended.
        let vouched = unsafe { self.vouch(mapping.bytes().cast(), pages.len()) }?;
        Ok(Buffer {
            _vouched: vouched,
            mapping,
        })
    }

    /// Has the cache trust a range that it could not watch, or need not: GPU memory, huge pages, a
    /// mapped file, an arena. Leases within it behave as on a [`Buffer`].
    ///
    /// # Errors
    ///
    /// If the range is empty, wraps around or overlaps another that is vouched for, or if the cache
    /// was inherited through `fork`.
    ///
    /// # Safety
    ///
    /// Until the result is dropped, the range must keep its pages; or else [`Cache::invalidate`]
    /// must be called between each change and the next lease.
    pub unsafe fn vouch(&self, addr: *const u8, len: usize) -> io::Result<Vouched<R>> {
        let refuse = |why| {
            let message = format!("cannot vouch for {len} bytes at {addr:p}: {why}");
            io::Error::new(io::ErrorKind::InvalidInput, message)
        };
        let span = Span::new(addr.expose_provenance(), len)
            .ok_or_else(|| refuse("the range is empty or wraps around"))?;
        let mut cache = self
            .0
            .lock()
            .ok_or_else(|| refuse("the cache is the parent process's"))?;
        if cache.last_vouched_in(span).is_some() {
            return Err(refuse("part of the range is vouched for already"));
        }
        cache.invalidate(span, |_| true);
        cache.state.vouched.insert(span.start, span);
        Ok(Vouched {
            cache: self.0.clone(),
            span,
        })
    }
}

impl<R: Registrar> Drop for Vouched<R> {
    fn drop(&mut self) {
        if let Some(mut cache) = self.cache.lock() {
            cache.state.vouched.remove(&self.span.start);
            cache.invalidate(self.span, |_| true);
        }
    }
}

impl<R: Registrar> Buffer<R> {
    /// The first byte. Unlike a slice's pointer, this one stays valid while the buffer is borrowed,
    /// so it is the one to give to a device.
    pub fn addr(&self) -> *mut u8 {
        self.mapping.bytes().cast()
    }
}

impl<R: Registrar> Deref for Buffer<R> {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        // SAFETY: the bytes are initialised and ours; whoever lets a device write answers for that.
        unsafe { &*self.mapping.bytes() }
    }
}

impl<R: Registrar> DerefMut for Buffer<R> {
    fn deref_mut(&mut self) -> &mut [u8] {
        // SAFETY: as in `deref`, and the borrow is exclusive.
        unsafe { &mut *self.mapping.bytes() }
    }
}

impl<R: Registrar> fmt::Debug for Vouched<R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Vouched({:#x}..{:#x})", self.span.start, self.span.end)
    }
}

impl<R: Registrar> fmt::Debug for Buffer<R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Buffer({} bytes at {:p})", self.len(), self.addr())
    }
}
