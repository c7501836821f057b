//! Two pools as tasks of one tokio thread, on a verbs context and protection domain that the
//! program opened itself.
//!
//! `cargo run --example tokio_echo` uses the simulator, and
//! `cargo run --example tokio_echo --features ibverbs -- verbs` a real device.

use std::collections::VecDeque;
use std::os::fd::OwnedFd;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use qp_pool::{Config, Event, Peer, Pool, SendError};
use rdma_device::Device;
use rdma_device::sim::Fabric;
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

const SERVER: Peer = Peer(0);
const CLIENT: Peer = Peer(1);
const ROUNDS: u32 = 100;

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    match std::env::args().nth(1).as_deref() {
        None => run(&Fabric::real_time(0).add_device()).await,
        #[cfg(feature = "ibverbs")]
        Some("verbs") => run_on_own_context().await,
        Some(_) => bail!("usage: tokio_echo [verbs], which needs `--features ibverbs`"),
    }
}

#[cfg(feature = "ibverbs")]
async fn run_on_own_context() -> Result<()> {
    use rdma_device::verbs::{VerbsDevice, ffi};
    // SAFETY: each pointer is checked before it is used, and the context and domain are closed
    // only after the adopted device, and the pools on it, are dropped.
    unsafe {
        let list = ffi::ibv_get_device_list(std::ptr::null_mut());
        ensure!(
            !list.is_null() && !(*list).is_null(),
            "there is no RDMA device"
        );
        let context = ffi::ibv_open_device(*list);
        ffi::ibv_free_device_list(list);
        ensure!(!context.is_null(), "cannot open the device");
        let domain = ffi::ibv_alloc_pd(context);
        ensure!(!domain.is_null(), "cannot make a protection domain");
        run(&VerbsDevice::adopt(context, domain, &Default::default())?).await?;
        ensure!(
            ffi::ibv_dealloc_pd(domain) == 0,
            "an object outlived its pool"
        );
        ensure!(
            ffi::ibv_close_device(context) == 0,
            "cannot close the device"
        );
    }
    Ok(())
}

async fn run<D: Device>(device: &D) -> Result<()> {
    let mut server = AsyncPool::new(device, SERVER)?;
    let mut client = AsyncPool::new(device, CLIENT)?;
    client.pool.add_peer(SERVER, server.pool.address());

    let serving = async {
        for _ in 0..ROUNDS {
            let (peer, bytes) = server.receive().await?;
            server.send(peer, &bytes.to_ascii_uppercase()).await?;
        }
        server.close().await
    };
    let asking = async {
        for round in 0..ROUNDS {
            client
                .send(SERVER, format!("round {round}").as_bytes())
                .await?;
            let (_, answer) = client.receive().await?;
            ensure!(
                answer == format!("ROUND {round}").as_bytes(),
                "a wrong answer"
            );
        }
        client.close().await
    };
    tokio::try_join!(serving, asking)?;
    println!(
        "{}: {ROUNDS} round trips on one tokio thread",
        device.name()
    );
    Ok(())
}

struct AsyncPool<D: Device> {
    pool: Pool<D>,
    readiness: AsyncFd<OwnedFd>,
    inbox: VecDeque<(Peer, Vec<u8>)>,
}

impl<D: Device> AsyncPool<D> {
    fn new(device: &D, me: Peer) -> Result<Self> {
        // The context's asynchronous events stay with the program that owns it.
        let config = Config {
            read_device_events: false,
            ..Config::default()
        };
        let pool = Pool::new(device, me, &config)?;
        let descriptor = pool.descriptor()?.try_clone_to_owned()?;
        // SAFETY: an `OwnedFd` stays open, and the same, until it is dropped.
        let readiness = unsafe { AsyncFd::register_with_interest(descriptor, Interest::READABLE) }?;
        Ok(Self {
            pool,
            readiness,
            inbox: VecDeque::new(),
        })
    }

    /// Sleeps until the pool has something to do, and does it.
    async fn turn(&mut self) -> Result<()> {
        if self.pool.arm()? {
            let limit = self.pool.timeout().unwrap_or(Duration::MAX);
            if let Ok(ready) = tokio::time::timeout(limit, self.readiness.readable()).await {
                ready?.clear_ready();
            }
        }
        let mut failure = None;
        self.pool.poll(|event| match event {
            Event::Message { peer, bytes } => self.inbox.push_back((peer, bytes.into())),
            Event::Failed(error) => failure = Some(error),
            Event::Completed { .. } => {}
        })?;
        failure.map_or(Ok(()), |error| Err(error.into()))
    }

    async fn send(&mut self, to: Peer, bytes: &[u8]) -> Result<()> {
        loop {
            match (self.pool).try_send(to, bytes.len(), |buffer| buffer.copy_from_slice(bytes)) {
                Err(SendError::Busy) => self.turn().await?,
                result => return Ok(result?),
            }
        }
    }

    async fn receive(&mut self) -> Result<(Peer, Vec<u8>)> {
        loop {
            match self.inbox.pop_front() {
                Some(message) => return Ok(message),
                None => self.turn().await?,
            }
        }
    }

    async fn close(&mut self) -> Result<()> {
        self.pool.shutdown();
        while !self.pool.is_shut_down() {
            self.turn().await?;
        }
        Ok(())
    }
}
