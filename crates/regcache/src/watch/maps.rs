//! What kind of memory lies at an address.

use std::fs::File;
use std::io::{self, BufRead, BufReader};

use smallvec::SmallVec;

use crate::span::Span;

/// The list of mappings. That of `/proc/self` is empty once the main thread has exited.
pub(super) fn open() -> io::Result<File> {
    let path = "/proc/thread-self/maps";
    unobtrusive::open(|| File::open(path))
        .map_err(|e| io::Error::new(e.kind(), format!("cannot read {path}: {e}")))
}

/// The whole mappings that hold `pages`, if they leave no hole and no file backs any of them.
///
/// A file's pages go unreported when it is truncated or has a hole punched, perhaps by another
/// process. To the kernel, shared memory and hugetlb pages are files too.
pub(super) fn private_anonymous(pages: Span) -> Option<SmallVec<[Span; 1]>> {
    let mut mappings = SmallVec::new();
    let mut next = pages.start;
    for line in BufReader::new(open().ok()?).split(b'\n') {
        let (mapping, anonymous) = parse(&String::from_utf8_lossy(&line.ok()?))?;
        if mapping.end <= next {
            continue;
        }
        if mapping.start > next || !anonymous {
            break;
        }
        mappings.push(mapping);
        next = mapping.end;
        if next >= pages.end {
            return Some(mappings);
        }
    }
    None
}

/// Reads `start-end rights offset device inode path`.
fn parse(line: &str) -> Option<(Span, bool)> {
    let mut fields = line.split_ascii_whitespace();
    let (start, end) = fields.next()?.split_once('-')?;
    let address = |hex| usize::from_str_radix(hex, 16).ok();
    let (rights, device, inode) = (fields.next()?, fields.nth(1)?, fields.next()?);
    let anonymous = rights.ends_with('p') && device == "00:00" && inode == "0";
    Some((
        Span {
            start: address(start)?,
            end: address(end)?,
        },
        anonymous,
    ))
}
