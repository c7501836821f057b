//! The OSU Micro-Benchmarks, from MVAPICH's package.

use std::fs;
use std::ops::RangeInclusive;
use std::path::PathBuf;

use anyhow::{Result, ensure};

use super::Benchmark;
use crate::peers;

/// One run of one program, with validation if it has any.
pub(crate) struct Osu {
    /// Such as `pt2pt/osu_bw`.
    pub(crate) name: String,
    /// Each power of two in this range is tried, in bytes.
    pub(crate) sizes: RangeInclusive<u64>,
    /// More arguments, with spaces between them.
    pub(crate) options: String,
}

impl Osu {
    pub(crate) fn new(name: &str, sizes: RangeInclusive<u64>) -> Self {
        Self {
            name: name.to_owned(),
            sizes,
            options: String::new(),
        }
    }

    /// The names of the programs in `directory`.
    pub(crate) fn list(directory: &str) -> Result<Vec<String>> {
        let mut names = Vec::new();
        for entry in fs::read_dir(root()?.join(directory))? {
            let entry = entry?;
            if entry.file_type()?.is_file() {
                names.push(format!("{directory}/{}", entry.file_name().display()));
            }
        }
        names.sort();
        Ok(names)
    }

    fn is(&self, words: &[&str]) -> bool {
        words.iter().any(|word| self.name.contains(word))
    }

    /// The word that ends each row whose data was right, if the program has a sound check.
    fn verdict(&self) -> Option<&str> {
        let with = |way| self.options.ends_with(way);
        if self.is(&["osu_acc"]) {
            // Its check takes MPI_Win_flush_local to complete the operation at the target.
            (!with("flush_local")).then_some("passed")
        } else if self.is(&["osu_fop"]) {
            // A passive target checks one result while the origin goes on to the next.
            (with("fence") || with("pscw")).then_some("passed")
        } else if self.is(&["osu_cas"]) {
            Some("passed")
        } else {
            (!self.is(&["one-sided", "startup", "barrier"])).then_some("Pass")
        }
    }
}

impl Benchmark for Osu {
    fn program(&self) -> Result<PathBuf> {
        Ok(root()?.join(&self.name))
    }

    fn arguments(&self) -> Vec<String> {
        let (smallest, largest) = (self.sizes.start(), self.sizes.end());
        let mut line = format!("-m {smallest}:{largest} -i 2 -x 1 {}", self.options);
        if self.verdict().is_some() {
            line += if self.is(&["one-sided"]) {
                " -c"
            } else {
                " -c -u 1"
            };
        }
        line.split_whitespace().map(str::to_owned).collect()
    }

    fn check(&self, stdout: &str) -> Result<()> {
        ensure!(!stdout.to_lowercase().contains("fail"), "validation failed");
        let rows = stdout
            .lines()
            .filter(|line| !line.is_empty() && !line.starts_with('#'));
        if self.is(&["startup", "barrier"]) {
            ensure!(rows.count() == 1, "there should be one result");
            return Ok(());
        }
        let sizes = if self.is(&["osu_cas", "osu_fop"]) {
            1..=1
        } else {
            self.sizes.clone()
        };
        let verdict = self.verdict().unwrap_or_default();
        for size in (0..u64::BITS)
            .map(|bit| 1 << bit)
            .filter(|size| sizes.contains(size))
        {
            let row = rows
                .clone()
                .find(|row| row.starts_with(&format!("{size} ")));
            let passed = row.is_some_and(|row| row.trim_end().ends_with(verdict));
            ensure!(passed, "there is no good result for {size} bytes");
        }
        Ok(())
    }
}

fn root() -> Result<PathBuf> {
    Ok(peers::MVAPICH
        .prefix()?
        .join("libexec/osu-micro-benchmarks/mpi"))
}
