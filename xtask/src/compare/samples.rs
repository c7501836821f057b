//! What was measured, and the file that keeps it.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::fs;
use std::path::Path;

use anyhow::{Context, Result, bail};
use clap::ValueEnum;

use super::library::Library;
use super::plan::Row;
use super::ring::Ring;
use super::score::is_outrun;

const HEADER: &str = "workload\tranks\tsize\tlibrary\tring\tvalue\tbefore\tafter";

#[derive(Clone, Copy)]
pub(super) struct Sample {
    /// In the unit of the row's [`Method`](super::plan::Method).
    pub(super) value: f64,
    pub(super) ring: Ring,
    /// Seconds for a bare cache line to cross between the cores, just before and just after.
    /// Zero where that was not timed.
    pub(super) crossings: [f64; 2],
}

impl Sample {
    pub(super) fn plain(value: f64) -> Self {
        Self {
            value,
            ring: Ring::NONE,
            crossings: [0.0; 2],
        }
    }
}

/// Each library's samples of one row, or why it failed.
pub(super) type Outcomes = BTreeMap<Library, Result<Vec<Sample>, String>>;

#[derive(Default)]
pub(super) struct Samples(pub(super) BTreeMap<Row, Outcomes>);

impl Samples {
    /// One failure outweighs any samples of the row.
    pub(super) fn add(&mut self, row: Row, library: Library, new: Result<Vec<Sample>, String>) {
        let outcomes = self.0.entry(row).or_default();
        match (outcomes.entry(library).or_insert(Ok(Vec::new())), new) {
            (Ok(samples), Ok(new)) => samples.extend(new),
            (outcome @ Ok(_), failure) => *outcome = failure,
            (Err(_), _) => {}
        }
    }

    /// Whether `library` has failed the row, or is hopelessly behind in it.
    pub(super) fn is_out(&self, row: Row, library: Library) -> bool {
        self.0.get(&row).is_some_and(|outcomes| {
            outcomes.get(&library).is_some_and(Result::is_err) || is_outrun(library, outcomes)
        })
    }

    pub(super) fn save(&self, path: &Path) -> Result<()> {
        let mut text = format!("{HEADER}\n");
        for (row, outcomes) in &self.0 {
            for (library, outcome) in outcomes {
                let (name, ranks, size) = (row.series().name, row.ranks, row.size);
                let key = format!("{name}\t{ranks}\t{size}\t{library}");
                if let Err(why) = outcome {
                    writeln!(text, "{key}\tfailed\t{}", why.replace(['\t', '\n'], " "))?;
                }
                for sample in outcome.iter().flatten() {
                    let (ring, value) = (sample.ring, sample.value);
                    let [before, after] = sample.crossings;
                    writeln!(
                        text,
                        "{key}\t{ring}\t{value:.4e}\t{before:.2e}\t{after:.2e}"
                    )?;
                }
            }
        }
        fs::write(path, text).with_context(|| format!("cannot write {}", path.display()))
    }

    /// Reads a file, whose rows take the place of any that are here.
    pub(super) fn load(&mut self, path: &Path) -> Result<()> {
        let name = path.display();
        let text = fs::read_to_string(path).with_context(|| format!("cannot read {name}"))?;
        let mut loaded = Self::default();
        for (number, line) in (1..).zip(text.lines()).filter(|(_, line)| *line != HEADER) {
            let parsed = loaded.add_line(line);
            parsed.with_context(|| format!("{name}:{number} is not a sample"))?;
        }
        self.0.extend(loaded.0);
        Ok(())
    }

    fn add_line(&mut self, line: &str) -> Result<()> {
        let fields: Vec<_> = line.split('\t').collect();
        let [workload, ranks, size, library, ref rest @ ..] = fields[..] else {
            bail!("too few fields");
        };
        let outcome = match *rest {
            ["failed", why] => Err(why.to_owned()),
            [ring, value, before, after] => Ok(vec![Sample {
                value: value.parse()?,
                ring: Ring::parse(ring)?,
                crossings: [before.parse()?, after.parse()?],
            }]),
            _ => bail!("the fields should be: {HEADER}"),
        };
        let library = Library::from_str(library, false).map_err(anyhow::Error::msg)?;
        let row = Row::new(workload, ranks.parse()?, size.parse()?)?;
        self.add(row, library, outcome);
        Ok(())
    }
}
