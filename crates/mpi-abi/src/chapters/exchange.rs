//! A send and a receive under one request.

use std::mem::MaybeUninit;
use std::ptr::NonNull;

use mpi_facade::raw::Mode;

use super::comm::{Comm, Communicator};
use super::datatype::Type;
use super::p2p::{Incoming, Outgoing};
use super::request;
use super::task::Together;
use crate::abi::*;
use crate::arg::{Buffer, Count, Int, Out};
use crate::error::{Error, Result};

/// Room on the heap for the copy of a message.
pub(crate) struct Scratch(Vec<MaybeUninit<u8>>);

impl Scratch {
    pub(crate) fn new(size: usize) -> Result<Self> {
        let mut room = Vec::new();
        room.try_reserve_exact(size)
            .map_err(|error| Error::new(MPI_ERR_NO_MEM, error))?;
        // SAFETY: there is that much capacity, and the bytes need no value.
        unsafe { room.set_len(size) };
        Ok(Self(room))
    }

    pub(crate) fn room(&mut self) -> NonNull<[u8]> {
        let room = NonNull::from(&mut *self.0);
        NonNull::slice_from_raw_parts(room.cast(), room.len())
    }
}

fn start(
    comm: Comm,
    outgoing: Outgoing,
    incoming: Incoming,
    kept: impl Sized + 'static,
) -> Result<MPI_Request> {
    // The receive comes last, to give the request its status.
    let both = [
        outgoing.start(&comm, Mode::Standard)?,
        incoming.start(&comm)?,
    ];
    request::task(Some(comm), Together::new(both, kept)?)
}

pub(crate) fn isendrecv(
    sendbuf: Buffer,
    sendcount: Count,
    sendtype: Type,
    dest: Int,
    sendtag: Int,
    recvbuf: Buffer,
    recvcount: Count,
    recvtype: Type,
    source: Int,
    recvtag: Int,
    comm: Communicator,
    request: Out<MPI_Request>,
) -> Result {
    let comm = comm.get()?;
    let outgoing = Outgoing::new(sendbuf, sendcount, sendtype, dest, sendtag, &comm)?;
    let incoming = Incoming::new(recvbuf, recvcount, recvtype, source, recvtag, &comm)?;
    request.put(start(comm, outgoing, incoming, ())?)
}

pub(crate) fn isendrecv_replace(
    buffer: Buffer,
    count: Count,
    datatype: Type,
    dest: Int,
    sendtag: Int,
    source: Int,
    recvtag: Int,
    comm: Communicator,
    request: Out<MPI_Request>,
) -> Result {
    let comm = comm.get()?;
    let outgoing = Outgoing::new(buffer, count, datatype, dest, sendtag, &comm)?;
    let incoming = Incoming::new(buffer, count, datatype, source, recvtag, &comm)?;
    let mut copy = Scratch::new(outgoing.data().len())?;
    // SAFETY: the request keeps the room.
    let outgoing = unsafe { outgoing.staged(copy.room()) };
    request.put(start(comm, outgoing, incoming, copy)?)
}
