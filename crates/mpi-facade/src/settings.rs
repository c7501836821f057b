//! The `TENON_*` environment variables. `docs/settings.md` describes them.

use std::fmt::Display;

use crate::{ErrorKind, Result};

pub(crate) struct Settings {
    pub(crate) shm: bool,
    pub(crate) rdma: bool,
    pub(crate) stats: bool,
    pub(crate) report_leaks: bool,
}

/// The variable `name` as `parse` reads it. Empty counts as unset.
pub(crate) fn read<T, E: Display>(
    name: &'static str,
    parse: impl FnOnce(&str) -> Result<T, E>,
) -> Result<Option<T>> {
    let value = std::env::var_os(name).unwrap_or_default();
    let value = value.to_string_lossy();
    let parsed = Some(value.trim())
        .filter(|value| !value.is_empty())
        .map(parse)
        .transpose();
    parsed.map_err(|problem| {
        ErrorKind::Setting {
            name,
            value: value.to_string(),
            problem: problem.to_string(),
        }
        .into()
    })
}

/// Reads one of a few words.
pub(crate) fn one_of<T: Copy>(choices: &[(&str, T)]) -> impl Fn(&str) -> Result<T, String> {
    move |word| {
        let found = choices
            .iter()
            .find(|(name, _)| name.eq_ignore_ascii_case(word.trim()));
        found.map(|&(_, value)| value).ok_or_else(|| {
            let names: Vec<_> = choices.iter().map(|&(name, _)| name).collect();
            format!("{:?} is not one of {}", word.trim(), names.join(", "))
        })
    }
}

impl Settings {
    pub(crate) fn from_env() -> Result<Self> {
        #[derive(Clone, Copy, PartialEq)]
        enum Path {
            Shm,
            Rdma,
        }
        let path = one_of(&[("shm", Path::Shm), ("rdma", Path::Rdma)]);
        let paths: Option<Vec<_>> = read("TENON_TRANSPORTS", |list| {
            list.split(',').map(path).collect()
        })?;
        let allows = |path| paths.as_ref().is_none_or(|paths| paths.contains(&path));
        let switch = |name, off, on| read(name, one_of(&[(off, false), (on, true)]));
        Ok(Self {
            shm: allows(Path::Shm),
            rdma: allows(Path::Rdma),
            stats: switch("TENON_STATS", "0", "1")?.unwrap_or(false),
            report_leaks: switch("TENON_LEAKS", "quiet", "report")?.unwrap_or(false),
        })
    }
}
