//! Carrying output to one of our own streams, or towards the launcher.
//!
//! Each relay has a thread, so that a slow reader holds up the ranks that print but never the
//! supervisor.

use std::cell::RefCell;
use std::collections::HashSet;
use std::ffi::OsString;
use std::fs::File;
use std::io::{self, PipeReader, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::path::PathBuf;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, Sender, channel};
use std::time::Instant;

use rustix::event::{EventfdFlags, PollFd, PollFlags, eventfd};
use rustix::io::{Errno, retry_on_intr};

use super::lines::Merger;
use super::output::{self, Output, Writer};
use crate::wait::{input, is_ready, wait};

/// The ways into a relay for each stream. The relays end once the last clone is dropped.
#[derive(Clone)]
pub(super) struct Outputs {
    inlets: Rc<[Inlet]>,
    output: Output,
    /// The files that this host has emptied.
    opened: Rc<RefCell<HashSet<PathBuf>>>,
}

struct Inlet {
    news: Sender<News>,
    bell: Arc<OwnedFd>,
}

/// What a relay reads from, and where that goes.
struct Pipe {
    reader: PipeReader,
    file: Option<File>,
    goes_to_sink: bool,
}

enum News {
    /// A pipe, and what its lines are to start with.
    Writer(Pipe, Option<(OsString, Writer)>),
    JobOver,
}

pub(super) struct Relay<S> {
    sink: S,
    news: Receiver<News>,
    bell: Arc<OwnedFd>,
}

impl Outputs {
    /// Makes a relay to each of the `sinks`.
    pub(super) fn new<S>(sinks: Vec<S>, output: &Output) -> io::Result<(Self, Vec<Relay<S>>)> {
        let (mut inlets, mut relays) = (Vec::new(), Vec::new());
        for sink in sinks {
            let bell = Arc::new(eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?);
            let (sender, news) = channel();
            inlets.push(Inlet {
                news: sender,
                bell: bell.clone(),
            });
            relays.push(Relay { sink, news, bell });
        }
        let (inlets, output, opened) = (inlets.into(), output.clone(), Rc::default());
        Ok((
            Self {
                inlets,
                output,
                opened,
            },
            relays,
        ))
    }

    #[cfg(feature = "ssh")]
    pub(super) fn streams(&self) -> usize {
        self.inlets.len()
    }

    /// A pipe into each stream, for one `writer` or for lines that have been merged already.
    pub(super) fn open(&self, writer: Option<Writer>) -> io::Result<Vec<OwnedFd>> {
        (0..self.inlets.len())
            .map(|stream| self.open_one(stream, writer))
            .collect()
    }

    /// A pipe into stderr.
    pub(super) fn open_stderr(&self) -> io::Result<OwnedFd> {
        self.open_one(self.inlets.len() - 1, None)
    }

    fn open_one(&self, stream: usize, writer: Option<Writer>) -> io::Result<OwnedFd> {
        let path = writer
            .zip(self.output.own_file(stream))
            .map(|(writer, pattern)| writer.path(pattern));
        let open =
            |path: PathBuf| output::open(&path, self.opened.borrow_mut().insert(path.clone()));
        let (file, (reader, theirs)) = (path.map(open).transpose()?, io::pipe()?);
        let goes_to_sink = file.is_none() || self.output.copies;
        let label = writer.map(|writer| (self.output.prefix.clone(), writer));
        self.inlets[stream].tell(News::Writer(
            Pipe {
                reader,
                file,
                goes_to_sink,
            },
            label,
        ));
        Ok(theirs.into())
    }
}

impl Inlet {
    fn tell(&self, news: News) {
        // If the relay has ended, a new pipe is closed as the others were.
        let _ = self.news.send(news);
        let _ = rustix::io::write(&self.bell, &1u64.to_ne_bytes());
    }
}

impl Drop for Inlet {
    fn drop(&mut self) {
        self.tell(News::JobOver);
    }
}

impl<S: AsFd> Relay<S> {
    /// Relays until the job is over and every pipe is empty. Returns whether the output stops in
    /// the middle of a line.
    pub(super) fn run(self) -> io::Result<bool> {
        match self.relay() {
            // As in any pipeline: the pipes close, and ranks that go on printing get SIGPIPE.
            Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(false),
            outcome => outcome,
        }
    }

    fn relay(&self) -> io::Result<bool> {
        let (mut merger, mut buffer) = (Merger::default(), vec![0; 64 * 1024]);
        // Each writer's pipe, until it closes.
        let mut pipes: Vec<Option<Pipe>> = Vec::new();
        let mut is_over = false;
        while !is_over || pipes.iter().any(Option::is_some) {
            let open = (pipes.iter().enumerate()).filter(|&(writer, _)| merger.has_room(writer));
            let (writers, mut fds): (Vec<_>, Vec<_>) = open
                .filter_map(|(writer, pipe)| Some((writer, input(&pipe.as_ref()?.reader))))
                .unzip();
            fds.insert(0, input(&self.bell));
            wait(&mut fds, is_over.then(Instant::now).or(merger.deadline()))?;
            let ready: Vec<bool> = fds.iter().map(is_ready).collect();

            let now = Instant::now();
            for (writer, &has_input) in writers.into_iter().zip(&ready[1..]) {
                let pipe = pipes[writer].as_ref().expect("it was watched");
                let length = match has_input {
                    true => retry_on_intr(|| rustix::io::read(&pipe.reader, &mut buffer))?,
                    // The job ended before the poll, so this pipe really has nothing left.
                    false if is_over => 0,
                    false => continue,
                };
                (pipe.file.iter()).try_for_each(|mut file| file.write_all(&buffer[..length]))?;
                if pipe.goes_to_sink {
                    merger.handle_input(writer, &buffer[..length], now);
                }
                if length == 0 {
                    pipes[writer] = None;
                }
            }
            self.write(merger.poll_output(now))?;

            if ready[0] {
                rustix::io::read(&self.bell, &mut [0; 8])?;
                for news in self.news.try_iter() {
                    match news {
                        News::Writer(pipe, label) => {
                            pipes.push(Some(pipe));
                            merger.add_source(label);
                        }
                        News::JobOver => is_over = true,
                    }
                }
            }
        }
        Ok(merger.is_mid_line())
    }

    /// The sink may be inherited, and so non-blocking.
    fn write(&self, mut bytes: &[u8]) -> io::Result<()> {
        while !bytes.is_empty() {
            match retry_on_intr(|| rustix::io::write(&self.sink, bytes)) {
                Err(Errno::AGAIN) => wait(&mut [PollFd::new(&self.sink, PollFlags::OUT)], None)?,
                written => bytes = &bytes[written?..],
            }
        }
        Ok(())
    }
}
