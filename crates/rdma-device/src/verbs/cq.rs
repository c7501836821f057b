//! The real completion channel and completion queue.

use std::ffi::c_int;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd};
use std::ptr;
use std::sync::{Arc, Mutex, PoisonError};

use ibverbs_sys::ibv_wc_opcode::*;
use ibverbs_sys::{ibv_comp_channel, ibv_cq, ibv_wc};
use rustix::io::Errno;

use super::VerbsDevice;
use super::object::{Object, check, fetched, operation, set_nonblocking};
use crate::counters::Count;
use crate::{
    Completion, CompletionChannel, CompletionQueue, Device, Done, Error, Failure, Notify, QpNum,
    Result, Status, rules,
};

/// How many completions are asked of the driver at once.
const BATCH: usize = 32;

/// A real completion channel.
#[derive(Debug)]
pub struct VerbsChannel(Arc<Channel>);

#[derive(Debug)]
struct Channel {
    object: Object<ibv_comp_channel>,
    device: VerbsDevice,
}

impl VerbsChannel {
    pub(super) fn new(device: &VerbsDevice) -> Result<Self> {
        let library = device.library();
        // SAFETY: the context is open, and the channel keeps it so.
        let object = unobtrusive::open(|| unsafe {
            let channel = (library.ibv_create_comp_channel)(device.raw_context());
            device.own(
                Count::Channels,
                "create a completion channel",
                channel,
                library.ibv_destroy_comp_channel,
            )
        })?;
        let channel = Self(Arc::new(Channel {
            object,
            device: device.clone(),
        }));
        set_nonblocking(channel.as_fd())?;
        Ok(channel)
    }
}

impl AsFd for VerbsChannel {
    fn as_fd(&self) -> BorrowedFd<'_> {
        // SAFETY: the descriptor is open as long as the channel.
        unsafe { BorrowedFd::borrow_raw((*self.0.object.as_ptr()).fd) }
    }
}

impl CompletionChannel for VerbsChannel {
    fn drain(&self) -> Result<usize> {
        let library = self.0.device.library();
        let (mut cq, mut unused, mut count) = (ptr::null_mut(), ptr::null_mut(), 0);
        loop {
            // SAFETY: all three pointers are valid.
            let status =
                unsafe { (library.ibv_get_cq_event)(self.0.object.as_ptr(), &mut cq, &mut unused) };
            if !fetched("read a completion channel", status)? {
                return Ok(count);
            }
            // SAFETY: destroying the queue waits for this acknowledgement.
            unsafe { (library.ibv_ack_cq_events)(cq, 1) };
            count += 1;
        }
    }
}

/// A real completion queue.
#[derive(Debug)]
pub struct VerbsCq {
    pub(super) queue: Arc<Cq>,
    poll: unsafe extern "C" fn(*mut ibv_cq, c_int, *mut ibv_wc) -> c_int,
    /// A completion does not say which kind of QP it is from. Polling has `&mut`, so takes no lock.
    datagram_qps: Mutex<Vec<QpNum>>,
}

#[derive(Debug)]
pub(super) struct Cq {
    pub(super) object: Object<ibv_cq>,
    channel: Option<Arc<Channel>>,
    pub(super) device: VerbsDevice,
}

impl VerbsCq {
    pub(super) fn new(
        device: &VerbsDevice,
        capacity: u32,
        channel: Option<&VerbsChannel>,
    ) -> Result<Self> {
        rules::cq(device.limits(), capacity)?;
        let channel = channel.map(|channel| Arc::clone(&channel.0));
        channel
            .as_ref()
            .map_or(Ok(()), |channel| device.owns(&channel.device))?;
        let raw_channel = channel
            .as_ref()
            .map_or(ptr::null_mut(), |channel| channel.object.as_ptr());
        let (library, poll) = (device.library(), operation(device.ops().poll_cq)?);
        // SAFETY: the context and channel are valid, and the queue keeps them so.
        let object = unsafe {
            let cq = (library.ibv_create_cq)(
                device.raw_context(),
                capacity as c_int,
                ptr::null_mut(),
                raw_channel,
                0,
            );
            device.own(
                Count::Cqs,
                "create a completion queue",
                cq,
                library.ibv_destroy_cq,
            )?
        };
        let queue = Arc::new(Cq {
            object,
            channel,
            device: device.clone(),
        });
        Ok(Self {
            queue,
            poll,
            datagram_qps: Mutex::default(),
        })
    }

