//! Where this host's ranks may run.

use std::ffi::{OsStr, OsString};
use std::{env, io};

use mpi_affinity::{Level, List, Placement, Rank, Topology};
use rustix::thread::sched_setaffinity;

use super::host::{Plan, Share};
use super::{Program, invalid};

/// Gives ranks the CPUs of their whole job on this host, which a job that they spawn may use.
pub(super) const CPUS_VARIABLE: &str = "PMI_JOB_CPUS";

/// Short names for two [`Placement`]s.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Binding {
    /// The kernel places ranks.
    None,
    /// Each rank gets the next core, with its hardware threads, wrapping round.
    Core,
}

impl From<Binding> for Placement {
    fn from(binding: Binding) -> Self {
        let bind_to = Some(match binding {
            Binding::None => Level::Host,
            Binding::Core => Level::Core,
        });
        Self {
            bind_to,
            ..Self::default()
        }
    }
}

/// The CPUs that the job may use, and those of each rank of `share`.
pub(super) fn place(plan: &Plan, share: &Share) -> io::Result<(List, Vec<List>)> {
    let threads = Vec::from_iter(plan.programs.iter().map(threads));
    let rank = |&(number, program): &(u32, usize)| Rank {
        number,
        threads: threads[program],
    };
    let host = Topology::current()?;
    let places = plan
        .placement
        .place(&host, &Vec::from_iter(share.ranks.iter().map(rank)));
    Ok((
        host.cpus(),
        places.map_err(|error| invalid(error.to_string()))?,
    ))
}

/// How many threads OpenMP is told to start. A list gives a number for each level of nesting.
fn threads(program: &Program) -> u32 {
    const NAME: &str = "OMP_NUM_THREADS";
    let value: Option<OsString> = program
        .env
        .get(OsStr::new(NAME))
        .cloned()
        .or_else(|| env::var_os(NAME));
    let value = value.unwrap_or_default();
    let levels = value.to_str().unwrap_or_default().split(',');
    levels
        .filter_map(|count| count.trim().parse().ok())
        .fold(1, u32::saturating_mul)
}

/// Frees a launcher that a rank has started from that rank's own binding.
pub(super) fn widen_to_the_job() {
    let cpus = env::var(CPUS_VARIABLE)
        .ok()
        .and_then(|list| list.parse::<List>().ok());
    // If those CPUs have been taken away since, the rank's will do.
    _ = cpus.map(|cpus| sched_setaffinity(None, &cpus.mask()));
}
