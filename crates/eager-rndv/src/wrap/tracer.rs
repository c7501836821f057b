use std::ops::Range;

use tracing::{debug, trace};

use crate::{Failure, Flow, Header, Peer, Sink, Token, Transport};

/// Makes a `tracing` event of every frame, refusal, completion, loss and sleep of a transport.
/// Their target is `eager_rndv::wrap::tracer`. Payloads are never shown.
#[derive(Debug)]
pub struct Tracer<T> {
    inner: T,
}

impl<T> Tracer<T> {
    /// Wraps `inner`.
    pub fn new(inner: T) -> Self {
        Self { inner }
    }

    /// The transport inside.
    pub fn get_ref(&self) -> &T {
        &self.inner
    }

    /// The transport inside.
    pub fn get_mut(&mut self) -> &mut T {
        &mut self.inner
    }
}

fn trace_send(to: Peer, header: Header, sent: Option<usize>) -> Option<usize> {
    match sent {
        Some(len) => trace!(%to, header = format_args!("{:x?}", header.0), len, "frame sent"),
        None => trace!(%to, "busy"),
    }
    sent
}

impl<T: Transport> Transport for Tracer<T> {
    pass_through!();

    fn try_send(
        &mut self,
        to: Peer,
        header: Header,
        unsent: Range<usize>,
        fill: impl FnOnce(&mut [u8]),
    ) -> Option<usize> {
        trace_send(to, header, self.inner.try_send(to, header, unsent, fill))
    }

    fn try_send_bytes(
        &mut self,
        to: Peer,
        header: Header,
        payload: &[u8],
        sent: usize,
    ) -> Option<usize> {
        trace_send(
            to,
            header,
            self.inner.try_send_bytes(to, header, payload, sent),
        )
    }

    fn poll(&mut self, sink: &mut impl Sink) {
        self.inner.poll(&mut Traced(sink));
    }

    fn arm(&mut self) -> bool {
        let armed = self.inner.arm();
        trace!(armed, "asked to sleep");
        armed
    }

    fn declare_dead(&mut self, peer: Peer, failure: &Failure) {
        debug!(%peer, %failure, "peer declared dead");
        self.inner.declare_dead(peer, failure);
    }
}

struct Traced<'a, S>(&'a mut S);

impl<S: Sink> Sink for Traced<'_, S> {
    fn frame(&mut self, from: Peer, header: Header, payload: &[u8]) -> Flow {
        let len = payload.len();
        trace!(%from, header = format_args!("{:x?}", header.0), len, "frame received");
        self.0.frame(from, header, payload)
    }

    fn completed(&mut self, token: Token, result: Result<u64, Failure>) {
        trace!(?token, ?result, "operation completed");
        self.0.completed(token, result);
    }

    fn failed(&mut self, peer: Peer, failure: Failure) {
        debug!(%peer, %failure, "peer lost");
        self.0.failed(peer, failure);
    }
}