    /// Notes the kind of a new QP whose receives complete here. Numbers are reused.
    pub(super) fn attach(&self, qp: QpNum, is_datagram: bool) {
        let mut datagram_qps = self
            .datagram_qps
            .lock()
            .unwrap_or_else(PoisonError::into_inner);
        datagram_qps.retain(|&other| other != qp);
        datagram_qps.extend(is_datagram.then_some(qp));
    }
}

impl CompletionQueue for VerbsCq {
    fn capacity(&self) -> u32 {
        // SAFETY: the queue is alive.
        unsafe { (*self.queue.object.as_ptr()).cqe as u32 }
    }

    #[inline]
    fn poll(&mut self, out: &mut [Completion]) -> Result<usize> {
        let datagram_qps = self
            .datagram_qps
            .get_mut()
            .unwrap_or_else(PoisonError::into_inner);
        let mut raw = [MaybeUninit::<ibv_wc>::uninit(); BATCH];
        let mut total = 0;
        for out in out.chunks_mut(BATCH) {
            let cq = self.queue.object.as_ptr();
            // SAFETY: the queue is alive, and `raw` has room for `out.len()` entries.
            let count = unsafe { (self.poll)(cq, out.len() as c_int, raw.as_mut_ptr().cast()) };
            let count = match usize::try_from(count) {
                Ok(count) => count,
                // What was polled must not be lost; the next call meets the error again.
                Err(_) if total > 0 => 0,
                Err(_) => return Err(Error::os("poll a completion queue", Errno::IO)),
            };
            for (out, raw) in out.iter_mut().zip(&raw[..count]) {
                // SAFETY: the driver wrote `count` entries, and `translate` reads only the fields
                // that verbs defines for each.
                *out = translate(unsafe { raw.assume_init_ref() }, datagram_qps);
            }
            total += count;
            if count < out.len() {
                break;
            }
        }
        Ok(total)
    }

    fn arm(&mut self, when: Notify) -> Result<()> {
        rules::require(self.queue.channel.is_some(), rules::NO_CHANNEL)?;
        let notify = operation(self.queue.device.ops().req_notify_cq)?;
        // SAFETY: the queue is alive.
        let status = unsafe {
            notify(
                self.queue.object.as_ptr(),
                (when == Notify::Solicited).into(),
            )
        };
        check("arm a completion queue", status)
    }
}

#[inline]
fn translate(raw: &ibv_wc, datagram_qps: &[QpNum]) -> Completion {
    let qp = QpNum(raw.qp_num);
    let failure = |(status, vendor)| Failure {
        status: Status::from_code(status),
        vendor,
    };
    let result = raw
        .error()
        .map_or(Ok(()), |error| Err(failure(error)))
        .map(|()| match raw.opcode() {
            IBV_WC_RECV if datagram_qps.contains(&qp) => Done::ReceivedDatagram {
                len: raw.len() as u32,
                from: QpNum(raw.src_qp),
            },
            IBV_WC_RECV => Done::Received {
                len: raw.len() as u32,
                imm: raw.imm_data().map(u32::from_be),
            },
            IBV_WC_RECV_RDMA_WITH_IMM => Done::ReceivedWrite {
                len: raw.len() as u32,
                imm: u32::from_be(raw.imm_data),
            },
            IBV_WC_RDMA_WRITE => Done::Written,
            IBV_WC_RDMA_READ => Done::Read,
            IBV_WC_FETCH_ADD | IBV_WC_COMP_SWAP => Done::Atomic,
            // Nothing else can be posted through this crate.
            _ => Done::Sent,
        });
    Completion {
        id: raw.wr_id(),
        qp,
        result,
    }
}
