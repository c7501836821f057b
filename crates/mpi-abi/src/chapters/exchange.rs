//! A send and a receive under one request.

use mpi_facade::raw::Mode;

use super::comm::{Comm, Communicator};
use super::datatype::Type;
use super::p2p::{Incoming, Outgoing};
use super::request;
use super::task::Together;
use crate::abi::*;
use crate::arg::{Buffer, Count, Int, Out};
use crate::error::Result;
use crate::room::Room;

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
    let mut copy = Room::new(outgoing.data().len())?;
    // SAFETY: the request keeps the room.
    let outgoing = unsafe { outgoing.staged(copy.bytes()) };
    request.put(start(comm, outgoing, incoming, copy)?)
}
