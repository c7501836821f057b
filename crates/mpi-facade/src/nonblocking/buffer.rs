//! What a request may hold, and what it gives back.

use std::mem::{ManuallyDrop, MaybeUninit};

use bytemuck::Pod;

use crate::comm::whole;
use crate::{Rank, Result, Status, Tag};

/// Elements that stay put while a request holds them: a `Vec`, a boxed slice, or
/// a reference to a slice, array or `Vec`.
pub trait Buffer: Outcome {
    /// Their type.
    type Element: Pod;

    #[doc(hidden)]
    fn elements(&self) -> &[Self::Element];
}

/// A [`Buffer`] that may be written.
pub trait BufferMut: Buffer {
    #[doc(hidden)]
    fn elements_mut(&mut self) -> &mut [Self::Element];
}

/// What a [`Request`](crate::Request) gives back: its buffers.
pub trait Outcome: sealed::Outcome {}

impl<O: sealed::Outcome> Outcome for O {}

pub(super) mod sealed {
    use super::{Result, Status};

    /// Dropping one touches nothing that it borrows, and may happen on any thread.
    pub trait Outcome: Sized {
        /// Whether the operation is a receive.
        const IS_RECEIVE: bool = false;

        /// Whether [`complete`](Self::complete) would succeed.
        fn accepts(_: Status) -> bool {
            true
        }

        fn complete(self, _: Status) -> Result<Self> {
            Ok(self)
        }
    }
}

/// Buffers that an operation may point into. They are always initialised: the wrapper only keeps a
/// move from asserting that nothing else points there.
pub(super) struct Lent<O: Outcome>(MaybeUninit<O>);

// SAFETY: another thread gets one only to drop it, which an outcome allows.
unsafe impl<O: Outcome> Send for Lent<O> {}

impl<O: Outcome> Lent<O> {
    #[inline]
    pub(super) fn new(buffers: O) -> Self {
        Self(MaybeUninit::new(buffers))
    }

    /// The buffers, before the operation starts.
    #[inline]
    pub(super) fn get(&mut self) -> &mut O {
        // SAFETY: they are initialised.
        unsafe { self.0.assume_init_mut() }
    }

    /// The buffers, once it has ended.
    #[inline]
    pub(super) fn into_inner(self) -> O {
        // SAFETY: they are initialised, and `drop` will not run.
        unsafe { ManuallyDrop::new(self).0.assume_init_read() }
    }
}

impl<O: Outcome> Drop for Lent<O> {
    #[inline]
    fn drop(&mut self) {
        // SAFETY: they are initialised.
        unsafe { self.0.assume_init_drop() }
    }
}

/// A buffer, and the message that is now at its start.
#[derive(Debug)]
pub struct Received<B> {
    /// The whole buffer.
    pub buffer: B,
    /// The message's source, tag and length.
    pub status: Status,
}

impl<B: Buffer> Received<B> {
    #[inline]
    pub(super) fn empty(buffer: B) -> Self {
        let status = Status {
            source: Rank(0),
            tag: Tag(0),
            len: 0,
        };
        Self { buffer, status }
    }

    /// The part of the buffer that holds the message.
    pub fn data(&self) -> &[B::Element] {
        &self.buffer.elements()[..self.status.count::<B::Element>()]
    }
}

impl<B: Buffer> sealed::Outcome for Received<B> {
    const IS_RECEIVE: bool = true;

    #[inline]
    fn accepts(status: Status) -> bool {
        whole::<B::Element>(status).is_ok()
    }

    #[inline]
    fn complete(self, status: Status) -> Result<Self> {
        Ok(Self {
            status: whole::<B::Element>(status)?,
            ..self
        })
    }
}

impl sealed::Outcome for () {}

impl<A: Buffer, B: Buffer> sealed::Outcome for (A, B) {}

impl<E: Pod + Send> sealed::Outcome for Vec<E> {}

impl<E: Pod + Send> sealed::Outcome for Box<[E]> {}

impl<E> sealed::Outcome for &[E] {}
impl<E> sealed::Outcome for &Vec<E> {}
impl<E, const N: usize> sealed::Outcome for &[E; N] {}
impl<E> sealed::Outcome for &mut [E] {}
impl<E> sealed::Outcome for &mut Vec<E> {}
impl<E, const N: usize> sealed::Outcome for &mut [E; N] {}

macro_rules! buffers {
    ($({$($generics:tt)*} $type:ty $(, $writable:ident)?;)+) => {$(
        impl<E: Pod + Send, $($generics)*> Buffer for $type {
            type Element = E;

            #[inline]
            fn elements(&self) -> &[E] {
                &self[..]
            }
        }
        buffers!(@$($writable)? {$($generics)*} $type);
    )+};
    (@ $generics:tt $type:ty) => {};
    (@writable {$($generics:tt)*} $type:ty) => {
        impl<E: Pod + Send, $($generics)*> BufferMut for $type {
            #[inline]
            fn elements_mut(&mut self) -> &mut [E] {
                &mut self[..]
            }
        }
    };
}

buffers! {
    {} Vec<E>, writable;
    {} Box<[E]>, writable;
    {} &[E];
    {} &Vec<E>;
    {const N: usize} &[E; N];
    {} &mut [E], writable;
    {} &mut Vec<E>, writable;
    {const N: usize} &mut [E; N], writable;
}
