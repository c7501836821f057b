//! Carrying the ranks' output to one of our own streams.
//!
//! Each relay has a thread, so that a slow reader holds up the ranks that print but never the
//! supervisor.

use std::io::{self, PipeReader};
use std::os::fd::{BorrowedFd, OwnedFd};
use std::time::Instant;

use rustix::event::{PollFd, PollFlags};
use rustix::io::{Errno, retry_on_intr};
use rustix::stdio::{stderr, stdout};

use super::lines::Merger;
use crate::wait::{input, is_ready, wait};

pub(super) struct Relay {
    sink: BorrowedFd<'static>,
    /// How many of the writers, from the first, have their lines labelled.
    labelled: usize,
    /// Each writer's pipe, until it closes.
    pipes: Vec<Option<PipeReader>>,
}

impl Relay {
    /// One relay for each stream, or one for both if they are the same file, where lines of one
    /// could otherwise tear lines of the other.
    pub(super) fn count() -> usize {
        let identity = |fd| rustix::fs::fstat(fd).map(|file| (file.st_dev, file.st_ino));
        1 + usize::from(identity(stdout()) != identity(stderr()))
    }

    /// The writers are the ranks, and after them the launcher.
    pub(super) fn for_stdout_and_stderr(ranks: usize, labels: bool) -> Vec<Self> {
        let sinks = [stdout(), stderr()].into_iter().take(Self::count());
        sinks
            .map(|sink| Self {
                sink,
                labelled: if labels { ranks } else { 0 },
                pipes: (0..=ranks).map(|_| None).collect(),
            })
            .collect()
    }

    /// Returns the end of a pipe for `writer` to write to.
    pub(super) fn open(&mut self, writer: usize) -> io::Result<OwnedFd> {
        let (ours, theirs) = io::pipe()?;
        self.pipes[writer] = Some(ours);
        Ok(theirs.into())
    }

    /// Relays until every pipe has closed, or is empty after `job_over` has closed.
    /// Returns whether the output stops in the middle of a line.
    pub(super) fn run(mut self, job_over: &PipeReader) -> io::Result<bool> {
        match self.relay(job_over) {
            // As in any pipeline: the pipes close, and ranks that go on printing get SIGPIPE.
            Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(false),
            outcome => outcome,
        }
    }

    fn relay(&mut self, job_over: &PipeReader) -> io::Result<bool> {
        let mut merger = Merger::new(self.pipes.len(), self.labelled);
        let mut buffer = vec![0; 64 * 1024];
        while self.pipes.iter().any(Option::is_some) {
            let open = self
                .pipes
                .iter()
                .enumerate()
                .filter(|&(rank, _)| merger.has_room(rank));
            let (ranks, mut fds): (Vec<_>, Vec<_>) = open
                .filter_map(|(rank, pipe)| Some((rank, input(pipe.as_ref()?))))
                .unzip();
            // Polled first, so that a pipe found empty after it really has nothing left.
            fds.insert(0, input(job_over));
            wait(&mut fds, merger.deadline())?;
            let ready: Vec<bool> = fds.iter().map(is_ready).collect();

            let now = Instant::now();
            for (rank, &has_input) in ranks.into_iter().zip(&ready[1..]) {
                let length = match &self.pipes[rank] {
                    Some(pipe) if has_input => {
                        retry_on_intr(|| rustix::io::read(pipe, &mut buffer))?
                    }
                    _ if ready[0] => 0,
                    _ => continue,
                };
                merger.handle_input(rank, &buffer[..length], now);
                if length == 0 {
                    self.pipes[rank] = None;
                }
            }
            self.write(merger.poll_output(now))?;
        }
        Ok(merger.is_mid_line())
    }

    /// The sink is inherited, and may be non-blocking.
    fn write(&self, mut bytes: &[u8]) -> io::Result<()> {
        while !bytes.is_empty() {
            match retry_on_intr(|| rustix::io::write(self.sink, bytes)) {
                Err(Errno::AGAIN) => wait(&mut [PollFd::new(&self.sink, PollFlags::OUT)], None)?,
                written => bytes = &bytes[written?..],
            }
        }
        Ok(())
    }
}
