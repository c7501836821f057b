//! Messages between two ranks.

use std::cell::Cell;
use std::ffi::c_int;
use std::ptr::NonNull;

use mpi_facade::raw::{self, Mode, Region};
use mpi_facade::{Rank, Tag};

use super::comm::{Comm, Communicator};
use super::datatype::Type;
use super::environment::{runtime, serve_windows};
use super::request::{self, FROM_NOBODY, SENT};
use crate::abi::*;
use crate::arg::{Buffer, Count, Int, Out, Statuses};
use crate::error::Result;
use crate::handles::Handles;
use crate::room::Room;

pub(crate) static MESSAGES: Handles<MPI_Message, (raw::Message, Comm)> = Handles::new();

/// A send whose arguments were checked. Its data is valid until it completes.
#[derive(Clone)]
pub(crate) struct Outgoing {
    /// `None` for `MPI_PROC_NULL`.
    to: Option<Rank>,
    tag: Tag,
    data: Region,
}

/// A receive whose arguments were checked. Its buffer is valid until it completes.
#[derive(Clone)]
pub(crate) struct Incoming {
    pattern: Pattern,
    into: Region,
}

/// A source and a tag, either of which may be any; `None` for `MPI_PROC_NULL`.
type Pattern = Option<(Option<Rank>, Option<Tag>)>;

#[inline(always)]
pub(crate) fn tag(tag: Int) -> Result<Tag> {
    Ok(Tag(tag.unsigned(MPI_ERR_TAG)? as u32))
}

#[inline(always)]
fn pattern(comm: &Comm, source: Int, wanted: Int) -> Result<Pattern> {
    let wanted = if wanted.value == MPI_ANY_TAG {
        None
    } else {
        Some(tag(wanted)?)
    };
    Ok(match source.value {
        MPI_PROC_NULL => None,
        MPI_ANY_SOURCE => Some((None, wanted)),
        _ => Some((Some(comm.peer(source, MPI_ERR_RANK)?), wanted)),
    })
}

impl Outgoing {
    #[inline(always)]
    pub(crate) fn new(
        buffer: Buffer,
        count: Count,
        datatype: Type,
        dest: Int,
        label: Int,
        comm: &Comm,
    ) -> Result<Self> {
        let to = match dest.value {
            MPI_PROC_NULL => None,
            _ => Some(comm.peer(dest, MPI_ERR_RANK)?),
        };
        Ok(Self {
            to,
            tag: tag(label)?,
            data: datatype.region(buffer, count)?,
        })
    }

    pub(crate) fn data(&self) -> &Region {
        &self.data
    }

    pub(crate) fn is_to_nobody(&self) -> bool {
        self.to.is_none()
    }

    /// Packs the data into `room`, and returns a send of that copy.
    ///
    /// # Safety
    /// `room` must be as long as the data, and keep the copy while that send is used.
    pub(crate) unsafe fn staged(&self, room: NonNull<[u8]>) -> Self {
        let data = room.into();
        // SAFETY: the caller's promise, and the data is valid.
        unsafe { self.data.copy_to(&data) };
        Self { data, ..*self }
    }

    #[inline(always)]
    pub(crate) fn run(self, comm: &Comm, mode: Mode) -> Result {
        let Some(to) = self.to else { return Ok(()) };
        // SAFETY: the data is valid until the send completes.
        Ok(unsafe { runtime()?.send(comm, to, self.tag, self.data, mode) }?)
    }

    #[inline(always)]
    pub(crate) fn start(self, comm: &Comm, mode: Mode) -> Result<MPI_Request> {
        let Some(to) = self.to else { return Ok(SENT) };
        // SAFETY: the data is valid until the send completes.
        match unsafe { runtime()?.start_send(comm, to, self.tag, self.data, mode) }? {
            None => Ok(SENT),
            Some(pending) => request::plain(pending, comm.clone()),
        }
    }
}

impl Incoming {
    #[inline(always)]
    pub(crate) fn new(
        buffer: Buffer,
        count: Count,
        datatype: Type,
        source: Int,
        tag: Int,
        comm: &Comm,
    ) -> Result<Self> {
        Ok(Self {
            pattern: pattern(comm, source, tag)?,
            into: datatype.region(buffer, count)?,
        })
    }

    #[inline(always)]
    pub(crate) fn run(self, comm: &Comm, status: Statuses) -> Result {
        let Some((source, tag)) = self.pattern else {
            status.set(0, MPI_Status::FROM_NOBODY);
            return Ok(());
        };
        // SAFETY: the buffer is valid until the receive completes.
        request::report(
            unsafe { runtime()?.recv(comm, source, tag, self.into) },
            status,
            0,
        )
    }

    #[inline(always)]
    pub(crate) fn start(self, comm: &Comm) -> Result<MPI_Request> {
        let Some((source, tag)) = self.pattern else {
            return Ok(FROM_NOBODY);
        };
        // SAFETY: the buffer is valid until the receive completes.
        let pending = unsafe { runtime()?.start_recv(comm, source, tag, self.into) }?;
        request::plain(pending, comm.clone())
    }
}

#[inline(always)]
pub(crate) fn send(
    buffer: Buffer,
    count: Count,
    datatype: Type,
    dest: Int,
    tag: Int,
    comm: Communicator,
    mode: Mode,
) -> Result {
    let comm = comm.lend()?;
    Outgoing::new(buffer, count, datatype, dest, tag, &comm)?.run(&comm, mode)
}

#[inline(always)]
pub(crate) fn isend(
    buffer: Buffer,
    count: Count,
    datatype: Type,
    dest: Int,
    tag: Int,
    comm: Communicator,
    request: Out<MPI_Request>,
    mode: Mode,
) -> Result {
    let comm = comm.glance()?;
    request.put(Outgoing::new(buffer, count, datatype, dest, tag, &comm)?.start(&comm, mode)?)
}

