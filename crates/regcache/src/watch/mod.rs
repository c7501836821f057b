//! Learning from the kernel when ordinary memory loses its pages.
//!
//! One [`Monitor`] per process reads userfaultfd's reports into a log, which each cache follows with
//! a [`Cursor`]. Reports alone are not enough, since an address can be mapped again before its
//! unmapping is reported, and `shmat` replaces pages with no report. So each use of a watched region
//! also asks the kernel, with [`Watch::verify`].

mod log;
mod maps;
mod monitor;
mod uffd;

use std::io;
use std::time::Duration;

use smallvec::{SmallVec, smallvec};

use crate::span::Span;
pub(crate) use monitor::{Cursor, Monitor};
pub(crate) use uffd::Verdict;

/// Checks that this process may watch memory, without starting to.
///
/// # Errors
///
/// Says why not. Caches then still work, but register ordinary memory for each use.
pub fn check_watching() -> io::Result<()> {
    uffd::Uffd::open()?;
    maps::open().map(drop)
}

/// Private anonymous pages whose changes the monitor hears of.
pub(crate) struct Watch {
    monitor: &'static Monitor,
    /// The pages, cut where the kernel's mappings meet: it answers for one mapping at a time.
    pieces: SmallVec<[Span; 1]>,
}

impl Watch {
    /// Starts watching `pages`, unless some of them can change unreported or have another watcher.
    pub(crate) fn new(monitor: &'static Monitor, pages: Span, wait: Duration) -> Option<Self> {
        let uffd = monitor.uffd();
        if uffd.probe(pages, wait) == Verdict::Watched {
            // This changes nothing, but fails if the watcher is another userfaultfd.
            uffd.register(pages).ok()?;
            return Some(Self {
                monitor,
                pieces: smallvec![pages],
            });
        }
        // Watching part of a mapping would split it, which makes its owner's `mremap` fail.
        let mappings = maps::private_anonymous(pages)?;
        for &mapping in &mappings {
            match uffd.probe(mapping, wait) {
                Verdict::Watched => {}
                Verdict::Unwatched => monitor.announce_adoption(mapping),
                Verdict::Unknown => return None,
            }
            uffd.register(mapping).ok()?;
        }
        let pieces = mappings
            .iter()
            .filter_map(|mapping| mapping.intersection(pages))
            .collect();
        Some(Self { monitor, pieces })
    }

    /// Asks whether `span` is still watched. If it is, every change made to it so far has been read
    /// by the monitor.
    pub(crate) fn verify(&self, span: Span, wait: Duration) -> Verdict {
        let pieces = self
            .pieces
            .iter()
            .filter_map(|piece| piece.intersection(span.pages()));
        let mut verdicts = pieces.map(|piece| self.monitor.uffd().probe(piece, wait));
        verdicts
            .find(|&verdict| verdict != Verdict::Watched)
            .unwrap_or(Verdict::Watched)
    }

    pub(crate) fn monitor(&self) -> &'static Monitor {
        self.monitor
    }
}
