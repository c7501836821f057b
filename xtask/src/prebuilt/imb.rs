//! The Intel MPI Benchmarks, from Intel MPI's package. These builds do not check their data.

use std::path::PathBuf;

use anyhow::{Result, ensure};

use super::Benchmark;
use crate::peers;

/// One run of one program.
#[derive(Clone, Copy)]
pub(crate) struct Imb {
    /// Such as `IMB-MPI1`.
    pub(crate) name: &'static str,
    /// The benchmarks to run, or none for the program's own list.
    pub(crate) only: &'static [&'static str],
    /// The sizes are 0 and each power of two in this range of exponents, such as `2:16`.
    pub(crate) exponents: &'static str,
}

impl Benchmark for Imb {
    fn program(&self) -> Result<PathBuf> {
        Ok(peers::INTEL_MPI.prefix()?.join("bin").join(self.name))
    }

    fn arguments(&self) -> Vec<String> {
        let options = [
            "-iter",
            "2",
            "-iter_policy",
            "off",
            "-npmin",
            "1000",
            "-msglog",
            self.exponents,
        ];
        options
            .iter()
            .chain(self.only)
            .map(|&word| word.to_owned())
            .collect()
    }

    fn check(&self, stdout: &str) -> Result<()> {
        let (_, rest) = stdout
            .split_once("# List of Benchmarks to run:")
            .unwrap_or_default();
        let (list, results) = rest.split_once("#---").unwrap_or_default();
        // A benchmark's name may be followed by indented remarks.
        let names = list.lines().filter_map(|line| line.strip_prefix("# "));
        for name in names.filter(|name| !name.starts_with(' ')) {
            let heading = format!("# Benchmarking {} ", name.trim());
            ensure!(results.contains(&heading), "{name} did not run");
        }
        let gave_up = ["time-out", "out-of-mem", "int-overflow"];
        ensure!(
            !gave_up.iter().any(|word| results.contains(word)),
            "a size was left out"
        );
        ensure!(
            results.contains("All processes entering MPI_Finalize"),
            "the run ended early"
        );
        Ok(())
    }
}
