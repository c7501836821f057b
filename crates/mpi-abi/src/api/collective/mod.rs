//! Collectives: the barrier, and what the others share.
//!
//! Each function serves every [`Form`] of its call, and both kinds of communicator. It describes
//! its buffers to a [`Staging`], and gets back plain bytes for the runtime.

pub(crate) mod all;
pub(crate) mod neighbor;
pub(crate) mod reduction;
pub(crate) mod rooted;

use mpi_runtime::{Buffers, Collective};

use super::comm::{Comm, Communicator};
use super::form::Form;
use super::staging::{Area, Staging};
use crate::abi::*;
use crate::arg::Buffer;
use crate::error::{Error, Result};

/// How many blocks a rank exchanges: one for each rank, or for each of the other side.
#[inline]
fn peers(comm: &Comm) -> usize {
    comm.remote_group().unwrap_or(comm.group()).size() as usize
}

/// An input and an output, where the output would overwrite input that is still needed if they were one.
#[inline]
pub(crate) fn distinct(sendbuf: Buffer, input: Area, output: Area) -> Result<Buffers> {
    if input.address == output.address && input.block > 0 && output.block > 0 {
        return Err(sendbuf.error(
            MPI_ERR_BUFFER,
            "is also the receive buffer; pass MPI_IN_PLACE for that",
        ));
    }
    Ok(Buffers::new(input.address, output.address))
}

/// Checks that a rank's own block has the same size on both sides of its call.
#[inline]
fn check_own_block(sent: usize, received: usize) -> Result {
    #[cold]
    fn differ(sent: usize, received: usize) -> Error {
        let class = if sent > received {
            MPI_ERR_TRUNCATE
        } else {
            MPI_ERR_COUNT
        };
        Error::new(
            class,
            format_args!("`sendcount` makes {sent} bytes, but `recvcount` makes {received}"),
        )
    }
    if sent == received {
        Ok(())
    } else {
        Err(differ(sent, received))
    }
}

#[inline]
pub(crate) fn barrier(comm: Communicator, form: impl Form) -> Result {
    form.go(
        comm.lend()?,
        &Collective::Barrier,
        Buffers::NONE,
        Staging::NONE,
        None,
    )
}
