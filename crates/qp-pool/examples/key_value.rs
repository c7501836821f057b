//! A key-value server with fewer queue pairs than clients. A put is a message; a get is an RDMA
//! read, which the server's software never sees.
//!
//! `cargo run --example key_value` uses the simulator, and
//! `cargo run --example key_value --features ibverbs -- verbs` a real device.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use qp_pool::{Address, Config, Event, Op, Peer, Pool, SendError};
use rdma_device::sim::Fabric;
use rdma_device::{Access, Buffer, Device, RemoteAddr};

const SERVER: Peer = Peer(0);
const CLIENTS: u8 = 6;
const KEYS_EACH: u8 = 8;
/// A key is one byte, and its value has this many.
const VALUE: usize = 32;

fn main() -> Result<()> {
    match std::env::args().nth(1).as_deref() {
        None => {
            let fabric = Fabric::real_time(0);
            run(|| Ok(fabric.add_device()))
        }
        #[cfg(feature = "ibverbs")]
        Some("verbs") => run(|| rdma_device::verbs::VerbsDevice::open(&Default::default())),
        Some(_) => bail!("usage: key_value [verbs], which needs `--features ibverbs`"),
    }
}

fn run<D: Device>(open: impl Fn() -> rdma_device::Result<D> + Sync) -> Result<()> {
    let device = open()?;
    let mut table = Buffer::new(&device, 256 * VALUE, Access::REMOTE_READ)?;
    let config = Config {
        max_qps: 2,
        ..Config::default()
    };
    let mut server = Pool::new(&device, SERVER, &config)?;
    let (address, table_addr) = (server.address(), table.remote(0));

    let stop = AtomicBool::new(false);
    thread::scope(|scope| {
        let serving = scope.spawn(|| serve(&mut server, &mut table, &stop));
        let open = &open;
        let clients: Vec<_> = (1..=CLIENTS)
            .map(|id| scope.spawn(move || Client::new(&open()?, id, address, table_addr)?.work(id)))
            .collect();
        let results: Vec<_> = clients.into_iter().map(|client| client.join()).collect();
        stop.store(true, Relaxed);
        (results.into_iter().chain([serving.join()]))
            .try_for_each(|result| result.expect("no panic"))
    })?;

    let counters = server.counters();
    println!(
        "{}: {CLIENTS} clients put and got {} values over {} connections, with 2 queue pairs",
        device.name(),
        counters.received,
        counters.connections,
    );
    Ok(())
}

/// Stores each put, and acknowledges it. The server learns its clients' addresses from them.
fn serve<D: Device>(pool: &mut Pool<D>, table: &mut Buffer<D>, stop: &AtomicBool) -> Result<()> {
    let mut owed = Vec::new();
    while !stop.load(Relaxed) {
        pool.poll(|event| match event {
            Event::Message {
                peer,
                bytes: [key, value @ ..],
            } if value.len() == VALUE => {
                table.write(usize::from(*key) * VALUE, value);
                owed.push(peer);
            }
            Event::Failed(error) => eprintln!("{error}"),
            _ => {}
        })?;
        owed.retain(|&client| pool.try_send(client, 0, |_| ()) == Err(SendError::Busy));
        pool.wait(Some(Duration::from_millis(20)))?;
    }
    Ok(())
}

struct Client<D: Device> {
    // Before `landing`, so that no read outlives it.
    pool: Pool<D>,
    landing: Buffer<D>,
    table: RemoteAddr,
}

impl<D: Device> Client<D> {
    fn new(device: &D, id: u8, server: Address, table: RemoteAddr) -> Result<Self> {
        let mut pool = Pool::new(device, Peer(id.into()), &Config::default())?;
        pool.add_peer(SERVER, server);
        let landing = Buffer::new(device, VALUE, Access::LOCAL_WRITE)?;
        Ok(Self {
            pool,
            landing,
            table,
        })
    }

    fn work(mut self, id: u8) -> Result<()> {
        for key in id * KEYS_EACH..(id + 1) * KEYS_EACH {
            self.put(key, [!key; VALUE])?;
            ensure!(
                self.get(key)? == [!key; VALUE],
                "key {key} has the wrong value"
            );
        }
        self.pool.shutdown();
        while !self.pool.is_shut_down() {
            self.pool.wait(None)?;
            self.pool.poll(|_| ())?;
        }
        Ok(())
    }

    fn put(&mut self, key: u8, value: [u8; VALUE]) -> Result<()> {
        self.call(|pool| {
            pool.try_send(SERVER, 1 + VALUE, |buffer| {
                buffer[0] = key;
                buffer[1..].copy_from_slice(&value);
            })
        })
    }

    fn get(&mut self, key: u8) -> Result<[u8; VALUE]> {
        let read = Op::Read {
            local: self.landing.sge(0..VALUE).into(),
            from: self.table.offset(u64::from(key) * VALUE as u64),
        };
        // SAFETY: `landing` is left alone until `call` has seen the completion.
        self.call(|pool| unsafe { pool.try_post(SERVER, read, 0) })?;
        let mut value = [0; VALUE];
        self.landing.read(0, &mut value);
        Ok(value)
    }

    /// Tries `start` until it is accepted, then sleeps until its answer or completion.
    fn call(&mut self, start: impl Fn(&mut Pool<D>) -> Result<(), SendError>) -> Result<()> {
        let (mut started, mut outcome) = (false, None);
        loop {
            started = started
                || match start(&mut self.pool) {
                    Err(SendError::Busy) => false,
                    result => result.map(|()| true)?,
                };
            self.pool.wait(None)?;
            self.pool.poll(|event| {
                outcome.get_or_insert(match event {
                    Event::Message { .. } => Ok(()),
                    Event::Completed { result, .. } => result.map(drop).map_err(Into::into),
                    Event::Failed(error) => Err(error.into()),
                });
            })?;
            if let Some(outcome) = outcome {
                return outcome;
            }
        }
    }
}
