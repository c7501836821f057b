//! The real shared receive queue.

use std::sync::Arc;

use ibverbs_sys::{IBV_SRQ_LIMIT, ibv_recv_wr, ibv_srq, ibv_srq_attr, ibv_srq_init_attr};

use super::VerbsDevice;
use super::object::{Object, check, operation};
use super::post::Poster;
use crate::counters::Count;
use crate::{Device, PostError, ReceiveQueue, RecvRequest, Result, SharedReceiveQueue, rules};

/// A real shared receive queue.
#[derive(Debug)]
pub struct VerbsSrq {
    pub(super) queue: Arc<Srq>,
    poster: Poster<ibv_srq, ibv_recv_wr>,
    granted: ibv_srq_attr,
}

#[derive(Debug)]
pub(super) struct Srq {
    pub(super) object: Object<ibv_srq>,
    pub(super) device: VerbsDevice,
}

impl VerbsSrq {
    pub(super) fn new(device: &VerbsDevice, depth: u32, max_sge: u32) -> Result<Self> {
        rules::srq(device.limits(), depth, max_sge)?;
        let (library, post) = (device.library(), operation(device.ops().post_srq_recv)?);
        let attr = ibv_srq_attr {
            max_wr: depth,
            max_sge,
            srq_limit: 0,
        };
        let mut init = ibv_srq_init_attr {
            attr,
            ..Default::default()
        };
        // SAFETY: both pointers are valid, and the queue keeps the domain alive.
        let object = unsafe {
            let srq = (library.ibv_create_srq)(device.raw_pd(), &mut init);
            device.own(
                Count::Srqs,
                "create a shared receive queue",
                srq,
                library.ibv_destroy_srq,
            )?
        };
        let queue = Arc::new(Srq {
            object,
            device: device.clone(),
        });
        Ok(Self {
            queue,
            poster: Poster::new(post),
            granted: init.attr,
        })
    }
}

impl ReceiveQueue for VerbsSrq {
    #[inline]
    unsafe fn post_recv(&mut self, requests: &[RecvRequest<'_>]) -> Result<(), PostError> {
        let Srq { object, device } = &*self.queue;
        // SAFETY: the queue is alive, and the caller leaves the buffers to the device.
        unsafe {
            self.poster.post_receives(
                object.as_ptr(),
                requests,
                self.granted.max_sge,
                device.counters(),
            )
        }
    }
}

impl SharedReceiveQueue for VerbsSrq {
    fn depth(&self) -> u32 {
        self.granted.max_wr
    }

    fn arm_limit(&mut self, limit: u32) -> Result<()> {
        rules::srq_limit(limit, self.depth())?;
        let Srq { object, device } = &*self.queue;
        let mut attr = ibv_srq_attr {
            srq_limit: limit,
            ..self.granted
        };
        // SAFETY: both pointers are valid.
        let status = unsafe {
            (device.library().ibv_modify_srq)(object.as_ptr(), &mut attr, IBV_SRQ_LIMIT as i32)
        };
        check("arm a shared receive queue", status)
    }
}
