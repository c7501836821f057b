//! Sorts samples into like ones and prints them.

use std::collections::BTreeMap;

use super::library::Library;
use super::{Sample, Workload};

/// Crossings that differ by less than this factor come from one placement of the cores.
const SAME_REGIME: f64 = 1.8;
/// A library with fewer samples than this in a row has no figure there.
const MIN_SAMPLES: usize = 3;

pub(super) fn print(libraries: &[Library], samples: &[Sample]) {
    let mut crossings: Vec<f64> = samples.iter().flat_map(|sample| sample.crossings).collect();
    crossings.sort_by(f64::total_cmp);
    let near_limit = crossings[crossings.len() / 50] * SAME_REGIME;

    let mut rows = BTreeMap::<_, Vec<&Sample>>::new();
    let mut unsteady = 0;
    for sample in samples {
        let [before, after] = sample.crossings;
        let far = before > near_limit;
        if far == (after > near_limit) && before.max(after) < before.min(after) * SAME_REGIME {
            rows.entry((sample.workload, far, sample.bytes))
                .or_default()
                .push(sample);
        } else {
            unsteady += 1;
        }
    }

    let mut section = None;
    for (&(workload, _, bytes), samples) in &rows {
        if section.replace(workload) != Some(workload) {
            print!(
                "\n{workload}, {}\n{:>9}{:>10}",
                unit(workload),
                "bytes",
                "crossing"
            );
            libraries.iter().for_each(|library| print!("{library:>10}"));
            println!("{:>8}  best peer", "ratio");
        }
        print_row(libraries, workload, bytes, samples);
    }
    println!(
        "\nMedians of {} samples; {unsteady} more were dropped because the cores moved.\n\
         crossing: one bare cache line between the two cores, around that row's samples.\n\
         ratio: the best peer's time over Tenon's, so above 1 Tenon is faster; \
         `?` if a peer lacks a figure.",
        samples.len() - unsteady
    );
}

fn print_row(libraries: &[Library], workload: Workload, bytes: u32, samples: &[&Sample]) {
    let time = |library| {
        let own = samples.iter().filter(|sample| sample.library == library);
        median(own.map(|sample| sample.per_operation))
    };
    let crossing = median(samples.iter().flat_map(|sample| sample.crossings));
    let Some(crossing) = crossing.filter(|_| libraries.iter().any(|&l| time(l).is_some())) else {
        return;
    };
    print!("{bytes:>9}{:>7.0} ns", crossing * 1e9);
    for &library in libraries {
        let cell = time(library).map(|seconds| three_digits(figure(workload, bytes, seconds)));
        print!("{:>10}", cell.as_deref().unwrap_or("-"));
    }

    let peers = || {
        libraries
            .iter()
            .filter(|&&library| library != Library::Tenon)
    };
    let best = peers()
        .filter_map(|&peer| Some((peer, time(peer)?)))
        .min_by(|a, b| a.1.total_cmp(&b.1));
    match best.zip(time(Library::Tenon)) {
        Some(((peer, theirs), ours)) => {
            let doubt = if peers().all(|&peer| time(peer).is_some()) {
                ' '
            } else {
                '?'
            };
            println!("{:>8.2}{doubt} {peer}", theirs / ours);
        }
        None => println!(),
    }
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

fn median(values: impl Iterator<Item = f64>) -> Option<f64> {
    let mut values: Vec<_> = values.collect();
    values.sort_by(f64::total_cmp);
    (values.len() >= MIN_SAMPLES).then(|| values[values.len() / 2])
}

fn three_digits(value: f64) -> String {
    let decimals = (2.0 - value.log10().floor()).max(0.0) as usize;
    format!("{value:.decimals$}")
}
