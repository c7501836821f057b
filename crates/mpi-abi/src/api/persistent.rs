//! Persistent sends and receives.

use mpi_runtime::{Mode, Transfer};

use super::comm::{Comm, Communicator};
use super::datatype::Type;
use super::operation::{Operation, Route};
use super::p2p::{Incoming, Outgoing};
use super::request;
use crate::abi::*;
use crate::arg::{Buffer, Cells, Count, Int, Out};
use crate::error::Result;
use crate::instance::runtime;

/// A request that starts `transfer`. If that is `None`, or ends at once, a start gives `otherwise`.
fn repeat(comm: Comm, transfer: Option<Transfer>, otherwise: Operation) -> MPI_Request {
    request::persistent(comm, move |comm| {
        let runtime = runtime()?;
        // SAFETY: the standard has the program keep the buffer from each start to its completion.
        Ok(
            match transfer
                .as_ref()
                .and_then(|transfer| unsafe { transfer.start(runtime) })
            {
                Some(running) => Operation::plain(running, Route::to(comm)),
                None => otherwise.clone(),
            },
        )
    })
}

pub(crate) fn send_init(
    buffer: Buffer,
    count: Count,
    datatype: Type,
    dest: Int,
    tag: Int,
    comm: Communicator,
    request: Out<MPI_Request>,
    mode: Mode,
) -> Result {
    let comm = comm.get()?;
    let Outgoing { to, data } = Outgoing::new(buffer, count, datatype, dest, tag, &comm)?;
    let transfer = to.map(|to| Transfer::Send(to, data, mode));
    request.put(repeat(comm, transfer, Operation::Sent))
}

pub(crate) fn recv_init(
    buffer: Buffer,
    count: Count,
    datatype: Type,
    source: Int,
    tag: Int,
    comm: Communicator,
    request: Out<MPI_Request>,
) -> Result {
    let comm = comm.get()?;
    let Incoming { from, into } = Incoming::new(buffer, count, datatype, source, tag, &comm)?;
    let transfer = from.map(|from| Transfer::Recv(from, into));
    request.put(repeat(comm, transfer, Operation::FromNobody))
}

pub(crate) fn start_all(requests: Cells<MPI_Request>) -> Result {
    let mut each = requests.value.iter();
    each.try_for_each(|request| request::start(requests.with(request)))
}
