//! Messages between two ranks. A source or tag of `None` matches any.

use eager_rndv::{Pattern, Receiving, RecvId, SendId, Sending, Unpack};
use mpi_datatype::Region;
use mpi_transports::Backoff;

use super::buffer::{Brief, Place, Source};
use super::request::{Kind, engine_error};
use super::{Comm, Core, Mode, Origin, Request, Runtime, Stall};
use crate::{Rank, Result, Tag};

/// A message that was received or probed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Status {
    /// Its sender.
    pub source: Rank,
    /// Its tag.
    pub tag: Tag,
    /// Its length in bytes.
    pub len: usize,
}

impl Status {
    /// How many whole `T` the message holds.
    pub fn count<T>(&self) -> usize {
        self.len.checked_div(size_of::<T>()).unwrap_or(0)
    }
}

impl From<eager_rndv::Status> for Status {
    /// A message's word is its sender's rank, which saves looking that up.
    #[inline(always)]
    fn from(eager_rndv::Status { envelope, len }: eager_rndv::Status) -> Self {
        Self {
            source: Rank(envelope.word as u32),
            tag: envelope.tag,
            len,
        }
    }
}

/// A message that is set aside for [`Runtime::start_recv_claimed`].
#[derive(Debug)]
#[must_use]
pub struct Message(eager_rndv::Message);

impl Message {
    /// Its source, tag and length.
    pub fn status(&self) -> Status {
        self.0.status().into()
    }
}

impl Comm {
    #[inline(always)]
    fn pattern(&self, source: Option<Rank>, tag: Option<Tag>) -> Result<Pattern> {
        let refused = || self.no_such(source.expect("any source will do"));
        Ok(self.origin(source, tag).ok_or_else(refused)?.0)
    }
}

impl Runtime {
    /// # Safety
    /// As for [`start_send`](Self::start_send).
    #[inline(always)]
    unsafe fn post_send(
        &self,
        comm: &Comm,
        to: Rank,
        tag: Tag,
        data: impl Into<Region>,
        mode: Mode,
    ) -> Result<Option<SendId>> {
        let envelope = comm.destination(to, tag).ok_or_else(|| comm.no_such(to))?.0;
        // SAFETY: the caller's promise.
        let source = unsafe { Source::new(data) };
        Ok(self.with_quickly(
            #[inline(always)]
            |core| match core.post().send(envelope, source, mode) {
                Sending::Done(_) => None,
                Sending::Pending(id) => Some(id),
            },
        ))
    }

    /// # Safety
    /// As for [`start_recv`](Self::start_recv).
    #[inline(always)]
    unsafe fn post_recv(&self, pattern: Pattern, into: impl Into<Region>) -> RecvId {
        self.with_quickly(
            #[inline(always)]
            // SAFETY: the caller's promise.
            |core| core.post().recv(pattern, unsafe { Place::of(into) }),
        )
    }

    /// Starts a send. `None` means that it is complete already.
    ///
    /// # Safety
    /// `data` must stay readable and unchanged until the request is complete.
    #[inline(always)]
    #[track_caller]
    pub unsafe fn start_send(
        &self,
        comm: &Comm,
        to: Rank,
        tag: Tag,
        data: impl Into<Region>,
        mode: Mode,
    ) -> Result<Option<Request>> {
        // SAFETY: the caller's promise.
        let Some(id) = unsafe { self.post_send(comm, to, tag, data, mode) }? else {
            return Ok(None);
        };
        Ok(Some(self.issue(Kind::Send(id))))
    }

    /// Starts a receive.
    ///
    /// # Safety
    /// `into` must be writable with any bytes, and otherwise untouched, until the request is complete.
    #[inline(always)]
    #[track_caller]
    pub unsafe fn start_recv(
        &self,
        comm: &Comm,
        source: Option<Rank>,
        tag: Option<Tag>,
        into: impl Into<Region>,
    ) -> Result<Request> {
        let pattern = comm.pattern(source, tag)?;
        // SAFETY: the caller's promise.
        Ok(self.issue(Kind::Recv(unsafe { self.post_recv(pattern, into) })))
    }

    /// Sends, and waits until `data` is free.
    ///
    /// # Safety
    /// As for [`start_send`](Self::start_send), until the call returns.
    #[inline(always)]
    pub unsafe fn send(
        &self,
        comm: &Comm,
        to: Rank,
        tag: Tag,
        data: impl Into<Region>,
        mode: Mode,
    ) -> Result<()> {
        // SAFETY: the send ends before the call does.
        unsafe { self.post_send(comm, to, tag, data, mode) }?
            .map_or(Ok(()), |id| self.wait_send(id))
    }

    /// Receives.
    ///
    /// # Safety
    /// As for [`start_recv`](Self::start_recv), until the call returns.
    #[inline(always)]
    pub unsafe fn recv(
        &self,
        comm: &Comm,
        source: Option<Rank>,
        tag: Option<Tag>,
        into: impl Into<Region>,
    ) -> Result<Status> {
        // SAFETY: the caller's promise.
        unsafe { self.recv_from(Origin(comm.pattern(source, tag)?), into) }
    }

