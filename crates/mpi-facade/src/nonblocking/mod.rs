//! Operations that run while the caller does something else.

mod buffer;
mod collective;
mod persistent;
mod request;
mod scope;

use std::marker::PhantomData;

use buffer::Lent;
pub use buffer::{Buffer, BufferMut, Outcome, Received};
pub use persistent::Persistent;
use request::Flight;
pub use request::{Request, Requests};
use scope::Scope;

use crate::comm::{Order, bytes, bytes_mut, check_same_job};
use crate::raw::{self, Mode};
use crate::{Communicator, Rank, Result, Select, Tag};

/// Starts operations on one communicator, with buffers that outlive `'data`.
///
/// [`Communicator::start`] gives one for buffers that the requests own, and
/// [`Communicator::scope`] one for borrowed buffers too. Operations advance
/// during any call that waits or tests.
pub struct Nonblocking<'a, 'data, K> {
    order: Order<'a>,
    scope: Option<&'a Scope>,
    /// Invariant, so that `'data` cannot shrink to let in a short-lived buffer.
    data: PhantomData<(&'data mut &'data (), K)>,
}

impl<K, T> Communicator<'_, K, T> {
    /// Starts operations that own their buffers.
    ///
    /// ```
    /// # use mpi_facade::*;
    /// # Mpi::with_ranks(1).run_in_threads(|world| {
    /// let recv = world.start().recv(vec![0.0; 8], Any, Tag(1))?;
    /// world.send(&[1.5, 2.5], world.rank(), Tag(1))?;
    /// assert_eq!(recv.wait()?.data(), [1.5, 2.5]);
    /// # Ok(()) });
    /// ```
    #[inline]
    pub fn start(&self) -> Nonblocking<'_, 'static, K> {
        Nonblocking {
            order: self.order(),
            scope: None,
            data: PhantomData,
        }
    }

    /// Runs `body`, whose operations may borrow from outside it, and then waits
    /// for those still in flight. If `body` fails it cancels them first, and their receives leave
    /// their messages for others. If it panics the job ends.
    ///
    /// ```
    /// # use mpi_facade::*;
    /// # Mpi::with_ranks(3).run_in_threads(|world| {
    /// let (me, size) = (world.rank().0, world.size());
    /// let (mine, mut left) = ([me], [0]);
    /// world.scope(|s| {
    ///     s.recv(&mut left, Rank((me + size - 1) % size), Tag(0))?;
    ///     s.send(&mine, Rank((me + 1) % size), Tag(0))?;
    ///     Ok(())
    /// })?;
    /// assert_eq!((left[0] + 1) % size, me);
    /// # Ok(()) });
    /// ```
    #[inline]
    pub fn scope<'data, R>(
        &'data self,
        body: impl for<'a> FnOnce(Nonblocking<'a, 'data, K>) -> Result<R>,
    ) -> Result<R> {
        Scope::run(self.runtime, |scope| {
            body(Nonblocking {
                order: self.order(),
                scope: Some(scope),
                data: PhantomData,
            })
        })
    }
}

impl<'a, 'data, K> Nonblocking<'a, 'data, K> {
    /// Starts operations on another communicator, within the same scope.
    pub fn on<'b, L, T>(
        &'b self,
        comm: &'b Communicator<'_, L, T>,
    ) -> Result<Nonblocking<'b, 'data, L>> {
        check_same_job(self.order.runtime, comm.runtime)?;
        Ok(Nonblocking {
            order: comm.order(),
            scope: self.scope,
            data: PhantomData,
        })
    }

    #[inline(always)]
    fn request<O: Outcome>(
        &self,
        request: raw::Request,
        function: Option<Box<dyn Send>>,
        buffers: Lent<O>,
    ) -> Request<'a, O> {
        let flight = Flight {
            scope: self.scope.map(|scope| (scope, scope.add(request))),
            request,
            function,
        };
        Request::new(self.order.runtime, Some(flight), buffers)
    }

    /// As [`Communicator::send`]. Over a network, in a run of short sends to one rank, all but the
    /// first two may stay here until a call waits or polls, and then go as a batch.
    #[inline]
    #[track_caller]
    pub fn send<B: Buffer + 'data>(&self, data: B, to: Rank, tag: Tag) -> Result<Request<'a, B>> {
        self.send_in(Mode::Batched, data, to, tag)
    }

    /// As [`Communicator::send_synchronous`].
    #[track_caller]
    pub fn send_synchronous<B: Buffer + 'data>(
        &self,
        data: B,
        to: Rank,
        tag: Tag,
    ) -> Result<Request<'a, B>> {
        self.send_in(Mode::Synchronous, data, to, tag)
    }

    #[inline(always)]
    #[track_caller]
    fn send_in<B: Buffer + 'data>(
        &self,
        mode: Mode,
        data: B,
        to: Rank,
        tag: Tag,
    ) -> Result<Request<'a, B>> {
        let mut buffer = Lent::new(data);
        let data = bytes(buffer.get().elements());
        // SAFETY: the request, or else its scope or the runtime, keeps the buffer until the send ends.
        let started = unsafe {
            self.order
                .runtime
                .start_send(self.order.comm, to, tag, data, mode)
        }?;
        let Some(started) = started else {
            return Ok(Request::new(self.order.runtime, None, buffer));
        };
        Ok(self.request(started, None, buffer))
    }

    /// As [`Communicator::recv`].
    #[inline]
    #[track_caller]
    pub fn recv<B: BufferMut + 'data>(
        &self,
        into: B,
        from: impl Select<Rank>,
        tag: impl Select<Tag>,
    ) -> Result<Request<'a, Received<B>>> {
        self.recv_into(Received::empty(into), from.selected(), tag.selected())
    }

    #[inline(always)]
    #[track_caller]
    fn recv_into<B: BufferMut + 'data>(
        &self,
        into: Received<B>,
        from: Option<Rank>,
        tag: Option<Tag>,
    ) -> Result<Request<'a, Received<B>>> {
        let mut buffer = Lent::new(into);
        let into = bytes_mut(buffer.get().buffer.elements_mut());
        // SAFETY: the request, or else its scope or the runtime, keeps the buffer until the receive
        // ends, and any bytes are valid in it.
        let started = unsafe {
            self.order
                .runtime
                .start_recv(self.order.comm, from, tag, into)
        }?;
        Ok(self.request(started, None, buffer))
    }
}
