//! Messages at their cheapest, for a process that has no threads and keeps no ledger of leaks.

use std::ptr::NonNull;

use eager_rndv::{Envelope, Pattern, Sending};

use super::buffer::{Place, Source};
use super::request::Kind;
use super::{Comm, Core, Mode, Request, Runtime, Status};
use crate::{Rank, Tag};

/// The runtime, for a run of calls that neither wait nor fail. See [`Runtime::solo`].
pub struct Solo<'a>(&'a mut Core);

/// Where a send goes, checked by [`Comm::destination`].
#[derive(Clone, Copy)]
pub struct Destination(pub(crate) Envelope);

/// What a receive accepts, checked by [`Comm::origin`].
#[derive(Clone, Copy)]
pub struct Origin(pub(crate) Pattern);

impl Comm {
    /// `None` if there is no rank `to`.
    #[inline(always)]
    pub fn destination(&self, to: Rank, tag: Tag) -> Option<Destination> {
        Some(Destination(Envelope {
            peer: self.find_peer(to)?,
            context: self.context(),
            tag,
            word: self.rank().0.into(),
        }))
    }

    /// `None` if there is no rank `source`. A `source` or `tag` of `None` matches any.
    #[inline(always)]
    pub fn origin(&self, source: Option<Rank>, tag: Option<Tag>) -> Option<Origin> {
        let peer = match source {
            Some(rank) => Some(self.find_peer(rank)?),
            None => None,
        };
        let context = self.context();
        Some(Origin(Pattern { peer, context, tag }))
    }
}

impl Runtime {
    /// Whether [`solo`](Self::solo) may be used. It never changes.
    pub fn allows_solo(&self) -> bool {
        self.gate.is_none() && self.team.is_none() && !self.settings.report_leaks
    }

    /// Lends the runtime to `calls`.
    ///
    /// # Safety
    /// It must [allow that](Self::allows_solo).
    #[inline(always)]
    pub unsafe fn solo<R>(&self, calls: impl FnOnce(Solo<'_>) -> R) -> R {
        let halt = self.halt_on_panic();
        let result = calls(Solo(&mut self.core.borrow_mut()));
        std::mem::forget(halt);
        result
    }
}

impl Solo<'_> {
    /// As [`Runtime::start_send`].
    ///
    /// # Safety
    /// As for that.
    #[inline(always)]
    pub unsafe fn start_send(
        &mut self,
        to: Destination,
        data: NonNull<[u8]>,
        mode: Mode,
    ) -> Option<Request> {
        // SAFETY: the caller's promise.
        match self.0.post().send(to.0, unsafe { Source::new(data) }, mode) {
            Sending::Done(_) => None,
            Sending::Pending(id) => Some(Request(Kind::Send(id))),
        }
    }

    /// As [`Runtime::start_recv`].
    ///
    /// # Safety
    /// As for that.
    #[inline(always)]
    pub unsafe fn start_recv(&mut self, from: Origin, into: NonNull<[u8]>) -> Request {
        // SAFETY: the caller's promise.
        Request(Kind::Recv(
            self.0.post().recv(from.0, unsafe { Place::of(into) }),
        ))
    }

    /// The status of a receive that has succeeded, which spends the request. It leaves any other alone.
    #[inline(always)]
    pub fn take_received(&mut self, request: &Request) -> Option<Status> {
        self.0.take_received(request)
    }
}
