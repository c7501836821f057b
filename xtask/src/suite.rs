//! What the test suites share: their options, and running and reporting their cases.

use std::io::{self, Write};
use std::path::PathBuf;
use std::time::Instant;

use anyhow::{Result, ensure};

use crate::install::Installation;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Run only the cases whose names contain this
    #[arg(default_value = "", hide_default_value = true)]
    filter: String,
    /// Run the whole suite, and not only its quick part
    #[arg(long)]
    pub(crate) full: bool,
    /// Test the Tenon that is installed here, rather than building this checkout
    #[arg(long, value_name = "DIR")]
    prefix: Option<PathBuf>,
}

impl Args {
    pub(crate) fn installation(&self) -> Result<Installation> {
        Installation::find_or_build(self.prefix.as_deref())
    }
}

/// One run of a suite. A failed case does not stop the others.
pub(crate) struct Suite<'a> {
    filter: &'a str,
    /// Whether the slow cases are wanted too.
    pub(crate) full: bool,
    passed: usize,
    failed: Vec<String>,
}

impl<'a> Suite<'a> {
    pub(crate) fn new(args: &'a Args) -> Self {
        Self {
            filter: &args.filter,
            full: args.full,
            passed: 0,
            failed: Vec::new(),
        }
    }

    /// Runs `test` unless the filter leaves `name` out.
    pub(crate) fn case(&mut self, name: &str, test: impl FnOnce() -> Result<()>) {
        if !name.contains(self.filter) {
            return;
        }
        print!("{name} ... ");
        io::stdout().flush().ok();
        let start = Instant::now();
        match test() {
            Ok(()) => {
                println!("ok ({:.1?})", start.elapsed());
                self.passed += 1;
            }
            Err(error) => {
                println!("FAILED\n{error:#}\n");
                self.failed.push(name.to_owned());
            }
        }
    }

    /// Fails if a case did, or if none ran.
    pub(crate) fn finish(self) -> Result<()> {
        println!("{} passed, {} failed", self.passed, self.failed.len());
        ensure!(self.failed.is_empty(), "failed: {}", self.failed.join(", "));
        ensure!(self.passed > 0, "no case's name contains {:?}", self.filter);
        Ok(())
    }
}
