//! Open MPI's rank files, which give each rank a host and cores.

use std::collections::BTreeMap;
use std::num::NonZeroU32;

use mpi_affinity::Pin;

use super::Hosts;
use super::host_file::lines;

/// A range names many cores in a few bytes, so both a line and the cores of a whole file have a limit.
const LONGEST_LINE: usize = 1024;
const MOST_CORES: usize = 1 << 24;

/// Each rank's host, and the cores of those that have any.
///
/// ```
/// # use mpi_launch::*;
/// let known: Hosts = "a,b".parse()?;
/// let file = RankFile::parse("rank 1=+n0 slot=1:0-2 \n rank 0=c slot=3", Some(&known))?;
/// assert_eq!((file.hosts, file.pins.len()), ("c,a".parse()?, 2));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RankFile {
    /// One slot for each rank, in order.
    pub hosts: Hosts,
    /// For [`Placement::pins_by_rank`](crate::Placement::pins_by_rank).
    pub pins: BTreeMap<u32, Pin>,
}

/// What is wrong with a rank file.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum RankFileError {
    /// The line, from 1, and its fault.
    #[error("line {0}: {1}")]
    Line(usize, String),
    /// It skips this rank.
    #[error("it has no line for rank {0}")]
    Missing(u32),
}

impl RankFile {
    /// Reads lines of `rank N=HOST slot=CORES`. The host `+nN` is the Nth of the `known` ones, from 0.
    pub fn parse(text: &str, known: Option<&Hosts>) -> Result<Self, RankFileError> {
        let known = known.map_or(Vec::new(), Hosts::names);
        let (mut ranks, mut cores) = (BTreeMap::new(), 0);
        for (number, line) in lines(text) {
            let fault = |problem: String| RankFileError::Line(number, problem);
            let (rank, place) = parse_line(line, &known).map_err(fault)?;
            if let Some(Pin::Cores(slots)) = &place.1 {
                cores += slots
                    .iter()
                    .flat_map(|(a, b)| a.iter().chain(b))
                    .map(|list| list.0.len())
                    .sum::<usize>();
            }
            if cores > MOST_CORES {
                return Err(fault(format!(
                    "the file names more than {MOST_CORES} cores"
                )));
            } else if ranks.insert(rank, place).is_some() {
                return Err(fault(format!("rank {rank} has a line already")));
            }
        }
        let missing = (0..ranks.len().max(1) as u32).find(|rank| !ranks.contains_key(rank));
        missing.map_or(Ok(()), |rank| Err(RankFileError::Missing(rank)))?;
        let hosts = Hosts::from_entries(ranks.values().map(|(host, _)| (&**host, NonZeroU32::MIN)));
        Ok(Self {
            hosts: hosts.expect("rank 0 has a host"),
            pins: ranks
                .into_iter()
                .filter_map(|(rank, (_, pin))| Some((rank, pin?)))
                .collect(),
        })
    }
}

fn parse_line(line: &str, known: &[&str]) -> Result<(u32, (String, Option<Pin>)), String> {
    let malformed = || {
        format!(
            "{:?} is not `rank N=HOST slot=CORES`",
            &line[..line.floor_char_boundary(80)]
        )
    };
    let (rank, rest) = (line
        .strip_prefix("rank")
        .filter(|_| line.len() <= LONGEST_LINE)
        .and_then(|rest| rest.split_once('=')))
    .ok_or_else(malformed)?;
    let (host, rest) = rest
        .trim_start()
        .split_once(char::is_whitespace)
        .unwrap_or((rest.trim_start(), ""));
    let pin = match rest.split_once('=').map(|(key, slots)| (key.trim(), slots)) {
        Some(("slot" | "slots", slots)) => {
            Some(Pin::slots(slots).map_err(|error| error.to_string())?)
        }
        None if rest.is_empty() => None,
        _ => return Err(malformed()),
    };
    let host = match host
        .strip_prefix("+n")
        .and_then(|index| index.parse::<usize>().ok())
    {
        Some(index) => known
            .get(index)
            .ok_or_else(|| format!("{host} needs a list of more than {index} hosts"))?,
        None => host
            .parse::<Hosts>()
            .is_ok_and(|hosts| hosts.names() == [host])
            .then_some(host)
            .ok_or_else(malformed)?,
    };
    Ok((
        rank.trim().parse().map_err(|_| malformed())?,
        (host.into(), pin),
    ))
}
