//! A client that reads a server's memory over one reliable connection.

use std::error::Error;

use rdma_device::{
    Access, Buffer, Completion, CompletionQueue, Device, Endpoint, Op, Psn, QueuePair, RcConfig,
    RcQueuePair, RemoteAddr, Retries, SendFlags, SendRequest,
};

pub(crate) type Result<T> = std::result::Result<T, Box<dyn Error>>;

pub(crate) struct Reader<D: Device> {
    qp: D::Rc,
    cq: D::Cq,
    device: D,
    /// The server's end, which answers reads with no help from its CPU.
    _served_by: D::Rc,
}

impl<D: Device> Reader<D> {
    pub(crate) fn connect(client: &D, server: &D) -> Result<Self> {
        let (cq, server_cq) = (client.create_cq(64, None)?, server.create_cq(64, None)?);
        let mut qp = client.create_rc(&RcConfig::new(&cq))?;
        let mut served_by = server.create_rc(&RcConfig::new(&server_cq))?;
        let (psn, retries) = (Psn::new(1), Retries::default());
        let end = |device: &D, qp: &D::Rc| Endpoint {
            port: device.address(),
            qp: qp.number(),
            psn,
        };
        qp.connect(psn, &end(server, &served_by), &retries)?;
        served_by.connect(psn, &end(client, &qp), &retries)?;
        Ok(Self {
            qp,
            cq,
            device: client.clone(),
            _served_by: served_by,
        })
    }

    pub(crate) fn read(&mut self, from: RemoteAddr, len: usize) -> Result<Vec<u8>> {
        let landing = Buffer::new(&self.device, len, Access::LOCAL_WRITE)?;
        let (op, local) = (Op::Read { from }, &[landing.sge(0..len)]);
        // SAFETY: `landing` is left alone until the read has completed.
        unsafe {
            self.qp.post_send(&[SendRequest {
                id: 0,
                op,
                local,
                flags: SendFlags::SIGNALED,
            }])
        }?;
        let mut done = [Completion::EMPTY];
        while self.cq.poll(&mut done)? == 0 {
            std::thread::yield_now();
        }
        done[0].result?;
        let mut bytes = vec![0; len];
        landing.read(0, &mut bytes);
        Ok(bytes)
    }
}