    /// As [`recv`](Self::recv), from an origin that is checked already.
    ///
    /// # Safety
    /// As for that.
    #[inline(always)]
    pub unsafe fn recv_from(
        &self,
        Origin(pattern): Origin,
        into: impl Into<Region>,
    ) -> Result<Status> {
        // SAFETY: the receive ends before the call does.
        unsafe {
            match into.into() {
                Region::Bytes(bytes) => self.recv_into(pattern, Brief::new(bytes)),
                typed => self.recv_typed(pattern, Place::of(typed)),
            }
        }
    }

    #[inline(never)]
    fn recv_typed(&self, pattern: Pattern, place: Place) -> Result<Status> {
        self.recv_into(pattern, place)
    }

    #[inline(always)]
    fn recv_into(&self, pattern: Pattern, place: impl Unpack + Into<Place>) -> Result<Status> {
        match self.with(
            #[inline(always)]
            move |core| {
                // Polling here serves nobody else, and holds the lock.
                let alone = self.gate.is_none() && core.background.is_idle();
                let mut backoff = Backoff::new(self.crowded);
                match alone {
                    true => core.post().recv_polling(pattern, place, || backoff.spin()),
                    false => Receiving::Pending(core.post().recv(pattern, place.into())),
                }
            },
        ) {
            Receiving::Done(_, status) => Ok(status.into()),
            Receiving::Pending(id) => {
                // Field by field, or the other arm's result would go through memory too, and stall.
                let Status { source, tag, len } = self.wait_recv(id)?;
                Ok(Status { source, tag, len })
            }
        }
    }

    /// Sends and receives at once, so that a ring of such calls cannot deadlock.
    ///
    /// # Safety
    /// As for [`send`](Self::send) and [`recv`](Self::recv).
    #[inline]
    pub unsafe fn send_recv(
        &self,
        comm: &Comm,
        (to, send_tag, data): (Rank, Tag, impl Into<Region>),
        (source, recv_tag, into): (Option<Rank>, Option<Tag>, impl Into<Region>),
    ) -> Result<Status> {
        let pattern = comm.pattern(source, recv_tag)?;
        // SAFETY: both end before the call does, since nothing below returns early.
        let (send, recv) = unsafe {
            (
                self.post_send(comm, to, send_tag, data, Mode::Standard)?,
                self.post_recv(pattern, into),
            )
        };
        let sent = send.map_or(Ok(()), |id| self.wait_send(id));
        sent.and(self.wait_recv(recv))
    }

    /// The message that a receive would get. If there is none yet, it waits for
    /// one if `block`, and otherwise polls once.
    pub fn probe(
        &self,
        comm: &Comm,
        source: Option<Rank>,
        tag: Option<Tag>,
        block: bool,
    ) -> Result<Option<Status>> {
        let pattern = comm.pattern(source, tag)?;
        let found = self.search(pattern, block, |core| {
            core.engine.probe(pattern).map(Status::from)
        })?;
        // A target may probe only to serve its windows, and find the same message each time.
        if found.is_some() && !block {
            self.serve();
        }
        Ok(found)
    }

    /// As [`probe`](Self::probe), and no other receive can get the message.
    pub fn claim(
        &self,
        comm: &Comm,
        source: Option<Rank>,
        tag: Option<Tag>,
        block: bool,
    ) -> Result<Option<Message>> {
        let pattern = comm.pattern(source, tag)?;
        self.search(pattern, block, |core| {
            core.engine.claim(pattern).map(Message)
        })
    }

    fn search<R>(
        &self,
        pattern: Pattern,
        block: bool,
        mut find: impl FnMut(&mut Core) -> Option<R>,
    ) -> Result<Option<R>> {
        let mut attempt = |core: &mut Core| {
            find(core).map(Ok).or_else(|| {
                let lost = core.engine.check(pattern.peer).err()?;
                Some(Err(engine_error(core.me, lost)))
            })
        };
        if block {
            let found = self.block_on(|core, stalled| {
                let found = attempt(core);
                core.stalls
                    .extend((stalled && found.is_none()).then_some(Stall::Probe(pattern)));
                found
            });
            return found.map(Some);
        }
        let found = self.with(&mut attempt).or_else(|| {
            self.poll();
            self.with(&mut attempt)
        });
        found.transpose()
    }

    /// Starts to receive a claimed message.
    ///
    /// # Safety
    /// As for [`start_recv`](Self::start_recv).
    #[track_caller]
    pub unsafe fn start_recv_claimed(&self, message: Message, into: impl Into<Region>) -> Request {
        // SAFETY: the caller's promise.
        let place = unsafe { Place::of(into) };
        let id = self.with(|core| core.post().recv_claimed(message.0, place));
        self.issue(Kind::Recv(id))
    }
}
