//! Blocking messages between two ranks.

use std::ptr::NonNull;

use bytemuck::Pod;

use super::Communicator;
use crate::raw::{Mode, Region};
use crate::{Datatype, ErrorKind, Rank, Result, Status, Tag};

/// Packing so few bytes on the stack costs less than the allocation that describes a part.
const SHORT_PART: usize = 256;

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

#[inline(always)]
pub(crate) fn bytes<E: Pod>(data: &[E]) -> NonNull<[u8]> {
    NonNull::slice_from_raw_parts(NonNull::from(data).cast(), size_of_val(data))
}

#[inline(always)]
pub(crate) fn bytes_mut<E: Pod>(data: &mut [E]) -> NonNull<[u8]> {
    let len = size_of_val(data);
    NonNull::slice_from_raw_parts(NonNull::from(data).cast(), len)
}

/// Checks that a message is made of whole `E`.
#[inline(always)]
pub(crate) fn whole<E>(status: Status) -> Result<Status> {
    match status.len.is_multiple_of(size_of::<E>()) {
        true => Ok(status),
        false => Err(ErrorKind::Elements {
            status,
            element: std::any::type_name::<E>(),
        }
        .into()),
    }
}

/// The part of `memory` that one item of `datatype` at its start takes.
fn part(memory: NonNull<[u8]>, datatype: &Datatype) -> Result<Region> {
    datatype.check_within(1, memory.len())?;
    Ok(Region::new(memory.cast().as_ptr(), 1, datatype)?)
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

    /// Sends the part of `data` that `datatype` describes, counting from its start. The message is
    /// the packed bytes, so a plain [`recv`](Self::recv) can take it.
    ///
    /// ```
    /// # use mpi_facade::*;
    /// # Mpi::with_ranks(2).run_in_threads(|world| {
    /// let mut matrix = [1, 2, 3, 4, 5, 6_i32];
    /// let column = Datatype::of::<i32>().vector(2, 1, 3)?;
    /// if world.rank() == Rank(0) {
    ///     world.send_part(&matrix[2..], &column, Rank(1), Tag(0))?;
    /// } else {
    ///     world.recv_part(&mut matrix, &column, Rank(0), Tag(0))?;
    ///     assert_eq!(matrix, [3, 2, 3, 6, 5, 6]);
    /// }
    /// # Ok(()) });
    /// ```
    pub fn send_part<E: Pod>(
        &self,
        data: &[E],
        datatype: &Datatype,
        to: Rank,
        tag: Tag,
    ) -> Result<()> {
        if datatype.size() <= SHORT_PART {
            let copy = &mut [0; SHORT_PART][..datatype.size()];
            datatype.pack(bytemuck::cast_slice(data), 1, 0, copy)?;
            return self.send(copy, to, tag);
        }
        let data = part(bytes(data), datatype)?;
        // SAFETY: the part lies within a slice that is borrowed for the call.
        unsafe { self.runtime.send(&self.raw, to, tag, data, Mode::Standard) }
    }

    /// Receives into the part of `into` that `datatype` describes, and leaves the rest alone. A
    /// shorter message fills the start of the part, and a longer one is an error.
    pub fn recv_part<E: Pod>(
        &self,
        into: &mut [E],
        datatype: &Datatype,
        from: impl Select<Rank>,
        tag: impl Select<Tag>,
    ) -> Result<Status> {
        let into = part(bytes_mut(into), datatype)?;
        // SAFETY: the part lies within a slice that is borrowed for the call, and any bytes are an `E`.
        unsafe {
            self.runtime
                .recv(&self.raw, from.selected(), tag.selected(), into)
        }
    }

    /// Sends one part of `data` and receives another at once, as a halo exchange does. The parts
    /// may overlap, since the first is copied before anything arrives.
    pub fn send_recv_parts<E: Pod>(
        &self,
        data: &mut [E],
        sent: &Datatype,
        to: Rank,
        received: &Datatype,
        from: impl Select<Rank>,
        tag: Tag,
    ) -> Result<Status> {
        sent.check_within(1, size_of_val(data))?;
        let mut copy = vec![0; sent.size()];
        sent.pack(bytemuck::cast_slice(data), 1, 0, &mut copy)?;
        let (send, recv) = (
            (to, tag, bytes(&copy)),
            (from.selected(), Some(tag), part(bytes_mut(data), received)?),
        );
        // SAFETY: as in `recv_part`, and `copy` outlives the call.
        unsafe { self.runtime.send_recv(&self.raw, send, recv) }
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
