//! Collectives among the neighbours in a topology.

use mpi_facade::raw::{Buffers, Collective, Span};

use super::collective::{Form, Spans, Types, spans};
use super::comm::Communicator;
use super::datatype::Type;
use super::topology;
use crate::arg::{Buffer, Count, Integer, Open};
use crate::error::Result;

/// Exchanges blocks. Each layout is given the number of neighbours on its side.
fn exchange(
    sendbuf: Buffer,
    send_layout: impl FnOnce(usize) -> Result<(Spans, usize)>,
    recvbuf: Buffer,
    receive_layout: impl FnOnce(usize) -> Result<(Spans, usize)>,
    comm: Communicator,
    form: impl Form,
) -> Result {
    let comm = topology::shaped(comm)?;
    let [sources, destinations] = comm.neighbours()?;
    let ((sends, sent), (receives, received)) = (
        send_layout(destinations.len())?,
        receive_layout(sources.len())?,
    );
    let buffers = Buffers::new(
        sendbuf.holding(sent)?.as_ptr(),
        recvbuf.holding(received)?.as_ptr(),
    );
    let [sends, receives] = comm.edges(|index| sends[index], |index| receives[index])?;
    form.go(
        comm,
        &Collective::Neighbors {
            sends: &sends,
            receives: &receives,
        },
        buffers,
        None,
    )
}

/// Equal blocks, each `step` blocks after the one before.
fn uniform(
    count: Count,
    datatype: Type,
    step: usize,
) -> impl FnOnce(usize) -> Result<(Spans, usize)> {
    move |blocks| {
        let len = if blocks == 0 {
            0
        } else {
            datatype.bytes(count)?
        };
        let span = |index| Span {
            offset: len.wrapping_mul(index * step) as isize,
            len,
        };
        Ok(((0..blocks).map(span).collect(), len))
    }
}

/// An allgather sends the same block to all, with a `step` of 0; an all-to-all has 1.
pub(crate) fn equal(
    sendbuf: Buffer,
    sendcount: Count,
    sendtype: Type,
    recvbuf: Buffer,
    recvcount: Count,
    recvtype: Type,
    comm: Communicator,
    form: impl Form,
    step: usize,
) -> Result {
    exchange(
        sendbuf,
        uniform(sendcount, sendtype, step),
        recvbuf,
        uniform(recvcount, recvtype, 1),
        comm,
        form,
    )
}

pub(crate) unsafe fn allgatherv(
    sendbuf: Buffer,
    sendcount: Count,
    sendtype: Type,
    recvbuf: Buffer,
    recvcounts: Open<impl Integer>,
    displs: Open<impl Integer>,
    recvtype: Type,
    comm: Communicator,
    form: impl Form,
) -> Result {
    // SAFETY: the arrays have an element for each neighbour.
    let receives = |blocks| unsafe { spans(blocks, recvcounts, displs, recvtype) };
    exchange(
        sendbuf,
        uniform(sendcount, sendtype, 0),
        recvbuf,
        receives,
        comm,
        form,
    )
}

/// Also the `w` form, whose types are arrays.
pub(crate) unsafe fn alltoallv<C: Integer, D: Integer, T: Types>(
    sendbuf: Buffer,
    sendcounts: Open<C>,
    sdispls: Open<D>,
    sendtypes: T,
    recvbuf: Buffer,
    recvcounts: Open<C>,
    rdispls: Open<D>,
    recvtypes: T,
    comm: Communicator,
    form: impl Form,
) -> Result {
    // SAFETY: the arrays have an element for each neighbour.
    let layout =
        |counts, displs, types| move |blocks| unsafe { spans(blocks, counts, displs, types) };
    exchange(
        sendbuf,
        layout(sendcounts, sdispls, sendtypes),
        recvbuf,
        layout(recvcounts, rdispls, recvtypes),
        comm,
        form,
    )
}
