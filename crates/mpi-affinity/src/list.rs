//! Lists of numbers, as the kernel and launchers write them.

use std::fmt;
use std::str::FromStr;

use rustix::thread::CpuSet;

use crate::Error;

/// No number reaches this, and no list is longer.
const LIMIT: usize = 1 << 16;

/// Numbers of CPUs, or of other parts of a host.
///
/// ```
/// let list: mpi_affinity::List = "8, 0-2".parse()?;
/// assert_eq!((&list.0[..], &*list.to_string()), (&[8, 0, 1, 2][..], "8,0-2"));
/// # Ok::<(), mpi_affinity::Error>(())
/// ```
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub struct List(pub Vec<u32>);

impl List {
    /// These CPUs as an affinity mask, without any that it cannot hold.
    pub fn mask(&self) -> CpuSet {
        let (mut mask, cpus) = (CpuSet::new(), self.0.iter().map(|&cpu| cpu as usize));
        cpus.filter(|&cpu| cpu < CpuSet::MAX_CPU)
            .for_each(|cpu| mask.set(cpu));
        mask
    }
}

/// Sorts the numbers, and keeps each once.
impl FromIterator<u32> for List {
    fn from_iter<I: IntoIterator<Item = u32>>(numbers: I) -> Self {
        let mut numbers = Vec::from_iter(numbers);
        numbers.sort_unstable();
        numbers.dedup();
        Self(numbers)
    }
}

impl FromStr for List {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let number = |word: &str| word.trim().parse::<u16>().ok().map(u32::from);
        let add = |mut numbers: Vec<u32>, run: &str| {
            let (first, last) = run.split_once('-').unwrap_or((run, run));
            let run = Some(number(first)?..=number(last)?).filter(|run| !run.is_empty())?;
            numbers.extend(run);
            (numbers.len() <= LIMIT).then_some(numbers)
        };
        let numbers = text.split(',').try_fold(Vec::new(), add);
        numbers
            .map(Self)
            .ok_or_else(|| Error::List(text.chars().take(80).collect()))
    }
}

impl fmt::Display for List {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let runs = self.0.chunk_by(|a, b| a + 1 == *b).map(|run| match run {
            [first, .., last] => format!("{first}-{last}"),
            _ => run[0].to_string(),
        });
        f.write_str(&Vec::from_iter(runs).join(","))
    }
}
