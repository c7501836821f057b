//! RDMA on libibverbs.

use eager_rndv::Peer;
use mpi_transports::rdma;
use rdma_device::Device;
use rdma_device::verbs::VerbsDevice;

use crate::settings::Settings;

pub(crate) type Rdma = rdma::Rdma<VerbsDevice>;

/// The transport and its address, or else what is wrong and how to fix it.
pub(super) fn open(me: Peer, settings: &Settings) -> Result<(Rdma, Vec<u8>), String> {
    let rdma = settings.open_rdma(me).map_err(|error| error.to_string())?;
    let address = rdma.address();
    Ok((rdma, address))
}

pub(super) fn add_peer(rdma: &mut Rdma, peer: Peer, address: &[u8]) -> Result<(), rdma::Error> {
    rdma.add_peer(peer, address)
}

/// The counters, to be called once the transport is dropped, so that they show what it left behind.
pub(super) fn stats(rdma: &Rdma) -> impl FnOnce() -> Vec<String> + use<> {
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
