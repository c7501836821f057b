//! Blocking messages between two ranks.

use std::any::type_name;
use std::ptr::NonNull;

use bytemuck::Pod;

use super::Communicator;
use crate::raw::Mode;
use crate::{ErrorKind, Rank, Result, Status, Tag};

/// Matches any source, or any tag.
#[derive(Clone, Copy, Debug)]
pub struct Any;

/// A [`Rank`] or [`Tag`] to match, or [`Any`]. Not an `Option`, so that a missing
/// neighbour cannot turn into a wildcard.
pub trait Select<T> {
    /// The value, or `None` for any.
    fn selected(self) -> Option<T>;
}

impl<T> Select<T> for Any {
    #[inline]
    fn selected(self) -> Option<T> {
        None
    }
}

impl Select<Rank> for Rank {
    #[inline]
    fn selected(self) -> Option<Rank> {
        Some(self)
    }
}

impl Select<Tag> for Tag {
    #[inline]
    fn selected(self) -> Option<Tag> {
        Some(self)
    }
}

#[inline]
pub(crate) fn bytes<E: Pod>(data: &[E]) -> NonNull<[u8]> {
    NonNull::slice_from_raw_parts(NonNull::from(data).cast(), size_of_val(data))
}

#[inline]
pub(crate) fn bytes_mut<E: Pod>(data: &mut [E]) -> NonNull<[u8]> {
    let len = size_of_val(data);
    NonNull::slice_from_raw_parts(NonNull::from(data).cast(), len)
}

/// Checks that a message is made of whole `E`.
#[inline]
pub(crate) fn whole<E>(status: Status) -> Result<Status> {
    match status.len.is_multiple_of(size_of::<E>()) {
        true => Ok(status),
        false => Err(ErrorKind::Elements {
            status,
            element: type_name::<E>(),
        }
        .into()),
    }
}

impl<K, T> Communicator<'_, K, T> {
    /// Sends `data`. It may wait for the receive, so two ranks that send to each
    /// other should use [`send_recv`](Self::send_recv).
    #[inline]
    pub fn send<E: Pod>(&self, data: &[E], to: Rank, tag: Tag) -> Result<()> {
        // SAFETY: `data` is borrowed for the call.
        unsafe {
            self.runtime
                .send(&self.raw, to, tag, bytes(data), Mode::Standard)
        }
    }

    /// Sends `data`, and always waits until its receive is posted.
    pub fn send_synchronous<E: Pod>(&self, data: &[E], to: Rank, tag: Tag) -> Result<()> {
        // SAFETY: `data` is borrowed for the call.
        unsafe {
            self.runtime
                .send(&self.raw, to, tag, bytes(data), Mode::Synchronous)
        }
    }

    /// Sends a copy of `data`, and so never waits. The copy is freed some time after it has left.
    pub fn send_buffered<E: Pod>(&self, data: &[E], to: Rank, tag: Tag) -> Result<()> {
        let copy = bytemuck::cast_slice::<E, u8>(data).to_vec();
        self.start().send(copy, to, tag).map(drop)
    }

    /// Receives into the start of `into`. A longer message is an error.
    #[inline]
    pub fn recv<E: Pod>(
        &self,
        into: &mut [E],
        from: impl Select<Rank>,
        tag: impl Select<Tag>,
    ) -> Result<Status> {
        // SAFETY: `into` is borrowed for the call, and any bytes are an `E`.
        whole::<E>(unsafe {
            self.runtime
                .recv(&self.raw, from.selected(), tag.selected(), bytes_mut(into))
        }?)
    }

    /// Receives a message of any length.
    #[track_caller]
    pub fn recv_vec<E: Pod>(
        &self,
        from: impl Select<Rank>,
        tag: impl Select<Tag>,
    ) -> Result<(Vec<E>, Status)> {
        let message = self
            .runtime
            .claim(&self.raw, from.selected(), tag.selected(), true)?;
        let message = message.expect("a blocking claim finds a message");
        let mut data = bytemuck::zeroed_vec(message.status().len.div_ceil(size_of::<E>().max(1)));
        // SAFETY: `data` outlives the wait, and any bytes are an `E`.
        let request = unsafe {
            self.runtime
                .start_recv_claimed(message, bytes_mut(&mut data))
        };
        let status = whole::<E>(self.runtime.wait(request)?)?;
        Ok((data, status))
    }

    /// Sends and receives at once, so that a ring of such calls cannot deadlock.
    #[inline]
    pub fn send_recv<A: Pod, B: Pod>(
        &self,
        data: &[A],
        to: Rank,
        into: &mut [B],
        from: impl Select<Rank>,
        tag: Tag,
    ) -> Result<Status> {
        let (send, recv) = (
            (to, tag, bytes(data)),
            (from.selected(), Some(tag), bytes_mut(into)),
        );
        // SAFETY: both are borrowed for the call, and any bytes are a `B`.
        whole::<B>(unsafe { self.runtime.send_recv(&self.raw, send, recv) }?)
    }

    /// Waits for a message, and leaves it to be received.
    pub fn probe(&self, from: impl Select<Rank>, tag: impl Select<Tag>) -> Result<Status> {
        let status = self
            .runtime
            .probe(&self.raw, from.selected(), tag.selected(), true)?;
        Ok(status.expect("a blocking probe finds a message"))
    }

    /// As [`probe`](Self::probe), without waiting.
    pub fn try_probe(
        &self,
        from: impl Select<Rank>,
        tag: impl Select<Tag>,
    ) -> Result<Option<Status>> {
        self.runtime
            .probe(&self.raw, from.selected(), tag.selected(), false)
    }
}
