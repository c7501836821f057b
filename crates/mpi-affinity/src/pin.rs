//! CPUs that a user names one by one.

use crate::topology::join;
use crate::{Error, Level, List, Topology};

/// Particular CPUs.
#[derive(Clone, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub enum Pin {
    /// By the kernel's numbers.
    Cpus(List),
    /// By logical numbers: of packages, or `None` for the whole host, and of the cores in each, or
    /// `None` for all.
    Cores(Vec<(Option<List>, Option<List>)>),
}

impl Pin {
    /// Reads the slots of a rank file: `2-3` are cores, `1:0,4` cores of package 1, and `1:*` all of
    /// them. Semicolons join several.
    pub fn slots(text: &str) -> Result<Self, Error> {
        let list = |text: &str| (text.trim() != "*").then(|| text.parse()).transpose();
        let slot = |text: &str| match text.split_once(':') {
            Some((packages, cores)) => Ok((Some(packages.parse()?), list(cores)?)),
            None => Ok((None, list(text)?)),
        };
        text.split(';')
            .map(slot)
            .collect::<Result<_, _>>()
            .map(Self::Cores)
    }

    /// Its CPUs on `host`, where a core is a part at the level `unit`.
    pub(crate) fn resolve(&self, host: &Topology, unit: Level) -> Result<List, Error> {
        let absent = |what, number| Error::Absent {
            what,
            number,
            allowed: host.cpus(),
        };
        let choose = |whole: &Topology, level, what, numbers: &Option<List>| {
            let Some(List(numbers)) = numbers else {
                return Ok(vec![whole.clone()]);
            };
            let parts = whole.parts(level);
            let part = |&n: &u32| {
                parts
                    .get(n as usize)
                    .cloned()
                    .ok_or_else(|| absent(what, n))
            };
            numbers.iter().map(part).collect::<Result<Vec<_>, _>>()
        };
        match self {
            Self::Cpus(List(cpus)) => {
                let List(allowed) = host.cpus();
                let check = |&cpu| {
                    allowed
                        .contains(&cpu)
                        .then_some(cpu)
                        .ok_or_else(|| absent("CPU", cpu))
                };
                cpus.iter().map(check).collect()
            }
            Self::Cores(slots) => {
                let mut chosen = Vec::new();
                for (packages, cores) in slots {
                    for package in choose(host, Level::Package, "package", packages)? {
                        chosen.extend(choose(&package, unit, "core", cores)?);
                    }
                }
                Ok(join(&chosen))
            }
        }
    }
}
