//! What this process's ancestors say about its PMIx launcher.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::{env, fs};

pub(crate) enum Ancestry {
    /// A rank has started this process, which has only inherited that rank's variables.
    Rank,
    /// A launcher has started it, perhaps through wrappers. If the launcher's own PMIx library can be seen,
    /// that is the one most sure to understand it.
    Launcher(Option<PathBuf>),
}

impl Ancestry {
    /// `None` unless the nearest launcher speaks PMIx alone.
    pub(crate) fn trace() -> Option<Self> {
        env::var_os("PMI_FD").is_none().then_some(())?;
        let setting = |name| Some(format!("{name}={}", env::var(name).ok()?));
        let identity = [setting("PMIX_NAMESPACE")?, setting("PMIX_RANK")?];
        let read = |pid, file| {
            unobtrusive::open(|| fs::read(format!("/proc/{pid}/{file}"))).unwrap_or_default()
        };
        let mut pid = std::os::unix::process::parent_id();
        loop {
            let (variables, library) = (read(pid, "environ"), library(&read(pid, "maps")));
            let has = |setting: &String| {
                variables
                    .split(|&byte| byte == 0)
                    .any(|it| it == setting.as_bytes())
            };
            match (identity.iter().all(has), library) {
                (false, library) => return Some(Self::Launcher(library)),
                (true, Some(_)) => return Some(Self::Rank),
                (true, None) => pid = parent(&read(pid, "status")).unwrap_or(0),
            }
        }
    }
}

/// The PMIx library among a process's mappings.
fn library(maps: &[u8]) -> Option<PathBuf> {
    let paths = maps.split(|&byte| byte == b'\n').filter_map(|line| {
        let start = line.iter().position(|&byte| byte == b'/')?;
        Some(PathBuf::from(OsStr::from_bytes(&line[start..])))
    });
    paths.into_iter().find(|path| {
        path.file_name()
            .is_some_and(|name| name.as_bytes().starts_with(b"libpmix.so"))
    })
}

fn parent(status: &[u8]) -> Option<u32> {
    let status = String::from_utf8_lossy(status);
    status
        .lines()
        .find_map(|line| line.strip_prefix("PPid:"))?
        .trim()
        .parse()
        .ok()
}
