//! The blocks' counters, for `TENON_STATS=1`.

use super::{Core, network};

/// `name=value` for some fields of a struct of counters.
macro_rules! stats_line {
    ($prefix:literal, $counters:ident: $($field:ident),+) => {
        [$(format!("{}{}={}", $prefix, stringify!($field), $counters.$field)),+].join(" ")
    };
}

/// The lines to print, to be called once the transports are gone.
pub(crate) fn read(core: &Core) -> impl FnOnce() -> Vec<String> + use<> {
    let (engine, ids, executor) = (
        core.engine.counters(),
        core.ids.counters(),
        core.executor.counters(),
    );
    let transport = core.engine.transport();
    let shm = transport
        .shm()
        .map(|shm| shm.counters())
        .unwrap_or_default();
    let mut lines = vec![
        stats_line!("", engine: eager_sends, rendezvous_sends, starved_sends, unexpected, zero_copy_bytes),
        stats_line!("collectives_", executor: started, schedules_built),
        stats_line!("ctxid_", ids: created, freed, exchanges),
        stats_line!("shm_", shm: frames, bytes, streamed_bytes, sleeps),
    ];
    let network = transport.network().map(network::stats);
    move || {
        lines.extend(network.into_iter().flat_map(|stats| stats()));
        lines
    }
}
