//! The thread that reads the kernel's reports.
//!
//! A thread that frees watched memory is held in the kernel until its report is read, perhaps
//! inside the allocator and with any lock taken. So the monitor neither allocates nor locks.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicPtr, AtomicU64};
use std::sync::{Mutex, PoisonError};
use std::{io, process, ptr, thread};

use rustix::io::Errno;

use super::log::Log;
use super::uffd::Uffd;
use crate::span::Span;

pub(crate) struct Monitor {
    uffd: Uffd,
    /// Odd from before a report is read until it is logged, since reading it is what lets the
    /// freeing thread go on. It starts odd, until the thread has finished starting.
    phase: AtomicU64,
    /// Written by the monitor's thread.
    reports: Log,
    /// Mappings that are about to be watched. Whatever is cached at their addresses lost its own
    /// mapping unreported, and must go before the new one makes it look watched again.
    adoptions: Log,
    /// Orders the writers of `adoptions`. The monitor's thread never takes it.
    adopting: Mutex<()>,
}

/// A process's one attempt to start a monitor.
struct Start {
    process: u32,
    monitor: std::sync::OnceLock<io::Result<&'static Monitor>>,
}

impl Monitor {
    /// This process's monitor, which starts at the first call and runs until the process ends.
    pub(crate) fn get() -> Result<&'static Self, &'static io::Error> {
        // A forked child inherits the descriptor, but neither the thread nor the watching, so it
        // starts anew. No lock guards this, since the child could inherit it taken.
        static CURRENT: AtomicPtr<Start> = AtomicPtr::new(ptr::null_mut());
        let process = process::id();
        loop {
            let current = CURRENT.load(SeqCst);
            // SAFETY: it is null or leaked.
            if let Some(start) = unsafe { current.as_ref() }.filter(|s| s.process == process) {
                return start.monitor.get_or_init(Self::start).as_ref().copied();
            }
            let start = Box::leak(Box::new(Start {
                process,
                monitor: Default::default(),
            }));
            let _ = CURRENT.compare_exchange(current, start, SeqCst, SeqCst);
        }
    }

    fn start() -> io::Result<&'static Self> {
        let monitor = &*Box::leak(Box::new(Self {
            uffd: Uffd::open()?,
            phase: 1.into(),
            reports: Log::new(),
            adoptions: Log::new(),
            adopting: Mutex::new(()),
        }));
        unobtrusive::spawn("regcache", || monitor.run())?;
        // Starting a thread allocates, so nothing may be watched until that is over.
        monitor.await_logging();
        Ok(monitor)
    }

    fn run(&self) {
        self.phase.fetch_add(1, SeqCst);
        while self.uffd.wait() {
            self.phase.fetch_add(1, SeqCst);
            let read = self.uffd.read(|span| self.reports.push(span));
            self.phase.fetch_add(1, SeqCst);
            if !matches!(read, Ok(()) | Err(Errno::AGAIN | Errno::INTR)) {
                break;
            }
        }
    }

    /// Waits until every report that has been read is in the log.
    fn await_logging(&self) {
        let phase = self.phase.load(SeqCst);
        while phase % 2 == 1 && self.phase.load(SeqCst) == phase {
            thread::yield_now();
        }
    }

    pub(super) fn uffd(&self) -> &Uffd {
        &self.uffd
    }

    pub(super) fn announce_adoption(&self, mapping: Span) {
        let _writer = self.adopting.lock().unwrap_or_else(PoisonError::into_inner);
        self.adoptions.push(mapping);
    }
}

/// How far one cache has followed the monitor's logs. Only the holder of its lock advances it.
#[derive(Default)]
pub(crate) struct Cursor {
    reports: AtomicU64,
    adoptions: AtomicU64,
}

impl Cursor {
    /// Whether everything that the monitor has read so far has been followed.
    pub(crate) fn is_current(&self, monitor: &Monitor) -> bool {
        monitor.await_logging();
        self.reports.load(SeqCst) == monitor.reports.head()
            && self.adoptions.load(SeqCst) == monitor.adoptions.head()
    }

    /// Visits every range that has changed since the last call.
    pub(crate) fn follow(&self, monitor: &Monitor, mut changed: impl FnMut(Span)) {
        monitor.await_logging();
        monitor.reports.follow(&self.reports, &mut changed);
        self.follow_adoptions(monitor, changed);
    }

    pub(crate) fn follow_adoptions(&self, monitor: &Monitor, changed: impl FnMut(Span)) {
        monitor.adoptions.follow(&self.adoptions, changed);
    }
}
