//! The launcher's own limit on open files.

use std::io;

use rustix::io::Errno;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use super::invalid;

/// The descriptors that the launcher holds for no particular rank.
const FIXED: u64 = 12;

/// Raises the soft limit if the job may need that, and returns the limit as it was.
pub(super) fn make_room(ranks: u32, streams: usize) -> io::Result<Rlimit> {
    // A rank on this host costs a socket, and a pipe for each stream of output.
    let least = (1 + streams as u64) * u64::from(ranks) + FIXED;
    let limit = getrlimit(Resource::Nofile);
    if let Some(hard) = limit.maximum.filter(|&hard| hard < least) {
        return Err(invalid(format!(
            "{ranks} ranks need {least} open files, but `ulimit -Hn` is {hard}"
        )));
    }
    // One on another host costs up to seven, and the caller has files of its own.
    if limit.current.is_some_and(|soft| soft < 8 * least) {
        let current = limit.maximum;
        setrlimit(Resource::Nofile, Rlimit { current, ..limit })?;
    }
    Ok(limit)
}

/// Names the limit, if `error` comes of it.
pub(super) fn explain(error: io::Error, ranks: u32) -> io::Error {
    match getrlimit(Resource::Nofile).current {
        Some(limit) if Errno::from_io_error(&error) == Some(Errno::MFILE) => invalid(format!(
            "{ranks} ranks need more open files than the {limit} that `ulimit -n` allows"
        )),
        _ => error,
    }
}
