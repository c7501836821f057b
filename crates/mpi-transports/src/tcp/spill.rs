//! The spill thread, which finishes the batches that a full socket cut short.
//!
//! The kernel takes what it has room for and tells only afterwards, when the frames have been
//! accepted. Their sender may now compute for an hour while the receiver waits. So the rest goes to
//! a thread, which starts on first need and otherwise sleeps. Polls send it too, if they come first.

use std::io::{self, Read, Write};
use std::net::TcpStream;
use std::os::unix::net::UnixStream;
use std::sync::{Arc, Mutex, PoisonError, mpsc};

use rustix::event::{PollFd, PollFlags, poll};

use super::socket;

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
        let mut spill = self.spill.lock().unwrap_or_else(PoisonError::into_inner);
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
pub(super) struct SpillThread(Option<(mpsc::Sender<Arc<Outlet>>, UnixStream)>);

impl SpillThread {
    /// Sees to it that `rest` is sent. The outlet must have been drained.
    #[cold]
    pub(super) fn finish(&mut self, outlet: &Arc<Outlet>, rest: Vec<u8>) -> io::Result<()> {
        *outlet.spill.lock().unwrap_or_else(PoisonError::into_inner) = rest;
        let (orders, wake) = match &mut self.0 {
            Some(running) => running,
            idle => {
                let (orders, inbox) = mpsc::channel();
                let (wake, woken) = unobtrusive::open(UnixStream::pair)?;
                unobtrusive::spawn("tenon-tcp", move || run(&inbox, &woken))?;
                idle.insert((orders, wake))
            }
        };
        orders.send(outlet.clone()).map_err(io::Error::other)?;
        wake.write_all(&[0])
    }
}

fn run(inbox: &mpsc::Receiver<Arc<Outlet>>, mut woken: &UnixStream) {
    let mut outlets = Vec::<Arc<Outlet>>::new();
    loop {
        let sockets = outlets.iter();
        let sockets = sockets.map(|outlet| PollFd::new(&outlet.socket, PollFlags::OUT));
        let mut fds: Vec<_> = sockets.chain([PollFd::new(woken, PollFlags::IN)]).collect();
        // Fails only if interrupted, and then nothing is ready.
        let _ = poll(&mut fds, None);
        let ready: Vec<_> = fds.iter().map(|fd| !fd.revents().is_empty()).collect();
        let mut ready = ready.into_iter();
        // A broken socket stays broken, so the next poll of the transport finds out too.
        outlets.retain(|outlet| ready.next() == Some(false) || matches!(outlet.drain(), Ok(false)));
        if ready.next() == Some(true) && matches!(woken.read(&mut [0; 64]), Ok(0)) {
            return;
        }
        for outlet in inbox.try_iter() {
            if !outlets.iter().any(|known| Arc::ptr_eq(known, &outlet)) {
                outlets.push(outlet);
            }
        }
    }
}
