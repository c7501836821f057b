//! Sends and receives that are described once, and started many times.

use super::{Buffer, BufferMut, Outcome, Received, Request};
use crate::{Communicator, Error, Rank, Result, Select, Tag};

/// A send or receive that keeps its buffer from one start to the next. One that fails loses its
/// buffer, and cannot be started again.
///
/// ```
/// # use mpi_facade::*;
/// # Mpi::with_ranks(2).run_in_threads(|world| {
/// let other = Rank(1 - world.rank().0);
/// let mut send = world.persistent_send(vec![0], other, Tag(0));
/// let mut recv = world.persistent_recv(vec![0], other, Tag(0));
/// for step in 0..3 {
///     send.wait()?[0] = step;
///     recv.start()?;
///     send.start()?;
///     assert_eq!(recv.wait()?.data(), [step]);
/// }
/// # Ok(()) });
/// ```
pub struct Persistent<'a, O: Outcome> {
    restart: Box<dyn Fn(O) -> Result<Request<'a, O>> + 'a>,
    /// The buffer is here or in `request`, unless it was lost.
    idle: Option<O>,
    request: Option<Request<'a, O>>,
}

impl<K, T> Communicator<'_, K, T> {
    /// A send of `data` that is not started yet.
    pub fn persistent_send<B: Buffer + 'static>(
        &self,
        data: B,
        to: Rank,
        tag: Tag,
    ) -> Persistent<'_, B> {
        let start = self.start();
        Persistent::new(data, move |data| start.send(data, to, tag))
    }

    /// A receive into `buffer` that is not started yet.
    pub fn persistent_recv<B: BufferMut + 'static>(
        &self,
        buffer: B,
        from: impl Select<Rank>,
        tag: impl Select<Tag>,
    ) -> Persistent<'_, Received<B>> {
        let (start, from, tag) = (self.start(), from.selected(), tag.selected());
        Persistent::new(Received::empty(buffer), move |last| {
            start.recv_into(last, from, tag)
        })
    }
}

impl<'a, O: Outcome> Persistent<'a, O> {
    fn new(buffer: O, restart: impl Fn(O) -> Result<Request<'a, O>> + 'a) -> Self {
        Self {
            restart: Box::new(restart),
            idle: Some(buffer),
            request: None,
        }
    }

    /// Starts it. The last start must have been waited for.
    pub fn start(&mut self) -> Result<()> {
        let buffer = self.idle.take().ok_or_else(|| match self.request {
            Some(_) => Error::argument("a persistent request was started again before its wait"),
            None => lost(),
        })?;
        self.request = Some((self.restart)(buffer)?);
        Ok(())
    }

    /// Waits until it has ended, if it was started, and lends its buffer.
    pub fn wait(&mut self) -> Result<&mut O> {
        if let Some(request) = self.request.take() {
            self.idle = Some(request.wait()?);
        }
        self.idle.as_mut().ok_or_else(lost)
    }
}

fn lost() -> Error {
    Error::argument("the persistent request has failed before")
}
