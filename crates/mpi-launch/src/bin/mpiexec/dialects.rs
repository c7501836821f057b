//! What other launchers' flags and variables mean here. The table is `dialects.txt`.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::Path;

pub(crate) const TABLE: &str = include_str!("dialects.txt");

pub(crate) enum Outcome {
    /// Flags of our own, each with its value after `=`.
    Means(Vec<OsString>),
    /// Flags that are still to be looked up.
    Lists(Vec<OsString>),
    Ignored,
    Refused(&'static str),
}

/// The names, values and outcome of each row.
fn rows() -> impl Iterator<Item = [&'static str; 3]> {
    let rows = TABLE
        .lines()
        .filter(|line| !line.is_empty() && !line.starts_with('#'));
    rows.map(|row| {
        Vec::from_iter(row.splitn(3, '|').map(str::trim))
            .try_into()
            .expect("three columns")
    })
}

/// The names of the variables, in the order in which they take effect.
pub(crate) fn variables() -> Vec<&'static str> {
    let names =
        rows().flat_map(|[names, ..]| names.split(' ').filter_map(|name| name.strip_prefix('$')));
    names.fold(Vec::new(), |mut all, name| {
        all.extend((!all.contains(&name)).then_some(name));
        all
    })
}

pub(crate) fn has(name: &str) -> bool {
    rows().any(|[names, ..]| names.split(' ').any(|known| known == name))
}

/// How many of the `following` words are the values of `name`, and what it then comes to.
pub(crate) fn look_up(name: &str, following: &[&OsStr]) -> Option<(usize, Outcome)> {
    let fits = |[names, values, _]: &[&str; 3]| {
        let mut words = following.iter();
        names.split(' ').any(|known| known == name)
            && (values.split_whitespace())
                .all(|pattern| words.next().is_some_and(|word| matches(pattern, word)))
    };
    let [_, values, outcome] = rows().find(fits)?;
    let value = following.first().map_or(&[][..], |word| word.as_bytes());
    let (sign, rest) = (&outcome[..1], outcome[1..].trim());
    // The value is put in after the words are cut, so that it stays one word.
    let fill = |word: String| {
        OsString::from_vec(Vec::from_iter(word.split("$1").map(str::as_bytes)).join(value))
    };
    let item = |item| OsString::from_vec([b"-", rest.as_bytes(), item].concat());
    let outcome = match sign {
        "=" => Outcome::Means(
            shlex::split(rest)
                .expect("quotes are closed")
                .into_iter()
                .map(fill)
                .collect(),
        ),
        "*" => Outcome::Lists(value.split(|byte| b",:".contains(byte)).map(item).collect()),
        "!" => Outcome::Refused(rest),
        _ => Outcome::Ignored,
    };
    Some((values.split_whitespace().count(), outcome))
}

fn matches(pattern: &str, word: &OsStr) -> bool {
    let text = word.to_string_lossy();
    match pattern.strip_prefix('*') {
        _ if pattern == "./FILE" => Path::new(word).is_file(),
        Some(end) => end
            .strip_suffix('*')
            .map_or(text.ends_with(end), |middle| text.contains(middle)),
        None => {
            pattern.starts_with(|c: char| c.is_ascii_uppercase())
                || text.eq_ignore_ascii_case(pattern)
        }
    }
}
