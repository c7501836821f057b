//! The `TENON_*` environment variables, in one table that `tenon-info` prints too.

use std::ffi::OsString;
use std::fmt::Display;
use std::hash::Hash;
use std::num::NonZeroU8;
use std::ops::RangeInclusive;
use std::str::FromStr;
use std::time::Duration;

use eager_rndv::Rendezvous;
use mpi_transports::NetworkError;
use mpi_transports::tcp::{self, Interfaces};
#[cfg(feature = "ibverbs")]
use rdma_device::verbs::{Selection, VerbsDevice};
use tracing_subscriber::filter::Targets;

use crate::{Error, ErrorKind, MAX_WORKERS};

/// What operators can change. `docs/settings.md` in the repository describes each variable.
#[non_exhaustive]
pub struct Settings {
    /// Which of Tenon's own transports may be used.
    pub transports: Vec<Path>,
    /// Whether finalize prints the counters.
    pub stats: bool,
    /// Whether finalize prints what was leaked.
    pub report_leaks: bool,
    /// How many workers to have, from 1 to [`MAX_WORKERS`]. By default it depends on the threads.
    pub workers: Option<u8>,
    /// Each worker's engine.
    pub engine: eager_rndv::Config,
    /// The longest message to send before its receive is posted. By default each transport has its own.
    pub eager_limit: Option<usize>,
    /// Rules that override the choice of collective algorithms, as [`collectives::Selection::tuned`] reads them.
    pub algorithms: String,
    /// Which `tracing` events to print.
    pub(crate) log: Option<Targets>,
    /// The name of the RDMA device.
    pub rdma_device: Option<String>,
    /// Its port.
    pub rdma_port: Option<NonZeroU8>,
    /// The entry of that port's GID table.
    pub rdma_gid_index: Option<u8>,
    /// The RDMA transport.
    pub rdma: mpi_transports::rdma::Config,
    /// The TCP transport.
    pub tcp: tcp::Config,
}

/// One of Tenon's own transports.
#[derive(Clone, Copy, PartialEq)]
pub enum Path {
    /// Shared memory.
    Shm,
    /// RDMA.
    Rdma,
    /// TCP.
    Tcp,
}

/// An environment variable.
pub struct Setting {
    /// Its name.
    pub name: &'static str,
    /// The values that it takes, for people.
    pub takes: &'static str,
    apply: fn(&mut Settings, &str) -> Result<(), String>,
}

const PREFIX: &str = "TENON_";

const PATHS: &[(&str, Path)] = &[("shm", Path::Shm), ("rdma", Path::Rdma), ("tcp", Path::Tcp)];

