//! Messages whose arguments were checked earlier, and which can be started any number of times.

use crate::{Destination, Mode, Origin, Region, Request, Runtime};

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
