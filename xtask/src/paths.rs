//! Where things are kept.

use std::path::{Path, PathBuf};
use std::{env, fs};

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

/// A directory for downloads, which outlive the checkout.
pub(crate) fn cache() -> Result<PathBuf> {
    let base = dirs::cache_dir().context("no cache directory: set HOME or XDG_CACHE_HOME")?;
    created(base.join("tenon"))
}

/// Makes `directory` and its parents.
pub(crate) fn created(directory: PathBuf) -> Result<PathBuf> {
    fs::create_dir_all(&directory)
        .with_context(|| format!("cannot create {}", directory.display()))?;
    Ok(directory)
}
