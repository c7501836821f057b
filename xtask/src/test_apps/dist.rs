//! Uses the tarball as someone would who has nothing else of Tenon.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use anyhow::{Result, ensure};
use rustix::process::{getgid, getuid};

use super::TIME_LIMIT;
use crate::command::{Run, limited};
use crate::install::Installation;
use crate::suite::Suite;
use crate::{dist, paths};

const NOBODY: u32 = 65534;

pub(super) fn cases(suite: &mut Suite, tenon: &Installation) {
    suite.case("dist/names no build path", || names_no_build_path(tenon));
    suite.case("dist/moved, unprivileged and without libibverbs", || {
        let work = tempfile::tempdir()?;
        fs::set_permissions(&work, Permissions::from_mode(0o777))?;
        let tarball = dist::pack(tenon, work.path())?;
        let mut isolated = limited(TIME_LIMIT, "unshare");
        let (user, group) = if getuid().is_root() {
            (NOBODY, NOBODY)
        } else {
            isolated.args(["--map-current-user", "--keep-caps"]);
            (getuid().as_raw(), getgid().as_raw())
        };
        isolated
            .args(["--mount", "sh"])
            .arg(paths::source("xtask/programs/dist/isolate.sh"))
            .args([&tarball, &tenon.prefix])
            .args([user.to_string(), group.to_string()])
            .current_dir(&work)
            .read()
            .map(drop)
    });
}

fn names_no_build_path(tenon: &Installation) -> Result<()> {
    let places = [tenon.prefix.clone(), paths::source(""), paths::target()?];
    for directory in ["bin", "include", "lib", "lib/pkgconfig"] {
        for entry in fs::read_dir(tenon.prefix.join(directory))? {
            let file = entry?.path();
            let text = if file.is_symlink() {
                fs::read_link(&file)?.display().to_string()
            } else if file.is_dir() {
                continue;
            } else {
                match fs::read(&file)? {
                    // Only what the loader reads counts; messages may name source files.
                    bytes if bytes.starts_with(b"\x7fELF") => {
                        Command::new("readelf").arg("-d").arg(&file).read()?.stdout
                    }
                    bytes => String::from_utf8_lossy(&bytes).into_owned(),
                }
            };
            for place in places.iter().map(|place| place.to_string_lossy()) {
                ensure!(!text.contains(&*place), "{} names {place}", file.display());
            }
        }
    }
    Ok(())
}
