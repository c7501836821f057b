//! The committed lists, under `exclusions/`, of other people's tests that cannot pass on Tenon.

use std::fs;

use anyhow::{Context, Result};

use crate::paths;

/// Each name in `exclusions/LIST.txt`, and the reason that follows its colon.
pub(super) fn read(list: &str) -> Result<Vec<(String, String)>> {
    let file = format!("xtask/exclusions/{list}.txt");
    let parse = |line: &str| {
        let parts = line.split_once(": ");
        let (name, reason) = parts.with_context(|| format!("{file}: `{line}` gives no reason"))?;
        Ok((name.to_owned(), reason.to_owned()))
    };
    entries(&fs::read_to_string(paths::source(&file))?)
        .map(parse)
        .collect()
}

/// The lines that are neither blank nor comments.
pub(super) fn entries(text: &str) -> impl Iterator<Item = &str> {
    let lines = text.lines().map(str::trim);
    lines.filter(|line| !line.is_empty() && !line.starts_with('#'))
}
