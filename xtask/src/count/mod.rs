//! Counts the instructions of the short calls. benches/count/README.md describes the method.

mod callgrind;
mod table;

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result, ensure};

use self::table::Table;
use crate::command::Run;
use crate::install::Installation;
use crate::paths;

const MODES: [&str; 3] = ["single", "threads", "threads-dup"];

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Record the counts in benches/count/counts.txt
    #[arg(long)]
    update: bool,
    /// Print which functions the instructions of a row are in, such as c/single/send
    #[arg(long, value_name = "ROW", conflicts_with = "update")]
    profile: Option<String>,
}

pub(crate) fn run(args: &Args) -> Result<()> {
    let cores = std::thread::available_parallelism()?.get();
    ensure!(
        cores >= 2,
        "counting needs two cores: ranks that share one take another path"
    );
    let tenon = Installation::shipped_library()?;
    tenon.add_benchmark("count")?;
    let programs = [("c", compile_c(&tenon)?), ("rust", tenon.program("count"))];

    let mut samples = Vec::new();
    for (language, program) in &programs {
        for mode in MODES {
            let job = format!("{language}/{mode}/");
            if args
                .profile
                .as_ref()
                .is_none_or(|row| row.starts_with(&job))
            {
                let medians = callgrind::medians(&tenon, program, mode, &job)?;
                samples.extend(medians);
            }
        }
    }
    if let Some(row) = &args.profile {
        let sample = samples.iter().find(|sample| sample.row == *row);
        return sample
            .with_context(|| format!("there is no row {row}"))?
            .print_profile();
    }

    let file = paths::source("benches/count/counts.txt");
    let recorded: Table = fs::read_to_string(&file)?.parse()?;
    let measured = recorded.with_counts(samples.iter().map(|s| (&*s.row, s.instructions)));
    print!("{measured}");
    match args.update {
        true => Ok(fs::write(file, measured.to_string())?),
        false => measured.check_against(&recorded),
    }
}

fn compile_c(tenon: &Installation) -> Result<PathBuf> {
    let program = tenon.program("count-c");
    Command::new("cc")
        .current_dir(&tenon.prefix)
        .args(["-O2", "-Wall", "-Werror", "-Iinclude", "-o"])
        .args([
            &program,
            &paths::source("benches/count/count.c"),
            &tenon.library(),
        ])
        .arg("-Wl,-rpath,$ORIGIN/../lib")
        .run()?;
    Ok(program)
}