/// `docs/settings.md` describes each.
pub const TABLE: &[Setting] = &[
    Setting {
        name: "TENON_TRANSPORTS",
        takes: "a list of shm, rdma, tcp",
        apply: |settings, list| {
            let paths = list.split(',').map(|word| one_of(PATHS, word.trim()));
            settings.transports = paths.collect::<Result<_, _>>()?;
            Ok(())
        },
    },
    Setting {
        name: "TENON_STATS",
        takes: "0 or 1",
        apply: |settings, word| {
            settings.stats = one_of(&[("0", false), ("1", true)], word)?;
            Ok(())
        },
    },
    Setting {
        name: "TENON_LEAKS",
        takes: "quiet or report",
        apply: |settings, word| {
            settings.report_leaks = one_of(&[("quiet", false), ("report", true)], word)?;
            Ok(())
        },
    },
    Setting {
        name: "TENON_WORKERS",
        takes: "1 to 16",
        apply: |settings, text| {
            settings.workers = Some(number(1..=MAX_WORKERS as u8, text)?);
            Ok(())
        },
    },
    Setting {
        name: "TENON_BUDGET",
        takes: "a size such as 256M",
        apply: |settings, text| {
            settings.engine.budget = size(text)?;
            Ok(())
        },
    },
    Setting {
        name: "TENON_EAGER_LIMIT",
        takes: "a size such as 64K",
        apply: |settings, text| {
            settings.eager_limit = Some(size(text)?);
            Ok(())
        },
    },
    Setting {
        name: "TENON_ALGORITHMS",
        takes: "rules such as allreduce:0-4k:recursive-doubling#barrier:star",
        apply: |settings, rules| {
            settings.algorithms = rules.into();
            Ok(())
        },
    },
    Setting {
        name: "TENON_LOG",
        takes: "a level such as debug, or a list such as qp_pool=trace,regcache=debug",
        apply: |settings, text| {
            settings.log = Some(text.parse().map_err(|error| format!("{error}"))?);
            Ok(())
        },
    },
    Setting {
        name: "TENON_RDMA_DEVICE",
        takes: "name or name:port",
        apply: |settings, text| {
            let port = text.split_once(':');
            settings.rdma_device = Some(port.map_or(text, |(name, _)| name).into());
            let port = port.map(|(_, port)| number(1..=u8::MAX, port));
            settings.rdma_port = port.transpose()?.and_then(NonZeroU8::new);
            Ok(())
        },
    },
    Setting {
        name: "TENON_RDMA_GID_INDEX",
        takes: "0 to 255",
        apply: |settings, text| {
            settings.rdma_gid_index = Some(number(0..=u8::MAX, text)?);
            Ok(())
        },
    },
    Setting {
        name: "TENON_RDMA_MAX_QPS",
        takes: "1 or more",
        apply: |settings, text| {
            settings.rdma.pool.max_qps = number(1..=u32::MAX, text)?;
            Ok(())
        },
    },
    Setting {
        name: "TENON_RDMA_RENDEZVOUS",
        takes: "read, write or copy",
        apply: |settings, word| {
            use Rendezvous::{Copy, Read, Write};
            let ways = [("read", Read), ("write", Write), ("copy", Copy)];
            settings.rdma.tuning.rendezvous = one_of(&ways, word)?;
            Ok(())
        },
    },
    Setting {
        name: "TENON_TCP_IFACE",
        takes: "an interface's name, or a subnet such as 10.1.0.0/16",
        apply: |settings, text| {
            settings.tcp.interfaces = (text.parse::<Interfaces>())
                .map_err(|_| "it is not a subnet such as 10.1.0.0/16")?;
            Ok(())
        },
    },
    Setting {
        name: "TENON_TCP_TIMEOUT",
        takes: "2 to 3600 seconds",
        apply: |settings, text| {
            settings.tcp.timeout = Duration::from_secs(number(2..=3600, text)?);
            Ok(())
        },
    },
    Setting {
        name: "TENON_CC",
        takes: "the compiler that mpicc runs",
        apply: |_, _| Ok(()),
    },
    Setting {
        name: "TENON_CXX",
        takes: "the compiler that mpicxx runs",
        apply: |_, _| Ok(()),
    },
    Setting {
        name: "TENON_FC",
        takes: "the compiler that mpifort runs",
        apply: |_, _| Ok(()),
    },
];

/// A variable that cannot be used as it is.
#[derive(Debug, Hash)]
pub enum Complaint {
    /// No setting has this name.
    Unknown(String),
    /// The value is bad, and why.
    Malformed(&'static str, String, String),
}

impl Complaint {
    pub(crate) fn is_fatal(&self) -> bool {
        matches!(self, Self::Malformed(..))
    }

    pub(crate) fn to_error(&self) -> Option<Error> {
        let Self::Malformed(name, value, problem) = self else {
            return None;
        };
        let (value, problem) = (value.clone(), problem.clone());
        Some(
            ErrorKind::Setting {
                name,
                value,
                problem,
            }
            .into(),
        )
    }
}

impl Display for Complaint {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Unknown(name) => {
                write!(f, "{name:?} is not a setting, and is ignored")?;
                match nearest(name, TABLE.iter().map(|setting| (setting.name, setting))) {
                    Some(Setting { name, takes, .. }) => {
                        write!(f, "; did you mean {name} ({takes})?")
                    }
                    None => f.write_str("; `tenon-info` lists the settings"),
                }
            }
            Self::Malformed(name, value, problem) => write!(f, "{name}={value:?}: {problem}"),
        }
    }
}

/// The choice whose name is most like `typo`, if any is at all like it.
fn nearest<'a, T>(typo: &str, choices: impl Iterator<Item = (&'a str, T)>) -> Option<T> {
    // No name is this long, and comparing takes longer the longer the text.
    let bare = |name: &str| -> String {
        let name = name.trim_start_matches(PREFIX).chars().take(64);
        name.flat_map(char::to_lowercase).collect()
    };
    let typo = bare(typo);
    let likeness = |name| strsim::normalized_damerau_levenshtein(&typo, &bare(name));
    let scored = choices.map(|(name, choice)| (likeness(name), choice));
    let (likeness, choice) = scored.max_by(|a, b| a.0.total_cmp(&b.0))?;
    (likeness >= 0.4).then_some(choice)
}

