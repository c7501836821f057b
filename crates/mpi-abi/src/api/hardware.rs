//! The parts of the host that this process is bound to.

use mpi_affinity::{Level, Topology};

use super::info;
use crate::abi::*;
use crate::arg::Out;
use crate::error::Result;

/// A kind of hardware, with its name and its name in hwloc.
pub(crate) struct Resource(pub(crate) &'static str, &'static str, Level);

/// The largest first.
pub(crate) const RESOURCES: [Resource; 5] = [
    Resource("linux://package", "Package", Level::Package),
    Resource("linux://node", "NUMANode", Level::Numa),
    Resource("linux://l3cache", "L3Cache", Level::L3),
    Resource("linux://core", "Core", Level::Core),
    Resource("linux://cpu", "PU", Level::Thread),
];

impl Resource {
    /// It may be named as Open MPI and MPICH name it too.
    pub(crate) fn named(name: &[u8]) -> Option<&'static Self> {
        let is_named = |Self(own, hwloc, _): &&Self| {
            let names = [
                own.to_string(),
                hwloc.to_string(),
                format!("hwloc://{hwloc}"),
            ];
            names
                .iter()
                .any(|known| known.as_bytes().eq_ignore_ascii_case(name))
        };
        RESOURCES.iter().find(is_named)
    }

    /// The one that the calling thread is bound to, if it is bound to one, and if the kernel says.
    pub(crate) fn binding(&self) -> Option<Option<u32>> {
        let mut all = Topology::current().ok()?.identify(self.2)?.0;
        Some(all.pop().filter(|_| all.is_empty()))
    }
}

/// Says of each kind of hardware whether the calling thread is bound to a single one of it.
pub(crate) fn get_resources(new: Out<MPI_Info>) -> Result {
    let known = |resource: &Resource| Some((resource.0, resource.binding()?.is_some().to_string()));
    info::publish(RESOURCES.iter().filter_map(known), new)
}
