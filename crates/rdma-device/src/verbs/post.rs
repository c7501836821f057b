//! Turning lists of requests into the linked lists that drivers take.

use std::ffi::c_int;
use std::{fmt, ptr};

use ibverbs_sys::ibv_wr_opcode::*;
use ibverbs_sys::{ibv_recv_wr, ibv_send_wr, ibv_sge};
use rustix::io::Errno;

use super::object::check;
use crate::counters::Count;
use crate::{
    Counters, Error, Op, PostError, RecvRequest, RemoteAddr, Result, SendRequest, Sge, rules,
};

const _: () =
    assert!(size_of::<Sge>() == size_of::<ibv_sge>() && align_of::<Sge>() == align_of::<ibv_sge>());

pub(super) trait Linked {
    fn link(&mut self, next: *mut Self);
}

impl Linked for ibv_send_wr {
    fn link(&mut self, next: *mut Self) {
        self.next = next;
    }
}

impl Linked for ibv_recv_wr {
    fn link(&mut self, next: *mut Self) {
        self.next = next;
    }
}

/// A driver's function that posts a list of `W` to a `Q`, and points to the first that it refused.
type Post<Q, W> = unsafe extern "C" fn(*mut Q, *mut W, *mut *mut W) -> c_int;

/// Posts to one queue. It keeps its list's memory, so that posting does not allocate.
pub(super) struct Poster<Q, W> {
    post: Post<Q, W>,
    list: Vec<W>,
}

// SAFETY: the pointers in the list are followed only during the call that wrote them.
unsafe impl<Q, W> Send for Poster<Q, W> {}
// SAFETY: a shared reference gives no access to the pointers inside.
unsafe impl<Q, W> Sync for Poster<Q, W> {}

impl<Q, W> fmt::Debug for Poster<Q, W> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Poster").finish_non_exhaustive()
    }
}

impl<Q, W: Linked> Poster<Q, W> {
    pub(super) fn new(post: Post<Q, W>) -> Self {
        Self {
            post,
            list: Vec::new(),
        }
    }

    /// Posts the requests before the first that `convert` or the driver refuses.
    ///
    /// # Safety
    ///
    /// `queue` must be alive, and what `convert` makes must be sound to post to it.
    #[inline]
    pub(super) unsafe fn post<T>(
        &mut self,
        queue: *mut Q,
        requests: &[T],
        convert: impl Fn(&T) -> Result<W>,
    ) -> Result<(), PostError> {
        self.list.clear();
        let converted = requests
            .iter()
            .try_for_each(|request| convert(request).map(|raw| self.list.push(raw)));
        let (first, count) = (self.list.as_mut_ptr(), self.list.len());
        if count > 0 {
            for index in 1..count {
                // SAFETY: both are elements of the list.
                unsafe { (*first.add(index - 1)).link(first.add(index)) };
            }
            let mut refused = ptr::null_mut();
            // SAFETY: the caller keeps the queue and the buffers alive, and the list ends in null.
            let status = unsafe { (self.post)(queue, first, &mut refused) };
            check("post a request", status).map_err(|cause| PostError {
                // A driver that queued them all and then failed to ring names none.
                posted: (0..count)
                    .find(|&index| first.wrapping_add(index) == refused)
                    .unwrap_or(count),
                cause: if status.abs() == Errno::NOMEM.raw_os_error() {
                    Error::QueueFull
                } else {
                    cause
                },
            })?;
        }
        converted.map_err(|cause| PostError {
            posted: count,
            cause,
        })
    }
}

impl<Q> Poster<Q, ibv_recv_wr> {
    /// # Safety
    ///
    /// `queue` must be alive, and each buffer must be left to the device until it completes.
    #[inline]
    pub(super) unsafe fn post_receives(
        &mut self,
        queue: *mut Q,
        requests: &[RecvRequest<'_>],
        max_sge: u32,
        counters: &Counters,
    ) -> Result<(), PostError> {
        let convert = |&RecvRequest { id, local }: &RecvRequest<'_>| {
            rules::pieces(local, max_sge)?;
            Ok(ibv_recv_wr {
                wr_id: id,
                next: ptr::null_mut(),
                sg_list: pieces(local),
                num_sge: local.len() as c_int,
            })
        };
        // SAFETY: the caller keeps the queue alive, and leaves the buffers to the device.
        let outcome = unsafe { self.post(queue, requests, convert) };
        counters.add(Count::Receives, rules::posted(&outcome, requests.len()));
        outcome
    }
}

/// Drivers only read the list, whatever its type says.
#[inline]
fn pieces(local: &[Sge]) -> *mut ibv_sge {
    local.as_ptr().cast_mut().cast()
}

#[inline]
pub(super) fn work_request(request: &SendRequest<'_>) -> ibv_send_wr {
    let mut raw = ibv_send_wr {
        wr_id: request.id,
        sg_list: pieces(request.local),
        num_sge: request.local.len() as c_int,
        send_flags: request.flags.bits(),
        ..Default::default()
    };
    if let Op::Write { to: at, .. } | Op::Read { from: at } = request.op {
        (raw.wr.rdma.remote_addr, raw.wr.rdma.rkey) = (at.addr, at.key.0);
    }
    let mut atomic = |at: RemoteAddr, compare_add, swap| {
        (raw.wr.atomic.remote_addr, raw.wr.atomic.rkey) = (at.addr, at.key.0);
        (raw.wr.atomic.compare_add, raw.wr.atomic.swap) = (compare_add, swap);
    };
    match request.op {
        Op::FetchAdd { at, add } => atomic(at, add, 0),
        Op::CompareSwap { at, expected, new } => atomic(at, expected, new),
        Op::Send { imm: Some(imm) } | Op::Write { imm: Some(imm), .. } => {
            raw.__bindgen_anon_1.imm_data = imm.to_be();
        }
        _ => {}
    }
    raw.opcode = match request.op {
        Op::Send { imm: None } => IBV_WR_SEND,
        Op::Send { imm: Some(_) } => IBV_WR_SEND_WITH_IMM,
        Op::Write { imm: None, .. } => IBV_WR_RDMA_WRITE,
        Op::Write { imm: Some(_), .. } => IBV_WR_RDMA_WRITE_WITH_IMM,
        Op::Read { .. } => IBV_WR_RDMA_READ,
        Op::FetchAdd { .. } => IBV_WR_ATOMIC_FETCH_AND_ADD,
        Op::CompareSwap { .. } => IBV_WR_ATOMIC_CMP_AND_SWP,
    };
    raw
}
