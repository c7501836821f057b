//! Collectives in which every rank sends to every other.

use mpi_datatype::Access;
use mpi_runtime::{Buffers, Collective, Span};

use super::{check_own_block, distinct, peers};
use crate::api::comm::{Communicator, Loan};
use crate::api::datatype::Type;
use crate::api::form::Form;
use crate::api::staging::Blocks::{self, OneEach, OneForAll};
use crate::api::staging::{Area, Operand, Staging, Types, Varied, output_access};
use crate::arg::{Buffer, Count, Integer, Open};
use crate::error::Result;

/// Every such collective on an inter-communicator, whose two directions may differ in size.
#[cold]
fn between(
    comm: Loan,
    input: Area,
    sent: Blocks,
    output: *mut u8,
    receives: &[Span],
    staging: Staging,
    form: impl Form,
) -> Result {
    let sends = &input.spans(peers(&comm), sent);
    form.go(
        comm,
        &Collective::Alltoallv { sends, receives },
        Buffers::new(input.address, output),
        staging,
        None,
    )
}

/// An allgather or an all-to-all, which differ in the blocks that are `sent`.
#[inline]
fn equal(
    send: Operand,
    receive: Operand,
    comm: Communicator,
    form: impl Form,
    sent: Blocks,
) -> Result {
    let (comm, mut staging) = (comm.lend()?, Staging::NONE);
    let (peers, is_inter) = (peers(&comm), comm.remote_group().is_some());
    let in_place = send.buffer.is_in_place() && !is_inter;
    let output = staging.equal(receive, peers, output_access(in_place))?;
    let buffers = if in_place {
        Buffers::in_place(output.address)
    } else {
        let input = staging.equal(send, sent.count(peers), Access::Read)?;
        if is_inter {
            return between(
                comm,
                input,
                sent,
                output.address,
                &output.spans(peers, OneEach),
                staging,
                form,
            );
        }
        check_own_block(input.block, output.block)?;
        match sent {
            OneForAll if input.lies_at(output.address, output.span(comm.rank().0 as usize)) => {
                Buffers::in_place(output.address)
            }
            OneForAll => Buffers::new(input.address, output.address),
            OneEach => distinct(send.buffer, input, output)?,
        }
    };
    let collective = match sent {
        OneForAll => Collective::Allgather {
            block: output.block,
        },
        OneEach => Collective::Alltoall {
            block: output.block,
        },
    };
    form.go(comm, &collective, buffers, staging, None)
}

pub(crate) fn allgather(
    sendbuf: Buffer,
    sendcount: Count,
    sendtype: Type,
    recvbuf: Buffer,
    recvcount: Count,
    recvtype: Type,
    comm: Communicator,
    form: impl Form,
) -> Result {
    equal(
        Operand::new(sendbuf, sendcount, sendtype),
        Operand::new(recvbuf, recvcount, recvtype),
        comm,
        form,
        OneForAll,
    )
}

pub(crate) fn alltoall(
    sendbuf: Buffer,
    sendcount: Count,
    sendtype: Type,
    recvbuf: Buffer,
    recvcount: Count,
    recvtype: Type,
    comm: Communicator,
    form: impl Form,
) -> Result {
    equal(
        Operand::new(sendbuf, sendcount, sendtype),
        Operand::new(recvbuf, recvcount, recvtype),
        comm,
        form,
        OneEach,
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
    let (comm, mut staging) = (comm.lend()?, Staging::NONE);
    let is_inter = comm.remote_group().is_some();
    let in_place = sendbuf.is_in_place() && !is_inter;
    let all = Varied::new(recvbuf, recvcounts, displs, recvtype);
    // SAFETY: the arrays have an element for each peer.
    let (output, spans) =
        unsafe { staging.varied(all, peers(&comm), |_| true, output_access(in_place)) }?;
    let buffers = if in_place {
        Buffers::in_place(output)
    } else {
        let input = staging.equal(Operand::new(sendbuf, sendcount, sendtype), 1, Access::Read)?;
        if is_inter {
            return between(comm, input, OneForAll, output, &spans, staging, form);
        }
        let own = spans[comm.rank().0 as usize];
        check_own_block(input.block, own.len)?;
        match input.lies_at(output, own) {
            true => Buffers::in_place(output),
            false => Buffers::new(input.address, output),
        }
    };
    form.go(
        comm,
        &Collective::Allgatherv { spans: &spans },
        buffers,
        staging,
        None,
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
    let (comm, mut staging) = (comm.lend()?, Staging::NONE);
    // SAFETY: the arrays that count have an element for each peer.
    let mut side = |blocks, used| unsafe { staging.varied(blocks, peers(&comm), |_| true, used) };
    let in_place = sendbuf.is_in_place();
    let (output, receives) = &side(
        Varied::new(recvbuf, recvcounts, rdispls, recvtypes),
        output_access(in_place),
    )?;
    let (buffers, sends) = &if in_place {
        (Buffers::in_place(*output), Default::default())
    } else {
        let (input, sends) = side(
            Varied::new(sendbuf, sendcounts, sdispls, sendtypes),
            Access::Read,
        )?;
        (Buffers::new(input, *output), sends)
    };
    form.go(
        comm,
        &Collective::Alltoallv { sends, receives },
        *buffers,
        staging,
        None,
    )
}
