//! The values of `-map-by`, `-rank-by` and `-bind-to`, as Open MPI and Hydra write them.

use std::num::NonZeroU32;
use std::path::PathBuf;

use mpi_affinity::List;
use mpi_launch::{Level, Pin, Placement};

use crate::options::JobOptions;
use crate::{Result, refuse};

/// Which host each rank goes to, and where on it.
#[derive(Default)]
pub(crate) struct Policy {
    pub(crate) placement: Placement,
    /// So many ranks for each such part of a host, in place of its slots.
    pub(crate) ranks_per: Option<(NonZeroU32, Level)>,
    /// Whether the hosts take a rank each in turn, in place of filling their slots.
    pub(crate) by_host: bool,
    /// Whether the ranks are then numbered anew: with consecutive ones on different hosts, or on the same.
    pub(crate) numbers_across: Option<bool>,
    /// Whether each entry of the hosts takes one rank, whatever its slots.
    pub(crate) is_sequential: bool,
    pub(crate) avoids_this_host: bool,
    pub(crate) forbids_oversubscription: bool,
    /// A rank file, or the host file of a sequential mapping.
    pub(crate) file: Option<PathBuf>,
}

/// Hydra can place a rank beside a device. Here a rank chooses the port that is beside it.
const DEVICES: [&str; 10] = [
    "gpu", "pci", "ib", "en", "eth", "hfi", "hsn", "mlx", "dist", "device",
];

impl Policy {
    /// Adds to `ignored` the values that only tune.
    pub(crate) fn of(options: &JobOptions, ignored: &mut Vec<String>) -> Result<Self> {
        let mut this = Self {
            ranks_per: options.ppn.map(|ranks| (ranks, Level::Host)),
            file: options.rankfile.clone(),
            ..Self::default()
        };
        type Apply = fn(&mut Policy, &str) -> Option<()>;
        let flags: [(&str, &[String], Apply, &str); 4] = [
            (
                "cpu-set",
                options.cpu_set.as_slice(),
                Self::confine,
                "a list such as 0-3,8",
            ),
            (
                "map-by",
                &options.map_by,
                Self::map_by,
                "slot, node, seq, a PART or ppr:N:PART, and then modifiers such as :pe=N",
            ),
            (
                "rank-by",
                options.rank_by.as_slice(),
                Self::rank_by,
                "slot, fill, node, span or a PART",
            ),
            (
                "bind-to",
                &options.bind_to,
                Self::bind_to,
                "none, a PART, PART:N, or CPUs as in user:0+1,2+3",
            ),
        ];
        for (flag, values, apply, expected) in flags {
            for value in values {
                let word = value
                    .split(|c: char| !c.is_ascii_alphabetic())
                    .next()
                    .unwrap_or_default();
                if DEVICES.contains(&word) {
                    ignored.push(format!("-{flag} {value}"));
                } else if apply(&mut this, value).is_none() {
                    let parts = "A PART is hwthread, core, l2cache, l3cache, numa or package";
                    return Err(refuse(format!(
                        "invalid value '{value}' for '-{flag}': expected {expected}. {parts}"
                    )));
                }
            }
        }
        Ok(this)
    }

    fn confine(&mut self, cores: &str) -> Option<()> {
        self.placement.within = Some(Pin::slots(cores).ok()?);
        Some(())
    }

    fn map_by(&mut self, value: &str) -> Option<()> {
        // Commas may part the modifiers too, but not those whose values have commas.
        let has_list = |word: &str| {
            ["pe-list=", "file="]
                .iter()
                .any(|key| word.to_ascii_lowercase().starts_with(key))
        };
        let mut words = value
            .split(':')
            .flat_map(|word| word.splitn(if has_list(word) { 1 } else { usize::MAX }, ','));
        while let Some(word) = words.next() {
            let (key, value) = word.split_once('=').unwrap_or((word, ""));
            let (key, placement) = (key.to_ascii_lowercase(), &mut self.placement);
            match &*key {
                "span" => {
                    (self.by_host, self.numbers_across) = (
                        true,
                        self.numbers_across.or((!self.by_host).then_some(false)),
                    )
                }
                "" | "slot" | "rankfile" | "inherit" | "noinherit" | "corecpus" => {}
                "node" => self.by_host = true,
                "seq" => self.is_sequential = true,
                "file" => self.file = Some(value.into()),
                "nolocal" => self.avoids_this_host = true,
                "oversubscribe" => self.forbids_oversubscription = false,
                "nooversubscribe" => self.forbids_oversubscription = true,
                "hwtcpus" => placement.counts_threads = true,
                "pe" => placement.width = Some(value.parse().ok()?),
                "pe-list" => {
                    (placement.within, placement.bind_to) =
                        (Some(Pin::slots(value).ok()?), Some(Level::Host))
                }
                "ordered" => placement.bind_to = Some(Level::Core),
                "ppr" => {
                    let (ranks, part) = (words.next()?.parse().ok()?, level(words.next()?)?);
                    self.ranks_per = Some((ranks, part));
                    if part != Level::Host {
                        (placement.map_by, placement.per_part) = (Some(part), Some(ranks));
                    }
                }
                // Hydra's count of parts for each rank.
                _ if let Ok(width) = key.parse() => placement.width = Some(width),
                _ => placement.map_by = Some(level(&key)?),
            }
        }
        Some(())
    }

    fn rank_by(&mut self, value: &str) -> Option<()> {
        (self.numbers_across, self.placement.cyclic) =
            match &*value.split(':').next()?.to_ascii_lowercase() {
                "node" => (Some(true), false),
                "slot" | "fill" => (Some(false), false),
                "span" => (self.numbers_across, true),
                part => (Some(false), level(part)? > Level::Core),
            };
        Some(())
    }

    fn bind_to(&mut self, value: &str) -> Option<()> {
        let (placement, value) = (&mut self.placement, value.to_ascii_lowercase());
        let (what, rest) = value.split_once(':').unwrap_or((&value, ""));
        let pin = |cpus: &str| Some(Pin::Cpus(cpus.replace('+', ",").parse().ok()?));
        placement.pins = match what {
            "user" => rest.split(',').map(pin).collect::<Option<_>>()?,
            "list" => Vec::from_iter(
                rest.parse::<List>()
                    .ok()?
                    .0
                    .into_iter()
                    .map(|cpu| Pin::Cpus(List(vec![cpu]))),
            ),
            _ => Vec::new(),
        };
        placement.bind_to = match what {
            "user" | "list" => return Some(()),
            "" => placement.bind_to,
            "none" => Some(Level::Host),
            "rr" => Some(Level::Thread),
            "cpu-list" | "slot" => Some(Level::Core),
            part => Some(level(part)?),
        };
        for modifier in rest.split([':', ',']) {
            match modifier {
                "" | "overload-allowed" | "no-overload" | "if-supported" | "ordered" => {}
                width => placement.width = Some(width.parse().ok()?),
            }
        }
        Some(())
    }
}

fn level(name: &str) -> Option<Level> {
    Some(match &*name.to_ascii_lowercase() {
        "hwthread" | "hwt" | "thread" => Level::Thread,
        "core" | "l1cache" | "l1dcache" | "l1icache" | "l1ucache" | "cache1" => Level::Core,
        "l2cache" | "l2dcache" | "l2icache" | "l2ucache" | "cache2" => Level::L2,
        "l3cache" | "l3dcache" | "l3icache" | "l3ucache" | "cache3" | "cache" => Level::L3,
        "numa" => Level::Numa,
        "package" | "socket" | "sock" => Level::Package,
        "node" | "board" | "machine" => Level::Host,
        _ => return None,
    })
}
