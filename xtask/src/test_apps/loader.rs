//! Shows which MPI a job really ran on.

use std::ffi::OsString;
use std::fs;
use std::path::Path;

use anyhow::{Result, ensure};
use tempfile::TempDir;

use crate::paths;

/// The dynamic loader's logs of one job's ranks.
pub(crate) struct LoaderLogs(TempDir);

impl LoaderLogs {
    pub(crate) fn new() -> Result<Self> {
        Ok(Self(TempDir::new_in(paths::scratch("loader")?)?))
    }

    /// The words that go before a rank's program, so that it keeps a log and looks for
    /// libraries beside `library`.
    pub(crate) fn wrapper(&self, library: &Path) -> [OsString; 4] {
        let set = |name: &str, path: &Path| OsString::from_iter([name.as_ref(), path.as_os_str()]);
        [
            "env".into(),
            "LD_DEBUG=libs".into(),
            set("LD_DEBUG_OUTPUT=", &self.0.path().join("process")),
            set("LD_LIBRARY_PATH=", &library.with_file_name("")),
        ]
    }

    /// Checks that `ranks` processes or more loaded `library`, and that none loaded another MPI.
    pub(crate) fn check(&self, library: &Path, ranks: usize) -> Result<()> {
        let library = fs::canonicalize(library)?;
        let mut loaded = Vec::new();
        for entry in fs::read_dir(&self.0)? {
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
