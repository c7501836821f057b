//! The prebuilt OSU Micro-Benchmarks, run unmodified on Tenon.

use std::ffi::OsString;
use std::fs;
use std::ops::RangeInclusive;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use tempfile::TempDir;

use crate::install::Installation;
use crate::{paths, peers};

/// One run of one benchmark, with validation on.
pub(crate) struct Osu {
    /// Holds a copy of the program, and the dynamic loader's log of each rank.
    directory: TempDir,
    program: PathBuf,
    sizes: RangeInclusive<u64>,
}

impl Osu {
    /// Readies `program`, such as `pt2pt/osu_bw`, for the powers of two in `sizes`.
    pub(crate) fn new(
        tenon: &Installation,
        program: &str,
        sizes: RangeInclusive<u64>,
    ) -> Result<Self> {
        let original = peers::MVAPICH
            .prefix()?
            .join("libexec/osu-micro-benchmarks/mpi")
            .join(program);
        // Its RPATH, which outranks LD_LIBRARY_PATH, is `lib` four levels up. So a copy at the
        // same depth finds Tenon by itself.
        let directory = TempDir::new_in(paths::scratch("osu")?)?;
        symlink(tenon.prefix.join("lib"), directory.path().join("lib"))?;
        let beside = paths::created(directory.path().join("libexec/osu/mpi/bin"))?;
        let program = beside.join(Path::new(program).file_name().context("no program")?);
        fs::copy(&original, &program)
            .with_context(|| format!("cannot copy {}", original.display()))?;
        Ok(Self {
            directory,
            program,
            sizes,
        })
    }

    /// The words that follow `mpiexec -n N`.
    pub(crate) fn command(&self, iterations: u32) -> Vec<OsString> {
        let mut log = OsString::from("LD_DEBUG_OUTPUT=");
        log.push(self.directory.path().join("loader"));
        let sizes = format!("{}:{}", self.sizes.start(), self.sizes.end());
        let options = ["-c", "-m", &sizes, "-i", &iterations.to_string(), "-x", "1"];
        let mut words = vec![
            "env".into(),
            "LD_DEBUG=libs".into(),
            log,
            self.program.clone().into(),
        ];
        words.extend(options.map(OsString::from));
        words
    }

    /// Checks that every size passed validation, and that each rank loaded Tenon and no other MPI.
    pub(crate) fn check(&self, tenon: &Installation, ranks: usize, stdout: &str) -> Result<()> {
        for size in (0..u64::BITS)
            .map(|bit| 1 << bit)
            .filter(|size| self.sizes.contains(size))
        {
            let row = stdout
                .lines()
                .find(|line| line.starts_with(&format!("{size} ")));
            let passed = row.is_some_and(|row| row.trim_end().ends_with(" Pass"));
            ensure!(passed, "validation did not pass at {size} bytes:\n{stdout}");
        }

        let mut loaded = Vec::new();
        for entry in fs::read_dir(&self.directory)? {
            let entry = entry?;
            if entry.file_type()?.is_file() {
                for line in fs::read_to_string(entry.path())?.lines() {
                    let library = line.split_once("calling init: ").map(|(_, path)| path);
                    if let Some(mpi) = library.filter(|path| path.contains("/libmpi")) {
                        loaded.push(fs::canonicalize(mpi)?);
                    }
                }
            }
        }
        let expected = vec![fs::canonicalize(tenon.library())?; ranks];
        ensure!(loaded == expected, "the {ranks} ranks loaded {loaded:?}");
        Ok(())
    }
}
