//! The syntax of host lists and host files, in the dialects of Open MPI, MPICH, Intel MPI and Slurm.

use std::net::Ipv6Addr;
use std::num::NonZeroU32;

use super::HostsError;

/// Ranges could otherwise name any number of hosts in a few bytes.
pub(super) const MAX_HOSTS: usize = 1 << 22;
/// As in the DNS.
const LONGEST_NAME: usize = 255;

/// Words that say how to bind ranks or which interface to use, or that describe the host's processors.
const IGNORED_KEYS: [&str; 7] = [
    "binding",
    "ifhn",
    "boards",
    "sockets",
    "cores",
    "sockets_per_board",
    "cores_per_socket",
];

/// The lines of a file as people type it, numbered from 1 and without comments.
pub(crate) fn lines(text: &str) -> impl Iterator<Item = (usize, &str)> {
    let lines = text.trim_start_matches('\u{feff}').lines();
    let lines = lines.flat_map(|line| line.split('\r'));
    let lines = lines.map(|line| line.split('#').next()?.split("//").next());
    (1..)
        .zip(lines.map(|line| line.unwrap_or_default().trim()))
        .filter(|(_, line)| !line.is_empty())
}

pub(super) fn parse(text: &str) -> Result<Vec<(String, NonZeroU32)>, HostsError> {
    let (mut hosts, mut excluded) = (Vec::new(), std::collections::HashSet::new());
    for (line, content) in lines(text) {
        for entry in entries(content) {
            let malformed = || HostsError::Entry {
                line,
                entry: entry.chars().take(80).collect(),
            };
            let (pattern, slots) =
                parse_entry(entry.trim_start_matches('^')).ok_or_else(malformed)?;
            let names = expand(&pattern, MAX_HOSTS - hosts.len() - excluded.len());
            let names = names.ok_or_else(malformed)?.into_iter();
            match entry.starts_with('^') {
                true => excluded.extend(names),
                false => hosts.extend(names.map(|name| (name, slots))),
            }
        }
    }
    hosts.retain(|(name, _)| !excluded.contains(name));
    Ok(hosts)
}

/// Cuts a line at its commas, but for those in a range or in a list of CPUs.
fn entries(line: &str) -> impl Iterator<Item = &str> {
    let (mut in_range, has_list) = (false, line.contains("binding="));
    let entries = line.split(move |c| {
        in_range = c == '[' || in_range && c != ']';
        c == ',' && !in_range && !has_list
    });
    entries.map(str::trim).filter(|entry| !entry.is_empty())
}

fn parse_entry(entry: &str) -> Option<(String, NonZeroU32)> {
    let entry = Vec::from_iter(entry.split('=').map(str::trim)).join("=");
    let mut words = entry.split_whitespace();
    let first = words.next()?;
    let (name, mut slots) = match first.rsplit_once(':') {
        Some((name, slots)) if !first.ends_with(']') && first.parse::<Ipv6Addr>().is_err() => {
            (name, Some(slots))
        }
        _ => (first, None),
    };
    let (mut most, mut login) = (None, String::new());
    for word in words {
        let (key, value) = word.split_once('=')?;
        let key = key.replace('-', "_");
        let is_count = |key: Option<&str>| matches!(key, Some("slots" | "cpu" | "count"));
        match &*key {
            _ if is_count(Some(&key)) && slots.is_none() => slots = Some(value),
            // Open MPI's bound on oversubscription, which is always allowed here.
            _ if is_count(key.strip_prefix("max_").or(key.strip_suffix("_max"))) => {
                most = Some(value)
            }
            "user" | "username" | "user_name" => login = format!("{value}@"),
            key if IGNORED_KEYS.contains(&key) => {}
            _ => return None,
        }
    }
    let address = name
        .strip_prefix('[')
        .and_then(|name| name.strip_suffix(']'));
    Some((
        login + address.unwrap_or(name),
        slots.or(most).unwrap_or("1").parse().ok()?,
    ))
}

/// The names of a pattern such as `rack[1-2]n[01-16,20]`, unless there are more than `most`.
fn expand(pattern: &str, most: usize) -> Option<Vec<String>> {
    let (mut names, mut rest) = (vec![String::new()], pattern);
    while let Some((stem, after)) = rest.split_once('[') {
        let ranges;
        (ranges, rest) = after.split_once(']')?;
        let mut endings = Vec::new();
        for range in ranges.split(',') {
            let (first, last) = range.split_once('-').unwrap_or((range, range));
            let (width, numbers) = (first.len(), first.parse::<u32>().ok()?..=last.parse().ok()?);
            let count = endings.len() + numbers.size_hint().0;
            let fits =
                count * names.len() <= most && names[0].len() + stem.len() + width <= LONGEST_NAME;
            endings.extend(
                (fits && !numbers.is_empty())
                    .then_some(numbers)?
                    .map(|n| format!("{stem}{n:0width$}")),
            );
        }
        let longer = names
            .iter()
            .flat_map(|name| endings.iter().map(move |ending| format!("{name}{ending}")));
        names = longer.collect();
    }
    let whole = |name: String| Some(name + rest).filter(|name| is_name(name));
    (most > 0).then(|| names.into_iter().map(whole).collect())?
}

/// A name must not read as an option to ssh, or as anything to a shell.
fn is_name(name: &str) -> bool {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "-._@".contains(c);
    name.len() <= LONGEST_NAME
        && name.starts_with(char::is_alphanumeric)
        && name.chars().all(is_plain)
        || name.parse::<Ipv6Addr>().is_ok()
}
