//! The spill thread, which finishes the batches that a full socket cut short.
//!
//! The kernel takes what it has room for and tells only afterwards, when the frames have been
//! accepted. Their sender may now compute for an hour while the receiver waits. So the rest goes to
//! a thread, which starts on first need and otherwise sleeps. Polls send it too, if they come first.

use std::io;
use std::net::TcpStream;
use std::os::fd::OwnedFd;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use rustix::event::{EventfdFlags, PollFd, PollFlags, eventfd, poll};

use super::socket;

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// A connection, and the bytes that must go before any others.
pub(super) struct Outlet {
    pub(super) socket: TcpStream,
    spill: Mutex<Vec<u8>>,
}

impl Outlet {
    pub(super) fn new(socket: TcpStream) -> Arc<Self> {
        let spill = Mutex::default();
        Arc::new(Self { socket, spill })
    }

    /// Sends what it can of the spill. Returns whether none is left.
    pub(super) fn drain(&self) -> io::Result<bool> {
        let mut spill = lock(&self.spill);
        if !spill.is_empty() {
            let sent = socket::send(&self.socket, &spill, &[])?;
            spill.drain(..sent);
        }
        if spill.is_empty() {
            spill.shrink_to_fit();
        }
        Ok(spill.is_empty())
    }
}

/// The way to the thread, which ends when this is dropped.
#[derive(Default)]
pub(super) struct SpillThread(Option<Arc<Queue>>);

struct Queue {
    /// The outlets that the thread has yet to take, or `None` once it is to end.
    outlets: Mutex<Option<Vec<Arc<Outlet>>>>,
    /// Readable after a change to `outlets`. It is written and read only under their lock, so no
    /// change can fall between clearing it and looking.
    changed: OwnedFd,
}

impl SpillThread {
    /// Sees to it that `rest` is sent. The outlet must have been drained.
    #[cold]
    pub(super) fn finish(&mut self, outlet: &Arc<Outlet>, rest: Vec<u8>) -> io::Result<()> {
        *lock(&outlet.spill) = rest;
        let queue = match &mut self.0 {
            Some(running) => running,
            idle => idle.insert(Queue::start()?),
        };
        queue.change(|outlets| outlets.get_or_insert_default().push(outlet.clone()));
        Ok(())
    }
}

impl Drop for SpillThread {
    fn drop(&mut self) {
        if let Some(queue) = &self.0 {
            queue.change(|outlets| *outlets = None);
        }
    }
}

impl Queue {
    fn start() -> io::Result<Arc<Self>> {
        let flags = EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK;
        let queue = Arc::new(Self {
            outlets: Mutex::new(Some(Vec::new())),
            changed: unobtrusive::open(|| eventfd(0, flags))?,
        });
        let served = queue.clone();
        unobtrusive::spawn("tenon-tcp", move || served.serve())?;
        Ok(queue)
    }

    fn change(&self, change: impl FnOnce(&mut Option<Vec<Arc<Outlet>>>)) {
        let mut outlets = lock(&self.outlets);
        change(&mut outlets);
        // Fails only if it is readable already.
        let _ = rustix::io::write(&self.changed, &1u64.to_ne_bytes());
    }

    fn take(&self) -> Option<Vec<Arc<Outlet>>> {
        let mut outlets = lock(&self.outlets);
        // Fails only if nothing has changed.
        let _ = rustix::io::read(&self.changed, &mut [0; 8]);
        outlets.as_mut().map(std::mem::take)
    }

    fn serve(&self) {
        let mut outlets = Vec::<Arc<Outlet>>::new();
        while let Some(new) = self.take() {
            outlets.retain(|old| !new.iter().any(|new| Arc::ptr_eq(old, new)));
            outlets.extend(new);
            let sockets = outlets.iter();
            let sockets = sockets.map(|outlet| PollFd::new(&outlet.socket, PollFlags::OUT));
            let changed = PollFd::new(&self.changed, PollFlags::IN);
            let mut fds: Vec<_> = sockets.chain([changed]).collect();
            // Fails only if interrupted, and then nothing is ready.
            let _ = poll(&mut fds, None);
            let ready: Vec<_> = fds.iter().map(|fd| !fd.revents().is_empty()).collect();
            let mut ready = ready.into_iter();
            // A broken socket stays broken, so the next poll of the transport finds out too.
            outlets.retain(|out| ready.next() == Some(false) || matches!(out.drain(), Ok(false)));
        }
    }
}
