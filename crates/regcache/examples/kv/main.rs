//! A key-value store whose values stay in ordinary `Vec`s, where a client reads them by RDMA.
//!
//! `cargo run -p regcache --features rdma-device --example kv` uses the simulated fabric, and
//! `cargo run -p regcache --features ibverbs --example kv verbs` the first usable device.

mod reader;

use std::collections::HashMap;

use rdma_device::{Device, MemoryRegion, RemoteAddr, sim};
use reader::{Reader, Result};
use regcache::{Access, Cache, Config, Lease};

struct Store<D: Device> {
    values: HashMap<&'static str, Vec<u8>>,
    cache: Cache<D>,
}

/// Lets a client read one value. It borrows the store, so the value cannot change meanwhile.
struct Grant<'store, D: Device> {
    at: RemoteAddr,
    len: usize,
    _lease: Lease<'store, D>,
}

impl<D: Device> Store<D> {
    fn grant(&self, key: &str, trusted: bool) -> Result<Grant<'_, D>> {
        let value = self.values.get(key).ok_or("no such key")?;
        let (addr, len) = (value.as_ptr(), value.len());
        // SAFETY: clients only read, and trusted ones only the value and while they have the grant.
        let lease = unsafe {
            if trusted {
                self.cache.lease(addr, len, Access::REMOTE_READ)
            } else {
                self.cache.lease_exact(addr, len, Access::REMOTE_READ)
            }
        }?;
        let at = RemoteAddr {
            addr: addr.addr() as u64,
            key: lease.remote_key(),
        };
        Ok(Grant {
            at,
            len,
            _lease: lease,
        })
    }
}

fn run<D: Device>(server: D, client: D) -> Result<()> {
    println!("serving on {}", server.name());
    let mut reader = Reader::connect(&client, &server)?;
    let mut store = Store {
        values: HashMap::new(),
        cache: Cache::new(server, Config::default())?,
    };

    for version in 1..=3 {
        // The allocator may unmap the old value and map the new one in its place. Nobody tells the
        // cache, and no read returns an old version.
        store.values.remove("model");
        store
            .values
            .insert("model", vec![version; usize::from(version) << 18]);
        for _ in 0..4 {
            let grant = store.grant("model", true)?;
            assert_eq!(reader.read(grant.at, grant.len)?, store.values["model"]);
        }
        let regcache::Counters {
            hits,
            misses,
            invalidations,
            ..
        } = store.cache.counters();
        println!("version {version}: {hits} hits, {misses} misses, {invalidations} invalidations");
    }

    store.values.insert("motd", b"hello, stranger".to_vec());
    let grant = store.grant("motd", false)?;
    let (at, len) = (grant.at, grant.len);
    println!(
        "a stranger reads: {}",
        String::from_utf8(reader.read(at, len)?)?
    );
    drop(grant);
    let refusal = reader
        .read(at, len)
        .expect_err("the key died with its lease");
    println!("and after the release: {refusal}");
    Ok(())
}

fn main() -> Result<()> {
    match std::env::args().nth(1).as_deref() {
        None => {
            let fabric = sim::Fabric::real_time(0);
            run(fabric.add_device(), fabric.add_device())
        }
        #[cfg(feature = "ibverbs")]
        Some("verbs") => {
            let device = rdma_device::verbs::VerbsDevice::open(&Default::default())?;
            run(device.clone(), device)
        }
        Some(_) => Err("the only argument is `verbs`, which needs `--features ibverbs`".into()),
    }
}
