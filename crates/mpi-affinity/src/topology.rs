//! Which CPUs share what.

use std::collections::HashMap;
use std::path::Path;
use std::{fs, io};

use rustix::thread::{CpuSet, sched_getaffinity};

use crate::List;

/// A kind of part of a host, from the smallest to the largest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub enum Level {
    /// A hardware thread, which the kernel calls a CPU.
    Thread,
    /// A core, with its first-level caches.
    Core,
    /// The cores of one second-level cache.
    L2,
    /// The cores of one third-level cache.
    L3,
    /// A NUMA node.
    Numa,
    /// A package, or socket.
    Package,
    /// The whole host.
    Host,
}

const LEVELS: [Level; 7] = {
    use Level::*;
    [Thread, Core, L2, L3, Numa, Package, Host]
};

impl Level {
    /// The CPUs that share one with `cpu`, if the kernel says.
    fn siblings(self, sysfs: &Path, cpu: u32) -> Option<List> {
        let directory = sysfs.join(format!("devices/system/cpu/cpu{cpu}"));
        let file = match self {
            Self::Thread => return Some(List(vec![cpu])),
            Self::Core => directory.join("topology/thread_siblings_list"),
            Self::L2 => directory.join("cache/index2/shared_cpu_list"),
            Self::L3 => directory.join("cache/index3/shared_cpu_list"),
            Self::Numa => (fs::read_dir(directory).ok()?.flatten())
                .find(|entry| entry.file_name().as_encoded_bytes().starts_with(b"node"))?
                .path()
                .join("cpulist"),
            Self::Package => directory.join("topology/core_siblings_list"),
            Self::Host => return None,
        };
        fs::read_to_string(file).ok()?.parse().ok()
    }
}

/// For each level, the first CPU of the part that this CPU is in, if the kernel says.
#[derive(Clone, Copy, Debug)]
struct Cpu([Option<u32>; LEVELS.len()]);

impl Cpu {
    fn number(self) -> u32 {
        self.0[Level::Thread as usize].expect("a CPU is its own thread")
    }

    /// A small part of which nothing is known is taken to be private, and a large one to be shared.
    fn part(self, level: Level) -> Option<u32> {
        self.0[level as usize].or_else(|| match level {
            Level::Core => self.part(Level::Thread),
            Level::L2 => self.part(Level::Core),
            Level::L3 | Level::Numa => self.part(Level::Package),
            _ => None,
        })
    }
}

/// Some of a host's CPUs, ordered so that those of each part come together.
#[derive(Clone, Debug)]
pub struct Topology(Vec<Cpu>);

impl Topology {
    /// The CPUs that the calling thread may run on.
    pub fn current() -> io::Result<Self> {
        let mask = sched_getaffinity(None)?;
        let allowed = (0..CpuSet::MAX_CPU).filter(|&cpu| mask.is_set(cpu));
        Ok(Self::read(
            "/sys".as_ref(),
            &allowed.map(|cpu| cpu as u32).collect(),
        ))
    }

    /// The `allowed` CPUs, of which there must be one, as the tree at `sysfs` describes them.
    pub fn read(sysfs: &Path, allowed: &List) -> Self {
        // One file tells of all the CPUs of a part.
        let mut firsts = LEVELS.map(|_| HashMap::new());
        let mut first = |cpu: u32, level: Level| {
            let known = &mut firsts[level as usize];
            if !known.contains_key(&cpu) {
                let List(siblings) = level.siblings(sysfs, cpu)?;
                known.extend(siblings.iter().map(|&sibling| (sibling, siblings[0])));
            }
            known.get(&cpu).copied()
        };
        let describe = |&cpu: &u32| Cpu(LEVELS.map(|level| first(cpu, level)));
        let mut cpus = Vec::from_iter(allowed.0.iter().map(describe));
        cpus.sort_by_cached_key(|cpu| Vec::from_iter(LEVELS.iter().rev().map(|&it| cpu.part(it))));
        Self(cpus)
    }

    /// The kernel's numbers of the CPUs.
    pub fn cpus(&self) -> List {
        self.0.iter().map(|cpu| cpu.number()).collect()
    }

    /// The parts at `level`, in order. A part's place in this list is its logical number.
    pub fn parts(&self, level: Level) -> Vec<Self> {
        let parts = self.0.chunk_by(|a, b| a.part(level) == b.part(level));
        parts.map(|cpus| Self(cpus.to_vec())).collect()
    }

    /// How many parts there are at `level`.
    pub fn count(&self, level: Level) -> usize {
        self.parts(level).len()
    }

    /// The lowest CPU, allowed or not, of each part at `level`. `None` if the kernel does not say.
    pub fn identify(&self, level: Level) -> Option<List> {
        self.0.iter().map(|cpu| cpu.0[level as usize]).collect()
    }

    /// The whole parts at `level` that hold any of `cpus`.
    pub(crate) fn around(&self, cpus: &List, level: Level) -> Self {
        let is_named = |cpu: &&Cpu| cpus.0.binary_search(&cpu.number()).is_ok();
        let parts = Vec::from_iter(self.0.iter().filter(is_named).map(|cpu| cpu.part(level)));
        let cpus = self.0.iter().filter(|cpu| parts.contains(&cpu.part(level)));
        Self(cpus.copied().collect())
    }
}

/// The CPUs of all the `parts`.
pub(crate) fn join<'a>(parts: impl IntoIterator<Item = &'a Topology>) -> List {
    parts.into_iter().flat_map(|part| part.cpus().0).collect()
}
