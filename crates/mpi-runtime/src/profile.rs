//! Profiling: what the waits tell a [`Recorder`], and the way of its records to rank 0.

use std::fs::{self, File};
use std::io::{self, BufWriter};
use std::path::{self, Path, PathBuf};
use std::ptr::NonNull;
use std::sync::Arc;

use ctxid::ContextId;
use eager_rndv::{Context, Envelope, Pattern, Peer};
use mpi_comm::Traffic;
use mpi_profile::{Call, Findings, Recorder, Report};

use crate::startup::warn;
use crate::wait::Workers;
use crate::{Destination, Engine, Mode, Origin, Result, Runtime, Tag};

/// A communicator of one process has no second series of collectives, so this is free.
const CONTEXT: Context = Context(Traffic::Secondary.on(ContextId::SELF));

pub(crate) struct Profile {
    pub(crate) recorder: Arc<Recorder>,
    page: PathBuf,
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
    /// Counts the time until the result is dropped as one call of `function`, if the job is profiled.
    /// Outside such a call, only waits and fruitless tests are timed.
    #[inline]
    pub fn profile_call(&self, function: &'static str) -> Option<Call<'_>> {
        self.profile.as_ref()?.recorder.enter(function)
    }

    /// Whether `TENON_PROFILE` is set.
    pub fn is_profiled(&self) -> bool {
        self.profile.is_some()
    }

    /// Tells the recorder how a poll of the `workers` went.
    #[inline]
    pub(crate) fn note_poll(&self, workers: Workers, advanced: bool) {
        if let Some(profile) = &self.profile {
            self.record_poll(&profile.recorder, workers, advanced);
        }
    }

    #[cold]
    fn record_poll(&self, recorder: &Recorder, mut workers: Workers, advanced: bool) {
        let heard = |worker| self.look(worker, |core| core.engine.take_last_heard());
        match advanced {
            true => recorder.busy(workers.find_map(heard).map(|peer| peer.0)),
            false => recorder.idle(),
        }
    }

    /// Sends this rank's record to rank 0, which reports. A failure is told, and fails no job.
    pub(crate) fn report_profile(&self) {
        let Some(Profile { recorder, page }) = &self.profile else {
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
            // SAFETY: the record outlives the call. If rank 0 is lost, the rest of finalize says so.
            _ = unsafe {
                self.send_to(
                    Destination {
                        envelope,
                        worker: 0,
                    },
                    NonNull::from(&record[..]),
                    Mode::Synchronous,
                )
            };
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
        let origin = Origin { pattern, worker: 0 };
        let mut record = vec![
            0;
            self.search(origin, true, Engine::probe)?
                .map_or(0, |found| found.len)
        ];
        // SAFETY: the buffer outlives the call.
        unsafe { self.recv_from(origin, NonNull::from(&mut record[..])) }.map(|_| record)
    }
}
