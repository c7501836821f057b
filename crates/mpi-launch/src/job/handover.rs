//! Passing each rank's descriptors from the launcher to the reaper.
//!
//! They go one rank at a time, so the launcher never holds both ends of every pipe, and a limit on
//! open files allows twice as many ranks. The reaper's side allocates nothing.

use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;

use rustix::io::{Errno, retry_on_intr};
use rustix::net::{
    self, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, ReturnFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags,
};

use super::image::Stdio;

const SPACE: usize = rustix::cmsg_space!(ScmRights(4));

/// Returns whether the reaper is still there. It waits until the descriptors have been taken, since
/// those in transit count against a limit that all of a user's processes share.
pub(super) fn give(channel: &UnixStream, stdio: &Stdio<BorrowedFd<'_>>) -> io::Result<bool> {
    let mut fds = vec![stdio.socket, stdio.stdout, stdio.stderr];
    fds.extend(stdio.stdin);
    let mut space = [MaybeUninit::uninit(); SPACE];
    let mut control = SendAncillaryBuffer::new(&mut space);
    control.push(SendAncillaryMessage::ScmRights(&fds));
    let byte = [IoSlice::new(&[0])];
    let receipt = retry_on_intr(|| net::sendmsg(channel, &byte, &mut control, SendFlags::NOSIGNAL))
        .and_then(|_| retry_on_intr(|| rustix::io::read(channel, &mut [0])));
    match receipt {
        Ok(0) | Err(Errno::PIPE | Errno::CONNRESET) => Ok(false),
        Ok(_) => Ok(true),
        Err(error) => Err(error.into()),
    }
}

/// Waits for the next rank's descriptors. Fails if the launcher has hung up.
pub(super) fn take(channel: &UnixStream) -> Result<Stdio<OwnedFd>, Errno> {
    let mut space = [MaybeUninit::uninit(); SPACE];
    let mut control = RecvAncillaryBuffer::new(&mut space);
    let received = retry_on_intr(|| {
        let flags = RecvFlags::CMSG_CLOEXEC;
        net::recvmsg(
            channel,
            &mut [IoSliceMut::new(&mut [0])],
            &mut control,
            flags,
        )
    })?;
    // The kernel drops the descriptors that the receiver has no room for.
    if received.flags.contains(ReturnFlags::CTRUNC) {
        return Err(Errno::MFILE);
    }
    let Some(RecvAncillaryMessage::ScmRights(mut fds)) = control.drain().next() else {
        return Err(Errno::PIPE);
    };
    net::send(channel, &[0], SendFlags::NOSIGNAL)?;
    let mut next = || fds.next().ok_or(Errno::PROTO);
    Ok(Stdio {
        socket: next()?,
        stdout: next()?,
        stderr: next()?,
        stdin: next().ok(),
    })
}