#[inline(always)]
pub(crate) fn recv(
    buffer: Buffer,
    count: Count,
    datatype: Type,
    source: Int,
    tag: Int,
    comm: Communicator,
    status: Statuses,
) -> Result {
    let comm = comm.lend()?;
    Incoming::new(buffer, count, datatype, source, tag, &comm)?.run(&comm, status)
}

#[inline(always)]
pub(crate) fn irecv(
    buffer: Buffer,
    count: Count,
    datatype: Type,
    source: Int,
    tag: Int,
    comm: Communicator,
    request: Out<MPI_Request>,
) -> Result {
    let comm = comm.glance()?;
    request.put(Incoming::new(buffer, count, datatype, source, tag, &comm)?.start(&comm)?)
}

fn exchange(comm: &Comm, outgoing: Outgoing, incoming: Incoming, status: Statuses) -> Result {
    let (Some(to), Some((source, tag))) = (outgoing.to, incoming.pattern) else {
        outgoing.run(comm, Mode::Standard)?;
        return incoming.run(comm, status);
    };
    let (sent, received) = (
        (to, outgoing.tag, outgoing.data),
        (source, tag, incoming.into),
    );
    // SAFETY: both buffers are valid until the call returns.
    request::report(
        unsafe { runtime()?.send_recv(comm, sent, received) },
        status,
        0,
    )
}

#[inline(always)]
pub(crate) fn sendrecv(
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
    status: Statuses,
) -> Result {
    let comm = comm.lend()?;
    let outgoing = Outgoing::new(sendbuf, sendcount, sendtype, dest, sendtag, &comm)?;
    let incoming = Incoming::new(recvbuf, recvcount, recvtype, source, recvtag, &comm)?;
    exchange(&comm, outgoing, incoming, status)
}

pub(crate) fn sendrecv_replace(
    buffer: Buffer,
    count: Count,
    datatype: Type,
    dest: Int,
    sendtag: Int,
    source: Int,
    recvtag: Int,
    comm: Communicator,
    status: Statuses,
) -> Result {
    let comm = comm.lend()?;
    let outgoing = Outgoing::new(buffer, count, datatype, dest, sendtag, &comm)?;
    let incoming = Incoming::new(buffer, count, datatype, source, recvtag, &comm)?;
    if outgoing.is_to_nobody() {
        return incoming.run(&comm, status);
    }
    let mut copy = Room::new(outgoing.data().len())?;
    // SAFETY: `copy` has the room, and outlives the exchange.
    let outgoing = unsafe { outgoing.staged(copy.bytes()) };
    exchange(&comm, outgoing, incoming, status)
}

/// Waits for a message unless there is a `flag` to say that there is none.
pub(crate) fn probe(
    source: Int,
    tag: Int,
    comm: Communicator,
    flag: Option<Out<c_int>>,
    status: Statuses,
) -> Result {
    let comm = comm.lend()?;
    let found = match pattern(&comm, source, tag)? {
        None => Some(probe_nobody()),
        Some((source, tag)) => runtime()?
            .probe(&comm, source, tag, flag.is_none())?
            .map(Into::into),
    };
    announce(found, flag, status)
}

/// As [`probe`], and sets the message aside.
pub(crate) fn mprobe(
    source: Int,
    tag: Int,
    comm: Communicator,
    flag: Option<Out<c_int>>,
    message: Out<MPI_Message>,
    status: Statuses,
) -> Result {
    let comm = comm.lend()?;
    let (handle, found) = match pattern(&comm, source, tag)? {
        None => (MPI_MESSAGE_NO_PROC, Some(probe_nobody())),
        Some((source, tag)) => match runtime()?.claim(&comm, source, tag, flag.is_none())? {
            None => (MPI_MESSAGE_NULL, None),
            Some(claimed) => {
                let found = claimed.status().into();
                (MESSAGES.insert((claimed, comm.clone()))?, Some(found))
            }
        },
    };
    message.put(handle)?;
    announce(found, flag, status)
}

fn probe_nobody() -> MPI_Status {
    serve_windows();
    MPI_Status::FROM_NOBODY
}

fn announce(found: Option<MPI_Status>, flag: Option<Out<c_int>>, status: Statuses) -> Result {
    found.inspect(|&found| status.set(0, found));
    flag.map_or(Ok(()), |flag| flag.put(found.is_some()))
}

pub(crate) fn imrecv(
    buffer: Buffer,
    count: Count,
    datatype: Type,
    message: Out<MPI_Message>,
    request: Out<MPI_Request>,
) -> Result {
    let into = datatype.region(buffer, count)?;
    request.put(match message.value.get() {
        MPI_MESSAGE_NO_PROC => FROM_NOBODY,
        _ => {
            let (claimed, comm) = MESSAGES.remove(message.get())?;
            let runtime = runtime()?;
            // SAFETY: the buffer is valid until the receive completes.
            let receive = unsafe { runtime.start_recv_claimed(claimed, into) };
            // A send of this rank's own takes one poll to hand over its data and another to deliver
            // it, and programs count on one test. A second poll there would slow every fruitless test.
            runtime.test(|now| now.is_complete(&receive).then_some(()));
            request::plain(receive, comm)?
        }
    })?;
    message.put(MPI_MESSAGE_NULL)
}

pub(crate) fn mrecv(
    buffer: Buffer,
    count: Count,
    datatype: Type,
    message: Out<MPI_Message>,
    status: Statuses,
) -> Result {
    let request = Cell::new(MPI_REQUEST_NULL);
    let request = message.with(&request);
    imrecv(buffer, count, datatype, message, request)?;
    request::finish(request, status, 0)
}
