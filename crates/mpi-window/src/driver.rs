//! What a caller that can block provides.

use std::task::Poll;

use crate::{Error, Network, Result, Windows};

/// The owner of a process's [`Windows`] and their engine. It says how to reach them and how to wait,
/// and gets [`Calls`](crate::Calls) in return.
pub trait Driver {
    /// Why a call failed, which may also be for a collective.
    type Error;

    /// Converts an error.
    fn error(&self, error: Error) -> Self::Error;

    /// Lends the windows and their engine to `work`, which never waits.
    fn with<R>(&self, work: impl FnOnce(&mut Windows, &mut dyn Network) -> R) -> R;

    /// Makes progress until `task` is ready.
    fn block_on(&self, task: impl Task) -> Result;

    /// Makes progress once, and then calls [`Windows::send_waiting`] if there was none.
    fn progress(&self);
}

/// A call on a window that [`Driver::block_on`] must see to its end.
pub trait Task {
    /// Takes it as far as it goes.
    fn poll(&mut self, windows: &mut Windows, network: &mut dyn Network) -> Poll<Result>;

    /// What it is pending for, in words that follow "waits".
    fn explain(&self, windows: &mut Windows) -> String;
}
