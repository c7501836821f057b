//! Collectives between a root and the rest.

use mpi_datatype::Access;
use mpi_runtime::{Buffers, Collective, Span};
use mpi_runtime::{Rank, Root};

use super::{check_own_block, peers};
use crate::abi::*;
use crate::api::comm::{Comm, Communicator, Loan};
use crate::api::datatype::Type;
use crate::api::form::Form;
use crate::api::staging::{Area, Operand, Spans, Staging, Varied, output_access};
use crate::arg::{Buffer, Count, Int, Integer, Open};
use crate::error::{Error, Result};

/// This process's part in a collective with a root. On an inter-communicator the root is no member,
/// and the rest of its side are neither.
#[derive(Clone, Copy)]
pub(crate) struct Role {
    pub(crate) root: Rank,
    pub(crate) is_root: bool,
    /// Whether it is among those that the root collects from or distributes to.
    pub(crate) is_member: bool,
}

impl Role {
    #[inline]
    pub(crate) fn new(comm: &Comm, root: Int) -> Result<Self> {
        if comm.remote_group().is_some() {
            return Self::between(comm, root.name, root.value);
        }
        let root = comm.peer(root, MPI_ERR_ROOT)?;
        Ok(Self {
            root,
            is_root: root == comm.rank(),
            is_member: true,
        })
    }

    #[cold]
    fn between(comm: &Comm, name: &'static str, root: i32) -> Result<Self> {
        let root = match root {
            MPI_ROOT => Root::Here,
            MPI_PROC_NULL => Root::ThisSide,
            _ => Root::Remote(comm.peer(Int::new(name, root), MPI_ERR_ROOT)?),
        };
        Ok(Self {
            root: comm.root_between(root).map_err(Error::before_taking_part)?,
            is_root: root == Root::Here,
            is_member: matches!(root, Root::Remote(_)),
        })
    }

    /// Whether `own`, the buffer of this process's own block, leaves that block where it is.
    #[inline]
    pub(crate) fn works_in_place(self, own: Buffer) -> bool {
        self.is_root && self.is_member && own.is_in_place()
    }

    /// Whether the root gave as its `own` block the one that is in `all`, whose spans these are.
    #[inline]
    fn aliases(self, own: Area, all: *mut u8, span: impl FnOnce(usize) -> Span) -> bool {
        self.is_root && self.is_member && own.lies_at(all, span(self.root.0 as usize))
    }

    /// This process's own block, if it has one apart from the root's buffer.
    #[inline]
    fn own(self, staging: &mut Staging, own: Operand, used: Access) -> Result<Area> {
        match self.is_member && !self.works_in_place(own.buffer) {
            true => staging.equal(own, 1, used),
            false => Ok(Area::NONE),
        }
    }

    /// The root's buffer of a block for each member.
    #[inline]
    fn all(self, comm: &Comm, staging: &mut Staging, all: Operand, used: Access) -> Result<Area> {
        match self.is_root {
            true => staging.equal(all, peers(comm), used),
            false => Ok(Area::NONE),
        }
    }

    /// The same where the blocks vary.
    ///
    /// # Safety
    /// The root's arrays have an element for each member.
    unsafe fn varied(
        self,
        comm: &Comm,
        staging: &mut Staging,
        all: Varied<impl Integer, impl Integer, Type>,
        used: Access,
    ) -> Result<(*mut u8, Spans)> {
        match self.is_root {
            // SAFETY: this is the root, whose arrays have an element for each member.
            true => unsafe { staging.varied(all, peers(comm), |_| true, used) },
            false => Ok((Area::NONE.address, Spans::new())),
        }
    }
}

/// The part of a process that is neither root nor member: it only counts the call.
#[cold]
pub(crate) fn stand_by(comm: Loan, root: Rank, form: impl Form) -> Result {
    form.go(
        comm,
        &Collective::Broadcast { root, len: 0 },
        Buffers::NONE,
        Staging::NONE,
        None,
    )
}

#[inline]
pub(crate) fn bcast(
    buffer: Buffer,
    count: Count,
    datatype: Type,
    origin: Int,
    comm: Communicator,
    form: impl Form,
) -> Result {
    let (comm, mut staging) = (comm.lend()?, Staging::NONE);
    let Role {
        root,
        is_root,
        is_member,
    } = Role::new(&comm, origin)?;
    if !is_root && !is_member {
        return stand_by(comm, root, form);
    }
    let used = if is_root { Access::Read } else { Access::Write };
    let Area {
        address,
        block: len,
    } = staging.equal(Operand::new(buffer, count, datatype), 1, used)?;
    form.go(
        comm,
        &Collective::Broadcast { root, len },
        Buffers::in_place(address),
        staging,
        None,
    )
}

