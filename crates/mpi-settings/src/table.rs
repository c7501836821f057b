//! The variables.

use std::time::Duration;

use eager_rndv::Rendezvous;
use mpi_transports::tcp::Interfaces;

use crate::parse::{number, one_of, size};
use crate::{MAX_WORKERS, Path, Settings, rdma};

/// An environment variable.
///
/// ```
/// for setting in mpi_settings::TABLE.iter() {
///     println!("{}: {}", setting.name, setting.takes);
/// }
/// ```
pub struct Setting {
    /// Its name.
    pub name: &'static str,
    /// The values that it takes, for people.
    pub takes: &'static str,
    pub(crate) apply: fn(&mut Settings, &str) -> Result<(), String>,
}

impl Setting {
    /// Whether `value` is one that it takes.
    pub fn accepts(&self, value: &str) -> bool {
        (Settings::from_variables([(self.name.into(), value.into())]).1).is_empty()
    }
}

pub(crate) const PATHS: &[(&str, Path)] = &[
    ("shm", Path::Shm),
    ("rdma", Path::Rdma),
    ("ofi", Path::Ofi),
    ("tcp", Path::Tcp),
];

/// Every variable.
pub const TABLE: &[Setting] = &[
    Setting {
        name: "TENON_TRANSPORTS",
        takes: "a list of shm, rdma, ofi, tcp",
        apply: |settings, list| {
            let paths = list.split(',').map(|word| one_of(PATHS, word.trim()));
            settings.transports = paths.collect::<Result<_, _>>()?;
            // Whoever names libfabric gets it even where it has only software providers.
            settings.libfabric.providers = mpi_libfabric::Providers::Any;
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
        name: "TENON_PROFILE",
        takes: "a file whose name ends in .html",
        apply: |settings, path| {
            // Any other name may be that of a file which the user still needs.
            let page = path.ends_with(".html").then(|| path.into());
            settings.profile = Some(page.ok_or("it is not a file whose name ends in .html")?);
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
        name: "TENON_SINGLE_COPY",
        takes: "0 or 1",
        apply: |settings, word| {
            settings.single_copy = one_of(&[("0", false), ("1", true)], word)?;
            Ok(())
        },
    },
    Setting {
        name: "TENON_HELPER",
        takes: "0 or 1",
        apply: |settings, word| {
            settings.helper = one_of(&[("0", false), ("1", true)], word)?;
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
        takes: "a list of name or name:port",
        apply: |settings, text| {
            settings.rdma_selection.device = Some(rdma::devices(text)?);
            Ok(())
        },
    },
    Setting {
        name: "TENON_RDMA_GID_INDEX",
        takes: "0 to 255",
        apply: |settings, text| {
            settings.rdma_selection.gid_index = Some(number(0..=u8::MAX, text)?);
            Ok(())
        },
    },
    Setting {
        name: "TENON_RDMA_PKEY",
        takes: "a partition key such as 0x800b",
        apply: |settings, text| {
            settings.rdma_selection.partition = Some(rdma::partition(text)?);
            Ok(())
        },
    },
    Setting {
        name: "TENON_RDMA_TRAFFIC_CLASS",
        takes: "0 to 255",
        apply: |settings, text| {
            settings.rdma_selection.traffic_class = Some(number(0..=u8::MAX, text)?);
            Ok(())
        },
    },
    Setting {
        name: "TENON_RDMA_SERVICE_LEVEL",
        takes: "0 to 15",
        apply: |settings, text| {
            settings.rdma_selection.service_level = number(0..=15, text)?;
            Ok(())
        },
    },
    Setting {
        name: "TENON_RDMA_MTU",
        takes: "256, 512, 1024, 2048 or 4096",
        apply: |settings, text| {
            settings.rdma_selection.mtu = Some(rdma::mtu(text)?);
            Ok(())
        },
    },
    Setting {
        name: "TENON_RDMA_RELAXED_ORDERING",
        takes: "0 or 1",
        apply: |settings, text| {
            settings.rdma_selection.relaxed_ordering = one_of(&[("0", false), ("1", true)], text)?;
            Ok(())
        },
    },
    Setting {
        name: "TENON_RDMA_ACK_TIMEOUT",
        takes: "1 to 60000 milliseconds",
        apply: |settings, text| {
            settings.rdma.pool.retries.ack_timeout =
                Duration::from_millis(number(1..=60_000, text)?);
            Ok(())
        },
    },
    Setting {
        name: "TENON_RDMA_RETRIES",
        takes: "0 to 6",
        apply: |settings, text| {
            settings.rdma.pool.retries.resends = number(0..=6, text)?;
            Ok(())
        },
    },
    Setting {
        name: "TENON_RDMA_MAX_QPS",
        takes: "1 or more",
        apply: |settings, text| {
            settings.rdma.max_qps = Some(number(1..=u32::MAX, text)?);
            Ok(())
        },
    },
    Setting {
        name: "TENON_RDMA_RAILS",
        takes: "1 or 2",
        apply: |settings, text| {
            settings.rdma.rails = Some(number(1..=mpi_transports::rdma::MAX_RAILS, text)?);
            Ok(())
        },
    },
    Setting {
        name: "TENON_RDMA_TIMEOUT",
        takes: "1 to 1000000 seconds",
        apply: |settings, text| {
            let timeout = Duration::from_secs(number(1..=1_000_000, text)?);
            settings.rdma.pool.connect_timeout = Some(timeout);
            settings.rdma.pool.recovery_timeout = timeout;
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
        name: "TENON_OFI_DEVICE",
        takes: "a domain that fi_info lists",
        apply: |settings, name| {
            settings.libfabric.device = Some(name.into());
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
        name: "TENON_CONNECT_TIMEOUT",
        takes: "1 to 1000000 seconds",
        apply: |settings, text| {
            settings.connect_timeout = Duration::from_secs(number(1..=1_000_000, text)?);
            Ok(())
        },
    },
    Setting {
        name: "TENON_NAMES",
        takes: "a directory",
        apply: |settings, path| {
            settings.names = Some(path.into());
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
