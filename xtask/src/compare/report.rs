//! Sorts samples into like ones and prints them.

use std::collections::{BTreeMap, BTreeSet};

use super::library::Library;
use super::{Sample, Workload};

/// Crossings that differ by less than this factor come from one placement of the cores.
const SAME_REGIME: f64 = 1.8;
/// A library with fewer samples than this in a row has no figure there.
const MIN_SAMPLES: usize = 3;

/// The rows in which every library has a figure.
pub(super) struct Report<'a> {
    libraries: &'a [Library],
    /// By workload, whether the cores were far apart, and size.
    rows: BTreeMap<(Workload, bool, u32), Vec<&'a Sample>>,
    /// What was timed but has no row.
    lacking: BTreeSet<(Workload, u32)>,
    samples: usize,
}

impl<'a> Report<'a> {
    pub(super) fn new(libraries: &'a [Library], samples: &'a [Sample]) -> Self {
        let mut crossings: Vec<f64> = samples.iter().flat_map(|sample| sample.crossings).collect();
        crossings.sort_by(f64::total_cmp);
        let near_limit = crossings[crossings.len() / 50] * SAME_REGIME;

        let mut rows = BTreeMap::<_, Vec<&Sample>>::new();
        for sample in samples {
            let [before, after] = sample.crossings;
            let far = before > near_limit;
            if far == (after > near_limit) && before.max(after) < before.min(after) * SAME_REGIME {
                rows.entry((sample.workload, far, sample.bytes))
                    .or_default()
                    .push(sample);
            }
        }
        rows.retain(|_, row| {
            libraries
                .iter()
                .all(|&library| times(row, library).count() >= MIN_SAMPLES)
        });
        let has_row = |&(workload, bytes): &_| {
            [false, true]
                .iter()
                .any(|&far| rows.contains_key(&(workload, far, bytes)))
        };
        let timed = samples.iter().map(|sample| (sample.workload, sample.bytes));
        let lacking = timed.filter(|timed| !has_row(timed)).collect();
        Self {
            libraries,
            rows,
            lacking,
            samples: samples.len(),
        }
    }

    pub(super) fn is_complete(&self) -> bool {
        self.lacking.is_empty()
    }

    pub(super) fn print(&self) {
        let mut section = None;
        for (&(workload, _, bytes), row) in &self.rows {
            if section.replace(workload) != Some(workload) {
                print!(
                    "\n{workload}, {}\n{:>9}{:>10}",
                    unit(workload),
                    "bytes",
                    "crossing"
                );
                self.libraries
                    .iter()
                    .for_each(|library| print!("{library:>10}"));
                println!("{:>8}  best peer", "ratio");
            }
            self.print_row(workload, bytes, row);
        }
        println!(
            "\nMedians of the {} samples, out of {}, that were taken with the cores placed alike.\n\
             crossing: one bare cache line between the two cores, around that row's samples.\n\
             ratio: the best peer's time over Tenon's, so above 1 Tenon is faster.",
            self.rows.values().map(Vec::len).sum::<usize>(),
            self.samples
        );
        for (workload, bytes) in &self.lacking {
            println!(
                "No row for {workload} at {bytes} bytes: the cores kept moving. Try more --rounds."
            );
        }
    }

    fn print_row(&self, workload: Workload, bytes: u32, row: &[&Sample]) {
        let time = |library| median(times(row, library));
        let crossing = median(row.iter().flat_map(|sample| sample.crossings));
        print!("{bytes:>9}{:>7.0} ns", crossing * 1e9);
        for &library in self.libraries {
            print!(
                "{:>10}",
                three_digits(figure(workload, bytes, time(library)))
            );
        }
        let (tenon, peers): (Vec<_>, Vec<_>) = self
            .libraries
            .iter()
            .partition(|&&library| library == Library::Tenon);
        let best = peers
            .into_iter()
            .min_by(|&a, &b| time(a).total_cmp(&time(b)));
        match best.zip(tenon.first()) {
            Some((peer, &tenon)) => println!("{:>8.2}  {peer}", time(peer) / time(tenon)),
            None => println!(),
        }
    }
}

fn times(row: &[&Sample], library: Library) -> impl Iterator<Item = f64> {
    let own = row.iter().filter(move |sample| sample.library == library);
    own.map(|sample| sample.per_operation)
}

fn unit(workload: Workload) -> &'static str {
    match workload {
        Workload::Latency | Workload::Allreduce => "µs",
        Workload::Rate => "million messages a second",
        Workload::Bandwidth => "GB/s",
    }
}

fn figure(workload: Workload, bytes: u32, seconds: f64) -> f64 {
    match workload {
        Workload::Latency | Workload::Allreduce => seconds * 1e6,
        Workload::Rate => 1e-6 / seconds,
        Workload::Bandwidth => f64::from(bytes) / seconds * 1e-9,
    }
}

fn median(values: impl Iterator<Item = f64>) -> f64 {
    let mut values: Vec<_> = values.collect();
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

fn three_digits(value: f64) -> String {
    let decimals = (2.0 - value.log10().floor()).max(0.0) as usize;
    format!("{value:.decimals$}")
}
