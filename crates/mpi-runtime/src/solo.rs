//! The C library's short paths, until they call the runtime directly.
#![allow(
    missing_docs,
    clippy::missing_safety_doc,
    clippy::undocumented_unsafe_blocks
)]

use std::ptr::NonNull;

use crate::{Destination, Mode, Origin, Request, Runtime, Status};

pub struct Solo<'a>(&'a Runtime);

impl Runtime {
    pub fn allows_solo(&self) -> bool {
        !self.threads
    }

    pub unsafe fn solo<R>(&self, calls: impl FnOnce(Solo<'_>) -> R) -> R {
        calls(Solo(self))
    }
}

impl Solo<'_> {
    pub unsafe fn start_send(
        &mut self,
        to: Destination,
        data: NonNull<[u8]>,
        mode: Mode,
    ) -> Option<Request> {
        unsafe { self.0.start_send_to(to, data, mode) }
    }

    pub unsafe fn start_recv(&mut self, from: Origin, into: NonNull<[u8]>) -> Request {
        unsafe { self.0.start_recv_from(from, into) }
    }

    pub fn take_received(&mut self, _: &Request) -> Option<Status> {
        None
    }
}
