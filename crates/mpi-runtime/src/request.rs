//! Operations in flight, and their results.

use eager_rndv::{RecvId, SendId};

use super::leaks::Item;
use super::{Core, Runtime, Status};
use crate::{Error, ErrorKind, Rank, Result, Tag};

/// An operation in flight. Give it, or one of its clones, to [`Runtime::wait`]
/// or [`Runtime::detach`] once.
#[derive(Clone, Debug)]
#[must_use]
pub struct Request(pub(crate) Kind);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Kind {
    Send(SendId),
    Recv(RecvId),
    Collective(u32),
    Access(u32),
}

/// What [`Runtime::wait_until`] shows of the runtime.
pub struct Completions<'a>(&'a Core);

/// Detached requests, each with whatever keeps its buffers alive.
#[derive(Default)]
pub(crate) struct Orphans {
    waiting: Vec<(Request, Box<dyn Send>)>,
    /// Sweeping only when the list has doubled keeps detaching O(1).
    sweep_at: usize,
}

/// An error that is not a truncation.
#[cold]
pub(crate) fn engine_error(me: u32, error: eager_rndv::Error) -> Error {
    match error {
        eager_rndv::Error::PeerFailed { peer, failure } => ErrorKind::PeerFailed {
            me,
            peer: peer.0,
            cause: failure,
        },
        _ => ErrorKind::Cancelled,
    }
    .into()
}

impl Request {
    /// Whether it is a receive, whose result has a meaningful [`Status`].
    #[inline]
    pub fn is_receive(&self) -> bool {
        matches!(self.0, Kind::Recv(_))
    }
}

impl Completions<'_> {
    /// Whether [`Runtime::wait`] would return at once.
    #[inline(always)]
    pub fn is_complete(&self, request: &Request) -> bool {
        self.0.has_ended(request.0)
    }
}

/// The result of a request that is not a receive.
const NO_MESSAGE: Status = Status {
    source: Rank(0),
    tag: Tag(0),
    len: 0,
};

impl Core {
    #[inline(always)]
    fn has_ended(&self, kind: Kind) -> bool {
        match kind {
            Kind::Send(id) => self.engine.is_sent(id),
            Kind::Recv(id) => self.engine.is_received(id),
            Kind::Collective(id) => self.background.has_ended(id),
            Kind::Access(id) => self.one_sided.has_ended(id),
        }
    }
    #[inline(always)]
    fn collect_send(&mut self, id: SendId) -> Option<Result<()>> {
        Some(
            self.engine
                .poll_send(id)?
                .1
                .map_err(|error| engine_error(self.me, error)),
        )
    }

    #[inline(always)]
    fn collect_recv(&mut self, id: RecvId) -> Option<Result<Status>> {
        Some(match self.engine.poll_recv(id)?.1 {
            Ok(status) => Ok(Status::from(status)),
            Err(eager_rndv::Error::Truncated { status, capacity }) => {
                let received = Status {
                    len: capacity,
                    ..Status::from(status)
                };
                Err(ErrorKind::Truncated {
                    status: received,
                    sent: status.len,
                }
                .into())
            }
            Err(error) => Err(engine_error(self.me, error)),
        })
    }

    /// The status of a receive that has succeeded. Shorter than [`collect`](Self::collect).
    #[inline(always)]
    pub(crate) fn take_received(&mut self, request: &Request) -> Option<Status> {
        let Kind::Recv(id) = request.0 else {
            return None;
        };
        Some(self.engine.take_received(id)?.1.into())
    }

    #[inline(always)]
    fn collect(&mut self, request: &Request) -> Option<Result<Status>> {
        let result = match request.0 {
            Kind::Recv(id) => self.collect_recv(id)?,
            Kind::Send(id) => self.collect_send(id)?.map(|()| NO_MESSAGE),
            Kind::Collective(id) => self.background.collect(id)?.map(|()| NO_MESSAGE),
            Kind::Access(id) => self.collect_access(id)?.map(|()| NO_MESSAGE),
        };
        self.forget(Item::Request(request.0));
        Some(result)
    }

