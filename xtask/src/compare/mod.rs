//! The side-by-side benchmark. `benches/compare/README.md` describes the method.

mod library;
mod report;

use std::fmt;
use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};
use clap::ValueEnum;
use rustix::thread::{CpuSet, sched_getaffinity};

use self::library::{Library, Racer};
use self::report::Report;
use crate::command::Run;
use crate::install::Installation;

const SAMPLES_PER_ROUND: u32 = 6;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Message sizes, such as 8,3000,64KiB
    #[arg(long, value_delimiter = ',', value_parser = message_size, default_value = "8,4KiB,64KiB,4MiB")]
    sizes: Vec<u32>,
    /// What to time
    #[arg(long, value_delimiter = ',', default_values_t = Workload::value_variants().to_vec())]
    workloads: Vec<Workload>,
    /// Who races
    #[arg(long, value_delimiter = ',', default_values_t = Library::value_variants().to_vec())]
    libraries: Vec<Library>,
    /// How often each library is started, in turn with the others; up to twice that if a row lacks samples
    #[arg(long, default_value_t = 8, value_parser = clap::value_parser!(u32).range(1..))]
    rounds: u32,
    /// Race the Tenon that is installed here, rather than building this checkout
    #[arg(long, value_name = "DIR")]
    prefix: Option<PathBuf>,
}

fn message_size(text: &str) -> Result<u32> {
    let bytes = parse_size::parse_size(text)?;
    ensure!((1..=1 << 30).contains(&bytes), "sizes go from 1 to 1GiB");
    Ok(bytes as u32)
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, ValueEnum)]
enum Workload {
    /// Ping-pong; the time one way
    Latency,
    /// Windows of up to 64 nonblocking messages
    Rate,
    /// A stream of blocking sends
    Bandwidth,
    /// A sum of doubles
    Allreduce,
}

impl fmt::Display for Workload {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write_name(self, f)
    }
}

/// Writes `value` as the command line spells it.
fn write_name(value: &impl ValueEnum, f: &mut fmt::Formatter<'_>) -> fmt::Result {
    f.pad(value.to_possible_value().ok_or(fmt::Error)?.get_name())
}

/// One timing. All times are in seconds.
struct Sample {
    library: Library,
    workload: Workload,
    bytes: u32,
    per_operation: f64,
    /// How long a bare cache line took to cross between the ranks, just before and just after.
    crossings: [f64; 2],
}

impl Sample {
    fn parse(library: Library, fields: &str) -> Result<Self> {
        let fields: Vec<_> = fields.split(' ').collect();
        let [workload, bytes, per_operation, before, after] = fields[..] else {
            bail!("{library} printed a malformed sample: {fields:?}");
        };
        Ok(Self {
            library,
            workload: Workload::from_str(workload, false).map_err(anyhow::Error::msg)?,
            bytes: bytes.parse()?,
            per_operation: per_operation.parse()?,
            crossings: [before.parse()?, after.parse()?],
        })
    }
}

pub(crate) fn run(args: &Args) -> Result<()> {
    let allowed = sched_getaffinity(None)?;
    let mut cpus = (0..CpuSet::MAX_CPU).filter(|&cpu| allowed.is_set(cpu));
    let (first, second) = cpus
        .next()
        .zip(cpus.next())
        .context("the race needs two CPUs")?;

    let mut arguments = vec![
        first.to_string(),
        second.to_string(),
        SAMPLES_PER_ROUND.to_string(),
    ];
    for workload in &args.workloads {
        arguments.extend(args.sizes.iter().map(|bytes| format!("{workload}:{bytes}")));
    }
    let tenon = || Installation::find_or_build(args.prefix.as_deref());
    let racers = args
        .libraries
        .iter()
        .map(|&library| Racer::build(library, tenon));
    let mut racers = racers.collect::<Result<Vec<_>>>()?;

    let mut samples = Vec::new();
    for round in 1..=2 * args.rounds {
        if round > args.rounds && Report::new(&args.libraries, &samples).is_complete() {
            break;
        }
        eprint!("\rround {round}");
        for racer in &racers {
            let page = tempfile::NamedTempFile::new()?;
            page.as_file().set_len(4096)?;
            let printed = racer.launch().arg(page.path()).args(&arguments).read()?;
            let before = samples.len();
            for fields in printed
                .stdout
                .lines()
                .filter_map(|line| line.strip_prefix("sample "))
            {
                samples.push(Sample::parse(racer.library, fields)?);
            }
            ensure!(
                samples.len() > before,
                "{} gave no samples\n{}",
                racer.library,
                printed.stderr
            );
        }
        // So that a slow drift of the host favours nobody.
        racers.rotate_left(1);
    }
    eprintln!();
    Report::new(&args.libraries, &samples).print();
    Ok(())
}
