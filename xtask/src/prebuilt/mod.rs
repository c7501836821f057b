//! Benchmarks that other MPIs ship as binaries, run unmodified on Tenon.

mod imb;
mod osu;

use std::ffi::OsString;
use std::path::PathBuf;

use anyhow::{Context, Result};

use crate::install::Installation;
use crate::loader::Loader;
pub(crate) use imb::Imb;
pub(crate) use osu::Osu;

/// A program, and what to ask of it.
pub(crate) trait Benchmark {
    fn program(&self) -> Result<PathBuf>;

    fn arguments(&self) -> Vec<String>;

    /// Checks that the program did all that was asked.
    fn check(&self, stdout: &str) -> Result<()>;

    /// Runs on `ranks` ranks of Tenon. `launch` is given the words that follow `mpiexec -n N`,
    /// and returns the job's output.
    fn run(
        &self,
        tenon: &Installation,
        ranks: usize,
        launch: impl FnOnce(Vec<OsString>) -> Result<String>,
    ) -> Result<()> {
        let loader = Loader::new(tenon.library())?;
        let mut words = loader.copy_of(&self.program()?)?;
        words.extend(self.arguments().into_iter().map(OsString::from));
        let stdout = launch(words)?;
        self.check(&stdout).with_context(|| stdout.clone())?;
        loader.check(ranks)
    }
}