    /// Collects the detached requests that have ended.
    pub(crate) fn sweep_orphans(&mut self) {
        let mut waiting = std::mem::take(&mut self.orphans.waiting);
        waiting.retain(|(request, _)| match self.collect(request) {
            Some(Err(error)) if !matches!(error.kind(), ErrorKind::Cancelled) => {
                self.unreported.get_or_insert(error);
                false
            }
            result => result.is_none(),
        });
        self.orphans = Orphans {
            sweep_at: 2 * waiting.len(),
            waiting,
        };
    }
}

impl Runtime {
    #[inline(always)]
    #[track_caller]
    pub(crate) fn issue(&self, kind: Kind) -> Request {
        let request = Request(kind);
        self.note(Item::Request(request.0));
        request
    }

    #[inline(never)]
    pub(crate) fn wait_send(&self, id: SendId) -> Result<()> {
        self.block_on(|core, _| core.collect_send(id))
    }

    #[inline(never)]
    pub(crate) fn wait_recv(&self, id: RecvId) -> Result<Status> {
        self.block_on(
            #[inline(always)]
            |core, _| core.collect_recv(id),
        )
    }

    /// Waits for the request's result.
    #[inline(always)]
    pub fn wait(&self, request: Request) -> Result<Status> {
        let received = self.with_quickly(
            #[inline(always)]
            |core| {
                core.take_received(&request)
                    .inspect(|_| core.forget(Item::Request(request.0)))
            },
        );
        received.map_or_else(|| self.wait_for_any(request), Ok)
    }

    #[inline(never)]
    fn wait_for_any(&self, request: Request) -> Result<Status> {
        loop {
            match self.with(
                #[inline(always)]
                |core| core.collect(&request),
            ) {
                Some(result) => return result,
                None => self.wait_for_end(request.0),
            }
        }
    }

    #[inline(never)]
    fn wait_for_end(&self, kind: Kind) {
        self.block_on(|core, _| core.has_ended(kind).then_some(()));
    }

    /// Makes progress until `ready`, which must not call the runtime, finds what it looks for.
    #[inline]
    pub fn wait_until<R>(&self, mut ready: impl FnMut(&Completions<'_>) -> Option<R>) -> R {
        self.block_on(|core, _| ready(&Completions(core)))
    }

    /// As [`wait_until`](Self::wait_until), but gives up after one poll.
    #[inline]
    pub fn test<R>(&self, mut ready: impl FnMut(&Completions<'_>) -> Option<R>) -> Option<R> {
        let mut look = || self.with(|core| ready(&Completions(core)));
        look().inspect(|_| self.serve()).or_else(|| {
            self.poll();
            look()
        })
    }

    /// Asks for a send or receive to end with [`ErrorKind::Cancelled`], unless it
    /// has matched. It must still be waited for. Others run on.
    pub fn cancel(&self, request: &Request) {
        self.with(|core| match request.0 {
            Kind::Send(id) => core.post().cancel_send(id),
            Kind::Recv(id) => core.post().cancel_recv(id),
            Kind::Collective(_) | Kind::Access(_) => {}
        });
    }

    /// As [`cancel`](Self::cancel), and a collective ends too, which leaves its other ranks waiting.
    pub fn abandon(&self, request: &Request) {
        match request.0 {
            Kind::Collective(id) => self.with(|core| core.abandon(id)),
            _ => self.cancel(request),
        }
    }

    /// Lets the request run on by itself, and drops `buffers` some time after it
    /// has ended. If it fails, [`finalize`](Self::finalize) says so.
    pub fn detach(&self, request: Request, buffers: Box<dyn Send>) {
        self.with(|core| {
            // Nobody will wait for it, so it must not wait for a batch.
            core.post().flush();
            core.forget(Item::Request(request.0));
            core.orphans.waiting.push((request, buffers));
            if core.orphans.waiting.len() > core.orphans.sweep_at {
                core.sweep_orphans();
            }
        });
    }
}
