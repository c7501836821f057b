//! Messages whose arguments were checked earlier, and which can be started any number of times.

use crate::{Destination, Mode, Origin, Region, Request, Result, Runtime, Status};

/// A send or a receive, with its buffer.
#[derive(Clone)]
pub enum Transfer {
    /// A send of this data.
    Send(Destination, Region, Mode),
    /// A receive into this buffer.
    Recv(Origin, Region),
}

impl Transfer {
    /// Starts it once more. `None` means that it is complete already.
    ///
    /// # Safety
    /// Until the request is complete, a send's data must stay readable and unchanged, and a
    /// receive's buffer writable with any bytes and otherwise untouched.
    #[inline]
    #[track_caller]
    pub unsafe fn start(&self, runtime: &Runtime) -> Option<Request> {
        // SAFETY: both calls ask of the buffer what this one does.
        unsafe {
            match self {
                Self::Send(to, data, mode) => runtime.start_send_to(*to, data.clone(), *mode),
                Self::Recv(from, into) => Some(runtime.start_recv_from(*from, into.clone())),
            }
        }
    }
}

impl Runtime {
    /// Sends and receives at once, so that a ring of such calls cannot deadlock.
    ///
    /// # Safety
    /// Until the call returns, `data` must stay readable and unchanged, and `into` writable with any
    /// bytes and otherwise untouched.
    #[inline]
    pub unsafe fn exchange(
        &self,
        (to, data): (Destination, impl Into<Region>),
        (from, into): (Origin, impl Into<Region>),
    ) -> Result<Status> {
        // SAFETY: both end before the call does, since nothing below returns early.
        let (send, recv) = unsafe {
            let send = self.start_send_to(to, data, Mode::Standard);
            (send, self.start_recv_from(from, into))
        };
        let sent = send.map(|send| self.wait_blocking(send.worker, send.kind));
        let received = self.wait_blocking(recv.worker, recv.kind);
        sent.transpose().and(received)
    }
}
