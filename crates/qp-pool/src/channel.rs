//! How handshakes reach a peer to which there is no connection.

use std::os::fd::BorrowedFd;

use crate::wire::Handshake;
use crate::{Error, Peer};

/// Carries [`Handshake`]s between pools. [`UdChannel`](crate::UdChannel) is the default.
///
/// It may lose, repeat, delay and reorder them: the pool retries. It must not deliver those of
/// strangers, such as another job's. No method may wait.
pub trait SideChannel {
    /// Whether [`send`](Self::send) knows where this peer is.
    fn reaches(&self, peer: Peer) -> bool;

    /// Sends to `handshake.to`, or drops it. An error means that the channel is unusable.
    fn send(&mut self, handshake: &Handshake) -> Result<(), Error>;

    /// Takes the next handshake. Every poll of the pool calls this, so it should be cheap.
    fn receive(&mut self) -> Result<Option<Handshake>, Error>;

    /// Has the next handshake make [`descriptor`](Self::descriptor) readable. The pool calls
    /// [`receive`](Self::receive) once more before it lets its caller sleep.
    fn arm(&mut self) -> Result<(), Error> {
        Ok(())
    }

    /// What to sleep on; `None` if the caller wakes itself when a handshake arrives.
    fn descriptor(&self) -> Option<BorrowedFd<'_>>;
}