pub(crate) fn gather(
    sendbuf: Buffer,
    sendcount: Count,
    sendtype: Type,
    recvbuf: Buffer,
    recvcount: Count,
    recvtype: Type,
    target: Int,
    comm: Communicator,
    form: impl Form,
) -> Result {
    let (comm, mut staging) = (comm.lend()?, Staging::NONE);
    let role = Role::new(&comm, target)?;
    let in_place = role.works_in_place(sendbuf);
    let input = role.own(
        &mut staging,
        Operand::new(sendbuf, sendcount, sendtype),
        Access::Read,
    )?;
    let output = role.all(
        &comm,
        &mut staging,
        Operand::new(recvbuf, recvcount, recvtype),
        output_access(in_place),
    )?;
    if role.is_root && role.is_member && !in_place {
        check_own_block(input.block, output.block)?;
    }
    let in_place = in_place || role.aliases(input, output.address, |root| output.span(root));
    let gather = Collective::Gather {
        root: role.root,
        block: input.block.max(output.block),
    };
    form.go(
        comm,
        &gather,
        buffers(in_place, output.address, input.address, output.address),
        staging,
        None,
    )
}

pub(crate) unsafe fn gatherv(
    sendbuf: Buffer,
    sendcount: Count,
    sendtype: Type,
    recvbuf: Buffer,
    recvcounts: Open<impl Integer>,
    displs: Open<impl Integer>,
    recvtype: Type,
    target: Int,
    comm: Communicator,
    form: impl Form,
) -> Result {
    let (comm, mut staging) = (comm.lend()?, Staging::NONE);
    let role = Role::new(&comm, target)?;
    let in_place = role.works_in_place(sendbuf);
    let input = role.own(
        &mut staging,
        Operand::new(sendbuf, sendcount, sendtype),
        Access::Read,
    )?;
    let all = Varied::new(recvbuf, recvcounts, displs, recvtype);
    // SAFETY: the root's arrays have an element for each member.
    let (output, spans) =
        unsafe { role.varied(&comm, &mut staging, all, output_access(in_place)) }?;
    let in_place = in_place || role.aliases(input, output, |root| spans[root]);
    let gather = Collective::Gatherv {
        root: role.root,
        len: input.block,
        spans: &spans,
    };
    form.go(
        comm,
        &gather,
        buffers(in_place, output, input.address, output),
        staging,
        None,
    )
}

pub(crate) fn scatter(
    sendbuf: Buffer,
    sendcount: Count,
    sendtype: Type,
    recvbuf: Buffer,
    recvcount: Count,
    recvtype: Type,
    origin: Int,
    comm: Communicator,
    form: impl Form,
) -> Result {
    let (comm, mut staging) = (comm.lend()?, Staging::NONE);
    let role = Role::new(&comm, origin)?;
    let in_place = role.works_in_place(recvbuf);
    let input = role.all(
        &comm,
        &mut staging,
        Operand::new(sendbuf, sendcount, sendtype),
        Access::Read,
    )?;
    let output = role.own(
        &mut staging,
        Operand::new(recvbuf, recvcount, recvtype),
        Access::Write,
    )?;
    if role.is_root && role.is_member && !in_place {
        check_own_block(input.block, output.block)?;
    }
    let in_place = in_place || role.aliases(output, input.address, |root| input.span(root));
    let scatter = Collective::Scatter {
        root: role.root,
        block: input.block.max(output.block),
    };
    form.go(
        comm,
        &scatter,
        buffers(in_place, input.address, input.address, output.address),
        staging,
        None,
    )
}

pub(crate) unsafe fn scatterv(
    sendbuf: Buffer,
    sendcounts: Open<impl Integer>,
    displs: Open<impl Integer>,
    sendtype: Type,
    recvbuf: Buffer,
    recvcount: Count,
    recvtype: Type,
    origin: Int,
    comm: Communicator,
    form: impl Form,
) -> Result {
    let (comm, mut staging) = (comm.lend()?, Staging::NONE);
    let role = Role::new(&comm, origin)?;
    let all = Varied::new(sendbuf, sendcounts, displs, sendtype);
    // SAFETY: the root's arrays have an element for each member.
    let (input, spans) = unsafe { role.varied(&comm, &mut staging, all, Access::Read) }?;
    let output = role.own(
        &mut staging,
        Operand::new(recvbuf, recvcount, recvtype),
        Access::Write,
    )?;
    let in_place = role.works_in_place(recvbuf) || role.aliases(output, input, |root| spans[root]);
    let scatter = Collective::Scatterv {
        root: role.root,
        len: output.block,
        spans: &spans,
    };
    form.go(
        comm,
        &scatter,
        buffers(in_place, input, input, output.address),
        staging,
        None,
    )
}

/// In place, the root's buffer of `all` blocks is the only one.
#[inline]
fn buffers(in_place: bool, all: *mut u8, input: *mut u8, output: *mut u8) -> Buffers {
    if in_place {
        Buffers::in_place(all)
    } else {
        Buffers::new(input, output)
    }
}
