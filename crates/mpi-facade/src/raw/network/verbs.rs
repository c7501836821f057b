//! RDMA on libibverbs, and its settings.

use std::num::{NonZeroU8, NonZeroU32, ParseIntError};

use eager_rndv::{Peer, Rendezvous};
use mpi_transports::rdma::{Config, Rdma};
use rdma_device::Device;
use rdma_device::verbs::{Selection, VerbsDevice};

use crate::raw::Launcher;
use crate::settings::{one_of, read};
use crate::{Error, Result};

pub(crate) type Network = Rdma<VerbsDevice>;

/// `name` or `name:port`.
fn parse_device(text: &str) -> Result<(String, Option<NonZeroU8>), ParseIntError> {
    Ok(match text.split_once(':') {
        Some((name, port)) => (name.into(), Some(port.parse()?)),
        None => (text.into(), None),
    })
}

/// Opens a device and swaps addresses with every rank. Connections come later, on demand.
pub(crate) fn open(launcher: &mut Launcher) -> Result<Network> {
    let (device, port) = read("TENON_RDMA_DEVICE", parse_device)?.unzip();
    let selection = Selection {
        device,
        port: port.flatten().map(NonZeroU8::get),
        gid_index: read("TENON_RDMA_GID_INDEX", str::parse)?,
        ..Selection::default()
    };
    let mut config = Config::default();
    if let Some(cap) = read("TENON_RDMA_MAX_QPS", str::parse::<NonZeroU32>)? {
        config.pool.max_qps = cap.get();
    }
    let ways = [
        ("read", Rendezvous::Read),
        ("write", Rendezvous::Write),
        ("copy", Rendezvous::Copy),
    ];
    if let Some(way) = read("TENON_RDMA_RENDEZVOUS", one_of(&ways))? {
        config.tuning.rendezvous = way;
    }

    let me = Peer(launcher.rank());
    let device = VerbsDevice::open(&selection).map_err(Error::startup("open an RDMA device"))?;
    let mut rdma = Rdma::open(device, me, &config).map_err(Error::startup("set up RDMA"))?;
    let addresses = launcher.exchange("tenon-rdma", &rdma.address())?;
    for (peer, address) in (0..)
        .map(Peer)
        .zip(addresses)
        .filter(|&(peer, _)| peer != me)
    {
        rdma.add_peer(peer, &address)
            .map_err(Error::startup("set up RDMA"))?;
    }
    Ok(rdma)
}

/// The counters, to be called once the transport is dropped, so that they show what it left behind.
pub(crate) fn stats(rdma: &Network) -> impl FnOnce() -> Vec<String> + use<> {
    let (counters, device) = (rdma.counters(), rdma.device().counters().clone());
    move || {
        let (pool, cache, device) = (counters.pool, counters.cache, device.read());
        vec![
            stats_line!("rdma_", counters: frames_sent, bytes_sent, bytes_read, bytes_written, refusals),
            stats_line!("regcache_", cache: hits, misses, uncached, invalidations, evictions),
            stats_line!("pool_", pool: connections, qps_created, evictions, breaks, flushed),
            stats_line!("verbs_", device: work_requests, doorbells, signaled, registrations),
            format!("verbs_objects_left={}", device.live.total()),
        ]
    }
}
