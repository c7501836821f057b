//! Collectives among the neighbours in a topology.

use mpi_datatype::Access;
use mpi_runtime::Rank;
use mpi_runtime::{Buffers, Collective};

use crate::api::comm::Communicator;
use crate::api::datatype::Type;
use crate::api::form::Form;
use crate::api::staging::Blocks::{self, OneEach, OneForAll};
use crate::api::staging::{Operand, Spans, Staging, Types, Varied};
use crate::api::topology;
use crate::arg::{Buffer, Count, Integer, Open};
use crate::error::{Error, Result};

/// Finds the address and blocks of one side of a call, given its neighbours.
trait Side: FnOnce(&mut Staging, &[Option<Rank>], Access) -> Result<(*mut u8, Spans)> {}
impl<F: FnOnce(&mut Staging, &[Option<Rank>], Access) -> Result<(*mut u8, Spans)>> Side for F {}

fn exchange(send: impl Side, receive: impl Side, comm: Communicator, form: impl Form) -> Result {
    let (comm, mut staging) = (topology::shaped(comm)?, Staging::NONE);
    let [sources, destinations] = comm.neighbours().map_err(Error::before_taking_part)?;
    let (input, sends) = send(&mut staging, &destinations, Access::Read)?;
    let (output, receives) = receive(&mut staging, &sources, Access::Write)?;
    let [sends, receives] = &comm
        .edges(|index| sends[index], |index| receives[index])
        .map_err(Error::before_taking_part)?;
    form.go(
        comm,
        &Collective::Neighbors { sends, receives },
        Buffers::new(input, output),
        staging,
        None,
    )
}

/// A side whose blocks are equal.
fn uniform(buffer: Buffer, count: Count, datatype: Type, blocks: Blocks) -> impl Side {
    move |staging: &mut Staging, neighbours: &[Option<Rank>], used| {
        let peers = neighbours.len();
        if peers == 0 {
            return Ok(Default::default());
        }
        let operand = Operand::new(buffer, count, datatype);
        // The block of a neighbour that does not exist is not ours to touch.
        if blocks == OneEach && neighbours.contains(&None) {
            return staging.sparse(operand, peers, |index| neighbours[index].is_some(), used);
        }
        let area = staging.equal(operand, blocks.count(peers), used)?;
        Ok((area.address, area.spans(peers, blocks)))
    }
}

/// # Safety
/// The arrays have an element for each neighbour.
unsafe fn varied(blocks: Varied<impl Integer, impl Integer, impl Types>) -> impl Side {
    move |staging: &mut Staging, neighbours: &[Option<Rank>], used| {
        // SAFETY: the arrays have an element for each neighbour.
        unsafe {
            staging.varied(
                blocks,
                neighbours.len(),
                |index| neighbours[index].is_some(),
                used,
            )
        }
    }
}

/// An allgather or an all-to-all, which differ in the blocks that are `sent`.
pub(crate) fn equal(
    sendbuf: Buffer,
    sendcount: Count,
    sendtype: Type,
    recvbuf: Buffer,
    recvcount: Count,
    recvtype: Type,
    comm: Communicator,
    form: impl Form,
    sent: Blocks,
) -> Result {
    exchange(
        uniform(sendbuf, sendcount, sendtype, sent),
        uniform(recvbuf, recvcount, recvtype, OneEach),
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
    let receive = unsafe { varied(Varied::new(recvbuf, recvcounts, displs, recvtype)) };
    exchange(
        uniform(sendbuf, sendcount, sendtype, OneForAll),
        receive,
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
    let sides = [
        Varied::new(sendbuf, sendcounts, sdispls, sendtypes),
        Varied::new(recvbuf, recvcounts, rdispls, recvtypes),
    ];
    // SAFETY: the arrays have an element for each neighbour.
    let [send, receive] = sides.map(|side| unsafe { varied(side) });
    exchange(send, receive, comm, form)
}
