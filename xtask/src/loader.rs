//! Makes programs that were built elsewhere load a chosen MPI, and shows that they did.

use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use tempfile::TempDir;

use crate::command::Run;
use crate::paths;

/// The dynamic loader's part in one job.
pub(crate) struct Loader {
    library: PathBuf,
    /// Holds the log of each process under `logs`.
    directory: TempDir,
}

impl Loader {
    pub(crate) fn new(library: PathBuf) -> Result<Self> {
        let directory = TempDir::new_in(paths::scratch("loader")?)?;
        fs::create_dir(directory.path().join("logs"))?;
        Ok(Self { library, directory })
    }

    /// The words that go before a rank's program, and put the library on its search path.
    pub(crate) fn wrapper(&self) -> Vec<OsString> {
        [
            self.logger(),
            vec![set("LD_LIBRARY_PATH=", self.library.with_file_name(""))],
        ]
        .concat()
    }

    /// The same words, for a program that gets its library in another way.
    pub(crate) fn logger(&self) -> Vec<OsString> {
        vec![
            "env".into(),
            "LD_DEBUG=libs".into(),
            set(
                "LD_DEBUG_OUTPUT=",
                self.directory.path().join("logs/process"),
            ),
        ]
    }

    /// The words that run a copy of `program`. The original's relative RPATH, which outranks
    /// LD_LIBRARY_PATH, leads to the MPI that it came with.
    pub(crate) fn copy_of(&self, program: &Path) -> Result<Vec<OsString>> {
        let copy = self
            .directory
            .path()
            .join(program.file_name().context("no program")?);
        // A file that this process has open for writing while another thread forks cannot be run.
        Command::new("cp").args([program, &copy]).read()?;
        Ok([self.wrapper(), vec![copy.into()]].concat())
    }

    /// Checks that `ranks` processes or more loaded the library, and that none loaded another MPI.
    pub(crate) fn check(&self, ranks: usize) -> Result<()> {
        let library = fs::canonicalize(&self.library)?;
        let mut loaded = Vec::new();
        for entry in fs::read_dir(self.directory.path().join("logs"))? {
            for line in fs::read_to_string(entry?.path())?.lines() {
                let path = line.split_once("calling init: ").map(|(_, path)| path);
                if let Some(mpi) = path.filter(|path| path.contains("/libmpi")) {
                    loaded.push(fs::canonicalize(mpi)?);
                }
            }
        }
        ensure!(
            loaded.iter().all(|mpi| mpi.parent() == library.parent())
                && loaded.iter().filter(|&mpi| *mpi == library).count() >= ranks,
            "the {ranks} ranks loaded {loaded:?}"
        );
        Ok(())
    }
}

fn set(name: &str, path: PathBuf) -> OsString {
    OsString::from_iter([name.into(), path.into_os_string()])
}
