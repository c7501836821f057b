//! Where the ranks' output goes, and what its lines start with.

use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::PathBuf;
use std::time::UNIX_EPOCH;

use rustix::stdio::{stderr, stdout};

use super::this_host_name;

/// What becomes of the ranks' stdout and stderr. By default they go to the launcher's, as they are.
///
/// In a pattern `%r` is the rank, `%h` its host's name, `%p` its host's number, `%t` the seconds since 1970,
/// `%g` is 0 and `%%` is `%`.
#[derive(Clone, Debug, Default)]
#[cfg_attr(feature = "ssh", derive(serde::Serialize, serde::Deserialize))]
pub struct Output {
    /// A pattern that starts each line.
    pub prefix: OsString,
    /// A pattern for the file that takes stdout, and one for stderr. A file that is named by rank or by host
    /// is written on that host, without the prefix.
    pub files: [Option<OsString>; 2],
    /// Whether what goes to a rank's or a host's file also goes where it otherwise would.
    pub copies: bool,
    /// Whether stderr goes wherever stdout does.
    pub merges: bool,
}

pub(super) type Sink = Box<dyn AsFd + Send>;

impl Output {
    /// Two, or one if both go to the same file, where lines of one could otherwise tear lines of the other.
    pub(super) fn streams(&self) -> usize {
        let identity = |fd| rustix::fs::fstat(fd).map(|file| (file.st_dev, file.st_ino));
        let is_one = match &self.files {
            [None, None] => identity(stdout()) == identity(stderr()),
            [out, _] if self.own_file(0).is_none() => *out == self.files[1],
            _ => false,
        };
        if self.merges || is_one { 1 } else { 2 }
    }

    /// Where the launcher writes each stream.
    pub(super) fn sinks(&self) -> io::Result<Vec<Sink>> {
        let sink = |stream: usize| -> io::Result<Sink> {
            Ok(match &self.files[stream] {
                Some(pattern) if self.own_file(stream).is_none() => {
                    Box::new(open(&Writer::default().path(pattern), true)?)
                }
                _ => Box::new([stdout(), stderr()][stream]),
            })
        };
        (0..self.streams()).map(sink).collect()
    }

    /// The pattern of a file that each rank's own host writes.
    pub(super) fn own_file(&self, stream: usize) -> Option<&OsStr> {
        let is_own = |pattern: &&OsStr| {
            let fields = pattern.to_string_lossy().replace("%%", "");
            ["%r", "%h", "%p"]
                .iter()
                .any(|field| fields.contains(field))
        };
        self.files[stream].as_deref().filter(is_own)
    }

    /// Makes the files' patterns absolute, for hosts that start in another directory.
    #[cfg(feature = "ssh")]
    pub(super) fn anchor(&mut self, directory: &std::path::Path) {
        let pieces = directory.as_os_str().as_bytes().split(|&byte| byte == b'%');
        let escaped = PathBuf::from(OsString::from_vec(Vec::from_iter(pieces).join(&b"%%"[..])));
        (self.files.iter_mut().flatten()).for_each(|file| *file = escaped.join(&file).into());
    }
}

/// A rank of this host, as patterns see it.
#[derive(Clone, Copy, Default)]
pub(super) struct Writer {
    pub(super) rank: u32,
    pub(super) host: usize,
}

impl Writer {
    pub(super) fn expand(self, pattern: &OsStr, text: &mut Vec<u8>) {
        let mut rest = pattern.as_bytes();
        while let [byte, after @ ..] = rest {
            let field = after.first().filter(|_| *byte == b'%');
            let written = match field {
                Some(b'r') => write!(text, "{}", self.rank),
                Some(b'h') => write!(text, "{}", this_host_name()),
                Some(b'p') => write!(text, "{}", self.host),
                Some(b't') => write!(
                    text,
                    "{}",
                    UNIX_EPOCH.elapsed().unwrap_or_default().as_secs()
                ),
                Some(b'g') => write!(text, "0"),
                Some(b'%') => write!(text, "%"),
                _ => {
                    text.push(*byte);
                    rest = after;
                    continue;
                }
            };
            written.expect("a vector takes all");
            rest = &after[1..];
        }
    }

    pub(super) fn path(self, pattern: &OsStr) -> PathBuf {
        let mut path = Vec::new();
        self.expand(pattern, &mut path);
        OsString::from_vec(path).into()
    }
}

/// Opens a file that several may append to, and makes its directory. The first of them empties it.
pub(super) fn open(path: &std::path::Path, is_first: bool) -> io::Result<File> {
    let open = || {
        path.parent().map_or(Ok(()), fs::create_dir_all)?;
        // A name such as /dev/stdout may stand for a log that the job was to add to.
        (is_first && !path.starts_with("/dev"))
            .then(|| File::create(path))
            .transpose()?;
        File::options().append(true).open(path)
    };
    open().map_err(|error| io::Error::new(error.kind(), format!("cannot write {path:?}: {error}")))
}
