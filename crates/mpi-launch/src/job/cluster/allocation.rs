//! The hosts that a batch scheduler has given to the job in which this process runs.

use std::num::NonZeroU32;
use std::{env, fs};

use super::host_file::{MAX_HOSTS, lines};
use super::{Agent, Hosts};

/// A scheduler's hosts and slots.
///
/// ```
/// if let Some(allocation) = mpi_launch::Allocation::from_env()? {
///     println!("{} has given {} slots", allocation.scheduler, allocation.hosts.slots());
/// }
/// # Ok::<(), mpi_launch::AllocationError>(())
/// ```
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Allocation {
    /// Such as `Slurm`.
    pub scheduler: &'static str,
    /// Where ranks go.
    pub hosts: Hosts,
    /// How to start processes there.
    pub agent: Agent,
}

/// A scheduler's variable, or the file that it names, makes no sense.
#[derive(Clone, Debug, thiserror::Error)]
#[error(
    "cannot take the hosts from {scheduler}'s {variable}: {problem}. Name them with -hosts or -f"
)]
pub struct AllocationError {
    scheduler: &'static str,
    variable: &'static str,
    problem: String,
}

type Outcome = Result<Hosts, Box<dyn std::error::Error>>;
type Reader = fn(&str) -> Outcome;

/// Each scheduler, the variable that shows it, and how to read that. The first that is set counts.
const SCHEDULERS: [(&str, &str, Reader); 8] = [
    ("Slurm", "SLURM_JOB_NODELIST", slurm),
    ("PBS", "PBS_NODEFILE", a_line_for_each_slot),
    ("LSF", "LSB_MCPU_HOSTS", |text| {
        counted(Vec::from_iter(text.split_whitespace()).chunks(2))
    }),
    ("LSF", "LSB_DJOB_HOSTFILE", a_line_for_each_slot),
    ("LSF", "LSB_HOSTS", |text| {
        Ok(text.replace(' ', ",").parse()?)
    }),
    ("Grid Engine", "PE_HOSTFILE", grid_engine),
    ("Cobalt", "COBALT_NODEFILE", a_line_for_each_slot),
    ("LoadLeveler", "LOADL_HOSTFILE", a_line_for_each_slot),
];

impl Allocation {
    /// The allocation that this process's environment describes, if any.
    pub fn from_env() -> Result<Option<Self>, AllocationError> {
        let read = |(scheduler, variable, read): (_, _, Reader)| {
            let value = env::var(variable).ok().filter(|value| !value.is_empty())?;
            let agent = if scheduler == "Slurm" {
                Agent::Srun
            } else {
                Agent::Ssh
            };
            Some(match read(&value) {
                Ok(hosts) => Ok(Self {
                    scheduler,
                    hosts,
                    agent,
                }),
                Err(problem) => Err(AllocationError {
                    scheduler,
                    variable,
                    problem: problem.to_string(),
                }),
            })
        };
        SCHEDULERS.into_iter().find_map(read).transpose()
    }
}

fn a_line_for_each_slot(path: &str) -> Outcome {
    Ok(fs::read_to_string(path)?.parse()?)
}

/// Each line has a host, its slots, a queue and a range of processors.
fn grid_engine(path: &str) -> Outcome {
    counted(
        lines(&fs::read_to_string(path)?).map(|(_, line)| Vec::from_iter(line.split_whitespace())),
    )
}

/// Each row starts with a host and its slots.
fn counted<'a>(rows: impl Iterator<Item: AsRef<[&'a str]>>) -> Outcome {
    let entry = |row: &[&str]| format!("{} slots={}\n", row[0], row.get(1).unwrap_or(&""));
    Ok(String::from_iter(rows.map(|row| entry(row.as_ref()))).parse()?)
}

fn slurm(list: &str) -> Outcome {
    let hosts: Hosts = list.parse()?;
    // Inside a step, as in an interactive shell, the first describes only that step's hosts.
    let variables = ["SLURM_TASKS_PER_NODE", "SLURM_JOB_CPUS_PER_NODE"];
    let mut counts = variables
        .iter()
        .filter_map(|name| repeated(&env::var(name).ok()?));
    let counts = counts.find(|counts| counts.len() == hosts.entries().count());
    let counts = counts.ok_or("SLURM_TASKS_PER_NODE does not have a number for each")?;
    Ok(Hosts::from_entries(
        hosts.entries().map(|(name, _)| name).zip(counts),
    )?)
}

/// Expands `4(x2),1` to 4, 4 and 1.
fn repeated(text: &str) -> Option<Vec<NonZeroU32>> {
    text.split(',').try_fold(Vec::new(), |mut counts, item| {
        let (count, times) = item.split_once("(x").unwrap_or((item, "1)"));
        let times: usize = times.strip_suffix(')')?.parse().ok()?;
        let total = counts
            .len()
            .checked_add(times)
            .filter(|&total| total <= MAX_HOSTS)?;
        counts.resize(total, count.parse().ok()?);
        Some(counts)
    })
}
