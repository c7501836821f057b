//! Profiling: what the waits tell a [`Recorder`], and the way of its records to rank 0.

use std::fs::{self, File};
use std::io::{self, BufWriter};
use std::path::{self, Path, PathBuf};
use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use ctxid::ContextId;
use eager_rndv::{Context, Envelope, Pattern, Peer, Sending};
use mpi_comm::Traffic;
use mpi_profile::{Findings, Recorder, Report};

use crate::buffer::{Place, Source};
use crate::request::Kind;
use crate::startup::warn;
use crate::wait::Workers;
use crate::{Engine, MAX_WORKERS, Mode, Region, Result, Runtime, Tag};

/// A communicator of one process has no second series of collectives, so this is free.
const CONTEXT: Context = Context(Traffic::Secondary.on(ContextId::SELF));

pub(crate) struct Profile {
    pub(crate) recorder: Arc<Recorder>,
    page: PathBuf,
    /// Each worker's count of unexpected messages, at its latest poll that found something.
    unexpected: [AtomicU64; MAX_WORKERS],
}

impl Profile {
    /// Rank 0 tries the file now, so that a job does not run for hours before that fails.
    pub(crate) fn start(page: &Path, me: u32, size: u32) -> io::Result<Self> {
        let page = path::absolute(page)?;
        if me == 0 {
            let tried = unobtrusive::open(|| File::options().append(true).create(true).open(&page));
            tried.map_err(|error| io::Error::new(error.kind(), format!("{page:?}: {error}")))?;
        }
        Ok(Self {
            recorder: Arc::new(Recorder::new(me, size)),
            page,
            unexpected: Default::default(),
        })
    }

    pub(crate) fn observe(&self, engine: &mut Engine) {
        let recorder = self.recorder.clone();
        engine.observe_sends(move |to, len| recorder.sent(to.0, len));
    }
}

fn write(findings: &Findings, page: &Path) -> io::Result<()> {
    let timeline = page.with_extension("trace.json");
    fs::write(
        page,
        findings.page(&timeline.file_name().unwrap_or_default().to_string_lossy()),
    )?;
    findings.write_timeline(BufWriter::new(File::create(timeline)?))
}

impl Runtime {
    /// What measures this rank, if `TENON_PROFILE` is set. A binding [enters](Recorder::enter) each of its
    /// calls there. Otherwise only waits and fruitless tests are timed.
    pub fn recorder(&self) -> Option<&Arc<Recorder>> {
        self.profile.as_ref().map(|profile| &profile.recorder)
    }

    /// Tells the recorder how a poll of the `workers` went.
    #[inline]
    pub(crate) fn note_poll(&self, workers: Workers, advanced: bool) {
        if let Some(profile) = &self.profile {
            self.record_poll(profile, workers, advanced);
        }
    }

    #[cold]
    fn record_poll(&self, profile: &Profile, mut workers: Workers, advanced: bool) {
        let heard = |worker| {
            let (peer, count) = self.look(worker, |core| {
                (
                    core.engine.take_last_heard(),
                    core.engine.counters().unexpected,
                )
            });
            Some((
                peer?.0,
                profile.unexpected[usize::from(worker)].swap(count, Relaxed) == count,
            ))
        };
        match advanced.then(|| workers.find_map(heard)) {
            None => profile.recorder.idle(),
            Some(Some((peer, false))) => profile.recorder.interrupted(peer),
            Some(heard) => profile.recorder.busy(heard.map(|(peer, _)| peer)),
        }
    }

    /// Sends this rank's record to rank 0, which reports. A failure is told, and fails no job.
    ///
    /// It comes after the engines have closed, so that ranks which still wait for this one find that out. Its own
    /// waits must not do the same, and so are the engine's bare ones.
    pub(crate) fn report_profile(&self) {
        let Some(Profile { recorder, page, .. }) = &self.profile else {
            return;
        };
        let host = rustix::system::uname()
            .nodename()
            .to_string_lossy()
            .into_owned();
        let record = unobtrusive::open(|| recorder.finish(&host));
        if self.me > 0 {
            let envelope = Envelope {
                peer: Peer(0),
                context: CONTEXT,
                tag: Tag(0),
                word: 0,
            };
            // SAFETY: the record outlives the wait.
            let data = unsafe { Source::new(NonNull::from(&record[..])) };
            if let Sending::Pending(id) =
                self.with(|core| core.engine.send(envelope, data, Mode::Synchronous))
            {
                // If rank 0 is lost, the rest of finalize says so.
                _ = self.block_on(0, |core, _| core.collect(Kind::Send(id)));
            }
            return;
        }
        let mut report = Report::new(self.size);
        for record in [record]
            .into_iter()
            .chain((1..self.size).filter_map(|rank| self.receive_record(rank).ok()))
        {
            // The headline counts the ranks that are left out.
            _ = report.add(&record);
        }
        // A spawned job inherits the setting, and must not write over its parents' page.
        let page = match self.was_spawned() {
            true => page.with_extension(format!("{}.html", std::process::id())),
            false => page.clone(),
        };
        let findings = report.analyse();
        let ending = match unobtrusive::open(|| write(&findings, &page)) {
            Ok(()) => format!("The rest is in {}", page.display()),
            Err(error) => format!("Cannot write {page:?} and its timeline: {error}"),
        };
        warn(format_args!("profile of {findings}  {ending}"));
    }

    fn receive_record(&self, rank: u32) -> Result<Vec<u8>> {
        let pattern = Pattern {
            peer: Some(Peer(rank)),
            context: CONTEXT,
            tag: None,
        };
        let found = self.block_on(0, |core, _| core.attempt_search(pattern, Engine::probe))?;
        let mut record = vec![0; found.len];
        // SAFETY: the buffer is the receive's alone until the wait has ended.
        let place = unsafe { Place::of(Region::from(NonNull::from(&mut record[..]))) };
        let id = self.with(|core| core.engine.recv(pattern, place));
        self.block_on(0, |core, _| core.collect(Kind::Recv(id)))
            .map(|_| record)
    }
}
