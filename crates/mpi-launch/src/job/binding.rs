//! Where ranks may run.

use std::collections::HashMap;
use std::{fs, io};

use rustix::thread::{CpuSet, sched_getaffinity};

/// How ranks are tied to CPUs. They always stay inside the launcher's own affinity mask.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "cli", derive(clap::ValueEnum))]
#[cfg_attr(feature = "ssh", derive(serde::Serialize, serde::Deserialize))]
pub enum Binding {
    /// The kernel places ranks, so that jobs sharing a host do not pile onto the same cores.
    None,
    /// Each rank gets the next core, with its hardware threads, wrapping round.
    Core,
}

impl Binding {
    /// The CPU sets to deal out to the ranks.
    pub(super) fn places(self) -> io::Result<Vec<CpuSet>> {
        let mut cores = Vec::new();
        if self == Self::Core {
            let allowed = sched_getaffinity(None)?;
            let mut core_of_siblings = HashMap::new();
            for cpu in (0..CpuSet::MAX_CPU).filter(|&cpu| allowed.is_set(cpu)) {
                let path =
                    format!("/sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list");
                // Containers may hide the topology.
                let siblings = fs::read_to_string(path).unwrap_or_else(|_| cpu.to_string());
                let core = *core_of_siblings.entry(siblings).or_insert_with(|| {
                    cores.push(CpuSet::new());
                    cores.len() - 1
                });
                cores[core].set(cpu);
            }
        }
        Ok(cores)
    }
}