/// A clause that offers the nearest of `names`, or nothing.
pub fn suggest<'a>(typo: &str, names: impl Iterator<Item = &'a str>) -> String {
    let nearest = nearest(typo, names.map(|name| (name, name)));
    nearest.map_or_else(String::new, |name| format!("; did you mean {name}?"))
}

fn one_of<T: Copy>(choices: &[(&str, T)], word: &str) -> Result<T, String> {
    let found = (choices.iter()).find(|(name, _)| name.eq_ignore_ascii_case(word));
    found.map(|&(_, value)| value).ok_or_else(|| {
        let names: Vec<_> = choices.iter().map(|&(name, _)| name).collect();
        let guess = suggest(word, names.iter().copied());
        format!("{word:?} is not one of {}{guess}", names.join(", "))
    })
}

fn number<T: FromStr + PartialOrd + Display>(
    range: RangeInclusive<T>,
    text: &str,
) -> Result<T, String> {
    let number = text.parse().ok().filter(|number| range.contains(number));
    let (least, most) = (range.start(), range.end());
    number.ok_or_else(|| format!("{text:?} is not a whole number from {least} to {most}"))
}

/// Bytes, where K, M and G are powers of 1024.
fn size(text: &str) -> Result<usize, String> {
    let bytes = parse_size::Config::new().with_binary().parse_size(text);
    let bytes = bytes.ok().filter(|&bytes| bytes <= 1 << 40);
    let bytes =
        bytes.ok_or_else(|| format!("{text:?} is not a size of up to 1T, such as 64K or 256M"))?;
    Ok(bytes as usize)
}

impl Settings {
    /// What the environment asks for, with the default in place of each complaint. An empty variable
    /// counts as unset.
    pub fn from_env() -> (Self, Vec<Complaint>) {
        let mut settings = Self {
            transports: PATHS.iter().map(|&(_, path)| path).collect(),
            stats: false,
            report_leaks: false,
            workers: None,
            engine: Default::default(),
            eager_limit: None,
            algorithms: String::new(),
            log: None,
            rdma_device: None,
            rdma_port: None,
            rdma_gid_index: None,
            rdma: Default::default(),
            tcp: Default::default(),
        };
        let text = |text: OsString| text.to_string_lossy().into_owned();
        let mut variables: Vec<_> = std::env::vars_os()
            .filter(|(name, _)| name.as_encoded_bytes().starts_with(PREFIX.as_bytes()))
            .map(|(name, value)| (text(name), text(value)))
            .filter(|(_, value)| !value.trim().is_empty())
            .collect();
        variables.sort();
        let complaint = |(name, value): (String, String)| {
            let Some(setting) = TABLE.iter().find(|setting| setting.name == name) else {
                return Some(Complaint::Unknown(name));
            };
            let problem = (setting.apply)(&mut settings, value.trim()).err()?;
            Some(Complaint::Malformed(setting.name, value, problem))
        };
        let complaints = variables.into_iter().filter_map(complaint).collect();
        (settings, complaints)
    }

    /// Whether `path` may be used.
    pub fn allows(&self, path: Path) -> bool {
        self.transports.contains(&path)
    }

    /// What must be the same on every rank.
    pub(crate) fn common(&self) -> impl Hash {
        let paths = [Path::Shm, Path::Rdma, Path::Tcp];
        (
            paths.map(|path| self.allows(path)),
            self.engine.budget,
            &self.algorithms,
        )
    }

    /// Opens the port that these settings choose.
    #[cfg(feature = "ibverbs")]
    pub fn open_device(&self) -> Result<VerbsDevice, NetworkError> {
        Ok(VerbsDevice::open(&Selection {
            device: self.rdma_device.clone(),
            port: self.rdma_port.map(Into::into),
            gid_index: self.rdma_gid_index,
            ..Selection::default()
        })?)
    }

    /// Fails, since this build has no verbs.
    #[cfg(not(feature = "ibverbs"))]
    pub fn open_device(&self) -> Result<rdma_device::sim::SimDevice, NetworkError> {
        Err("this build has no verbs support; rebuild it with the `ibverbs` feature".into())
    }
}

/// Why TCP could not be opened, with what to set.
pub(crate) fn explain_tcp(error: &tcp::Error) -> String {
    let tcp::Error::NoInterface(wanted) = error else {
        return error.to_string();
    };
    let found = Interfaces::External.find().unwrap_or_default();
    let guess = match wanted {
        Interfaces::Named(typo) => suggest(typo, found.iter().map(|(name, _)| &name[..])),
        _ => String::new(),
    };
    format!("{error} (`tenon-info` lists what TENON_TCP_IFACE may be){guess}")
}
