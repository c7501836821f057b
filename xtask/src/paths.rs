//! Where things are kept.

use std::env;
use std::fs::{self, File};
use std::hash::{DefaultHasher, Hasher};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

/// A path in the source tree.
pub(crate) fn source(relative: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).with_file_name(relative)
}

/// Cargo's target directory, in which this program is `PROFILE/xtask`.
pub(crate) fn target() -> Result<PathBuf> {
    let program = env::current_exe()?;
    let target = program.ancestors().nth(2);
    Ok(target.context("run this as `cargo xtask`")?.to_owned())
}

/// A directory for one task's files, under the target directory.
pub(crate) fn scratch(name: &str) -> Result<PathBuf> {
    created(target()?.join("xtask").join(name))
}

/// The directory `name` in the user's cache, which outlives the checkout. On first use `fill`
/// is given it empty, while other threads and processes wait.
pub(crate) fn cached(name: &str, fill: impl FnOnce(&Path) -> Result<()>) -> Result<PathBuf> {
    let base = dirs::cache_dir().context("no cache directory: set HOME or XDG_CACHE_HOME")?;
    let directory = base.join("tenon").join(name);
    created(directory.with_file_name(""))?;
    let lock = File::create(directory.with_added_extension("lock"))?;
    lock.lock()?;
    let complete = directory.join(".complete");
    if !complete.exists() {
        if directory.exists() {
            fs::remove_dir_all(&directory)?;
        }
        fs::create_dir(&directory)?;
        fill(&directory).with_context(|| format!("cannot prepare {}", directory.display()))?;
        File::create(complete)?;
    }
    Ok(directory)
}

/// A name for what is built from `files`, which changes when they do.
pub(crate) fn fingerprint(files: &[PathBuf]) -> Result<String> {
    let mut hasher = DefaultHasher::new();
    for file in files {
        hasher.write(&fs::read(file).with_context(|| format!("cannot read {}", file.display()))?);
    }
    Ok(format!("{:016x}", hasher.finish()))
}

/// Makes `directory` and its parents.
pub(crate) fn created(directory: PathBuf) -> Result<PathBuf> {
    fs::create_dir_all(&directory)
        .with_context(|| format!("cannot create {}", directory.display()))?;
    Ok(directory)
}
