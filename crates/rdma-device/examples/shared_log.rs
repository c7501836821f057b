//! Writers append to a log in a server's memory, without the server's CPU.
//!
//! A writer reserves room with a fetch-and-add on the log's length, then writes its record there
//! with the offset as immediate data. The server sleeps until a record has landed.
//!
//! ```text
//! cargo run --example shared_log                              # on the simulator
//! cargo run --example shared_log --features ibverbs -- verbs  # on a real device
//! ```

use std::error::Error;
use std::thread;

use rdma_device::sim::Fabric;
use rdma_device::{
    Access, Buffer, Completion, CompletionChannel, CompletionQueue, Device, Done, Endpoint, Notify,
    Op, Psn, QueuePair, RcConfig, RcQueuePair, ReceiveQueue, RecvRequest, RemoteAddr, Retries,
    SendFlags, SendRequest, Sge,
};
use rustix::event::{PollFd, PollFlags, poll};

type Result<T = ()> = std::result::Result<T, Box<dyn Error + Send + Sync>>;

const WRITERS: usize = 3;
const RECORDS_EACH: usize = 4;
/// The log's length is the word before its first record.
const FIRST_RECORD: usize = 8;

fn main() -> Result {
    match std::env::args().nth(1).as_deref() {
        None => {
            let fabric = Fabric::real_time(1);
            run(|| Ok(fabric.add_device()))?;
            assert_eq!(fabric.violations(), []);
            Ok(())
        }
        #[cfg(feature = "ibverbs")]
        Some("verbs") => run(|| Ok(rdma_device::verbs::VerbsDevice::open(&Default::default())?)),
        Some(_) => Err("give no argument, or `verbs` with `--features ibverbs`".into()),
    }
}

fn run<D: Device>(open: impl Fn() -> Result<D>) -> Result {
    let mut server = Node::new(open()?, 4096, Access::REMOTE_WRITE | Access::REMOTE_ATOMIC)?;
    println!(
        "serving on {} at {}",
        server.device.name(),
        server.device.address()
    );
    let mut notices = server
        .device
        .create_srq((WRITERS * RECORDS_EACH) as u32, 1)?;
    // SAFETY: a write's notice needs a receive but no buffer.
    unsafe { notices.post_recv(&[RecvRequest { id: 0, local: &[] }; WRITERS * RECORDS_EACH]) }?;

    thread::scope(|scope| {
        let (mut connections, mut writers) = (Vec::new(), Vec::new());
        for name in 0..WRITERS {
            let writer = Node::new(open()?, 8, Access::LOCAL_WRITE)?;
            let mut far = writer.device.create_rc(&RcConfig::new(&writer.cq))?;
            let config = RcConfig {
                srq: Some(&notices),
                ..RcConfig::new(&server.cq)
            };
            let mut near = server.device.create_rc(&config)?;
            // Separate processes would swap these over a socket, with `Endpoint::to_bytes`.
            let (here, there) = (server.endpoint(&near), writer.endpoint(&far));
            near.connect(here.psn, &there, &Retries::default())?;
            far.connect(there.psn, &here, &Retries::default())?;
            connections.push(near);
            let log = server.memory.remote(0);
            writers.push(scope.spawn(move || append_records(writer, far, log, name)));
        }
        for _ in 0..WRITERS * RECORDS_EACH {
            let Done::ReceivedWrite { len, imm: offset } = server.wait()? else {
                return Err("a writer sent something other than a record".into());
            };
            let mut record = vec![0; len as usize];
            server
                .memory
                .read(FIRST_RECORD + offset as usize, &mut record);
            println!("{offset:4}: {}", String::from_utf8(record)?);
        }
        writers
            .into_iter()
            .try_for_each(|writer| writer.join().expect("writers do not panic"))
    })
}

fn append_records<D: Device>(
    mut node: Node<D>,
    mut qp: D::Rc,
    log: RemoteAddr,
    name: usize,
) -> Result {
    for number in 0..RECORDS_EACH {
        let record = format!("record {number} of writer {name}");
        let op = Op::FetchAdd {
            at: log,
            add: record.len() as u64,
        };
        let local = &[node.memory.sge(0..8)];
        // SAFETY: the word is left alone until the completion.
        unsafe {
            qp.post_send(&[SendRequest {
                id: 0,
                op,
                local,
                flags: SendFlags::SIGNALED,
            }])
        }?;
        node.wait()?;
        let mut offset = [0; 8];
        node.memory.read(0, &mut offset);
        let offset = u64::from_ne_bytes(offset);

        let op = Op::Write {
            to: log.offset(FIRST_RECORD as u64 + offset),
            imm: Some(offset as u32),
        };
        let (local, flags) = (
            &[Sge::inline(record.as_bytes())],
            SendFlags::SIGNALED | SendFlags::INLINE,
        );
        // SAFETY: the bytes are inline, and the room for them is reserved.
        unsafe {
            qp.post_send(&[SendRequest {
                id: 0,
                op,
                local,
                flags,
            }])
        }?;
        node.wait()?;
    }
    Ok(())
}

struct Node<D: Device> {
    device: D,
    channel: D::Channel,
    cq: D::Cq,
    memory: Buffer<D>,
}

impl<D: Device> Node<D> {
    fn new(device: D, bytes: usize, access: Access) -> Result<Self> {
        let channel = device.create_channel()?;
        let cq = device.create_cq(64, Some(&channel))?;
        let memory = Buffer::new(&device, bytes, access)?;
        Ok(Self {
            device,
            channel,
            cq,
            memory,
        })
    }

    fn endpoint(&self, qp: &D::Rc) -> Endpoint {
        Endpoint {
            port: self.device.address(),
            qp: qp.number(),
            psn: Psn::new(fastrand::u32(..)),
        }
    }

    /// Sleeps until the next completion. Polling after arming is what keeps it from missing one.
    fn wait(&mut self) -> Result<Done> {
        let mut next = [Completion::EMPTY];
        loop {
            self.cq.arm(Notify::Any)?;
            if self.cq.poll(&mut next)? == 1 {
                return Ok(next[0].result?);
            }
            poll(&mut [PollFd::new(&self.channel, PollFlags::IN)], None)?;
            self.channel.drain()?;
        }
    }
}
