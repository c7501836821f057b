//! Measuring one rank.

use std::cell::Cell;
use std::marker::PhantomData;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Instant, UNIX_EPOCH};

use rustc_hash::FxHashMap;

use crate::Nanos;
use crate::record::{Cost, Record, Site, Traffic, group_size};
use crate::samples::{Samples, State};
use crate::stack::Stack;
use crate::timeline::{Span, Timeline};

/// The most samples, and calls on the timeline: of a whole job, and of one rank.
const SAMPLES: [usize; 2] = [1 << 22, 8192];
const SPANS: [usize; 2] = [1 << 19, 1 << 15];
/// What each rank gets of either, however large the job.
const FEWEST: usize = 32;
/// Further call sites count as their function's alone.
const MOST_STACKS: usize = 2048;
/// How many frames tell one call site from another.
const FRAMES: usize = 3;

/// The call that a thread is in.
#[derive(Clone, Copy, Default)]
struct Open {
    start: Nanos,
    /// When it last found something to do.
    active: Nanos,
    /// Its first and latest fruitless poll since then.
    idle: Option<(Nanos, Nanos)>,
    waiting: Nanos,
    bytes: u64,
    /// Whether samples wait for its site.
    is_sampled: bool,
    /// Whether it is the one of this rank's calls that counts for the rank's own time.
    leads: bool,
    has_missed: bool,
    /// The sender of the latest message that nothing was waiting for.
    stray: Option<u32>,
}

thread_local! {
    static OPEN: Cell<Option<Open>> = const { Cell::new(None) };
}

/// One rank's measurements. Any of its threads may use it.
///
/// Hold a [`Call`] for each call of the program's. Inside it, say after each poll whether that was
/// [`idle`](Self::idle) or [`busy`](Self::busy). Time from one idle poll to the next is waiting, the rest
/// of a call is moving data, and all else is computing.
pub struct Recorder {
    clock: Box<dyn Fn() -> Nanos + Send + Sync>,
    ranks: u32,
    /// Copies of two facts of the tables, so that most polls take no lock.
    due: AtomicU64,
    awaits_peer: AtomicBool,
    has_leader: AtomicBool,
    tables: Mutex<Tables>,
}

#[derive(Default)]
struct Tables {
    /// Its `end` is that of the latest call that led, so that the calls of threads that overlap count once.
    record: Record,
    functions: FxHashMap<&'static str, u16>,
    sites: FxHashMap<(u16, Stack), u16>,
    /// Since when there are samples of waits that no poll has ended yet.
    unheard_since: Option<Nanos>,
}

/// A call in progress on this thread, until it is dropped.
#[must_use]
pub struct Call<'a>(&'a Recorder, &'static str, PhantomData<*const ()>);

impl Recorder {
    /// Starts to measure `rank` of `ranks`.
    pub fn new(rank: u32, ranks: u32) -> Self {
        // The wall clock says how the hosts' times relate, but it can jump.
        let (origin, start) = (UNIX_EPOCH.elapsed().unwrap_or_default(), Instant::now());
        Self::with_clock(rank, ranks, move || {
            (origin + start.elapsed()).as_nanos() as Nanos
        })
    }

    /// The same, on a clock of nanoseconds that all ranks share and that never goes back.
    pub fn with_clock(
        rank: u32,
        ranks: u32,
        clock: impl Fn() -> u64 + Send + Sync + 'static,
    ) -> Self {
        let (start, ranks) = (clock(), ranks.max(1));
        let room = |[of_job, of_rank]: [usize; 2]| (of_job / ranks as usize).clamp(FEWEST, of_rank);
        let record = Record {
            rank,
            start,
            end: start,
            samples: Samples::new(start, room(SAMPLES)),
            timeline: Timeline::new(room(SPANS)),
            sent: vec![Traffic::default(); ranks.div_ceil(group_size(ranks)) as usize],
            sizes: vec![Traffic::default(); 1 + usize::BITS as usize],
            ..Record::default()
        };
        Self {
            clock: Box::new(clock),
            ranks,
            due: record.samples.due().into(),
            awaits_peer: false.into(),
            has_leader: false.into(),
            tables: Mutex::new(Tables {
                record,
                ..Tables::default()
            }),
        }
    }

    /// Begins a call of `function`, unless this thread is in one already.
    pub fn enter(&self, function: &'static str) -> Option<Call<'_>> {
        OPEN.get().is_none().then(|| {
            let start = (self.clock)();
            let mut open = Open {
                start,
                active: start,
                ..Open::default()
            };
            self.try_to_lead(&mut open);
            OPEN.set(Some(open));
            Call(self, function, PhantomData)
        })
    }

    /// Notes a poll that found nothing, or the end of a sleep that followed one.
    pub fn idle(&self) {
        let now = (self.clock)();
        change(|open| {
            self.try_to_lead(open);
            (open.idle, open.has_missed) = (
                Some((open.idle.map_or(now, |(since, _)| since), now)),
                false,
            );
        });
    }

    /// Notes that a test or probe has found nothing, so that all of its time was waiting.
    pub fn missed(&self) {
        change(|open| (open.idle, open.has_missed) = (Some((open.active, (self.clock)())), true));
    }

    /// Notes a poll that found something, and the rank that it came from, if any.
    pub fn busy(&self, heard: Option<u32>) {
        change(|open| self.resume(open, None));
        self.blame(heard);
    }

    /// Notes a poll that found a message `from` a rank that no receive was waiting for. That rank is blamed
    /// only if the call ends with nothing more, as a probe does.
    pub fn interrupted(&self, from: u32) {
        change(|open| self.resume(open, Some(from)));
    }

    fn resume(&self, open: &mut Open, stray: Option<u32>) {
        self.end_wait(open);
        (open.active, open.stray) = ((self.clock)(), stray);
    }

    fn try_to_lead(&self, open: &mut Open) {
        open.leads = open.leads || !self.has_leader.swap(true, Relaxed);
    }

    /// Puts the waits so far down to the rank that was `heard`.
    fn blame(&self, heard: Option<u32>) {
        if self.awaits_peer.load(Relaxed) {
            let tables = &mut *self.tables();
            let since = tables.unheard_since.take().unwrap_or(Nanos::MAX);
            let unheard = tables
                .record
                .samples
                .since(since)
                .filter(|it| it.state == State::Waiting(None));
            unheard.for_each(|sample| sample.state = State::Waiting(heard));
            self.awaits_peer.store(false, Relaxed);
        }
    }

    /// Notes a message of `len` bytes to the rank `to`, which may be one of another job.
    pub fn sent(&self, to: u32, len: usize) {
        let message = Traffic {
            messages: 1,
            bytes: len as u64,
        };
        change(|open| open.bytes += message.bytes);
        let record = &mut self.tables().record;
        let (group, bits) = (
            to / group_size(self.ranks),
            usize::BITS - len.leading_zeros(),
        );
        let cells = [
            record
                .sent
                .get_mut(group as usize)
                .filter(|_| to < self.ranks),
            record.sizes.get_mut(bits as usize),
        ];
        cells
            .into_iter()
            .flatten()
            .for_each(|cell| *cell += message);
    }

    /// Ends the measurement, and returns it for [`Report::add`](crate::Report::add).
    pub fn finish(&self, host: &str) -> Vec<u8> {
        drop(self.enter("MPI_Finalize"));
        let tables = &mut *self.tables();
        let record = &mut tables.record;
        record.host = host.into();
        record.sites = vec![Site::default(); tables.sites.len()];
        for (&(function, stack), &index) in &tables.sites {
            let function = record.functions[usize::from(function)].0.clone();
            record.sites[usize::from(index)] = Site {
                function,
                frames: stack.describe(FRAMES),
            };
        }
        postcard::to_stdvec(record).expect("a record can be encoded")
    }

    fn end_wait(&self, open: &mut Open) {
        let Some((since, until)) = open.idle.take() else {
            return;
        };
        open.waiting += until - since;
        if open.leads && self.due.load(Relaxed) < until {
            let tables = &mut *self.tables();
            self.sample(tables, open, since);
            tables.record.samples.fill(until, State::Waiting(None));
            // In a loop of tests, a later call hears from the rank that was awaited.
            tables.unheard_since.get_or_insert(since);
            self.awaits_peer.store(true, Relaxed);
            self.due.store(tables.record.samples.due(), Relaxed);
        }
    }

    /// Takes the samples up to a `time` at which the call was moving data.
    fn sample(&self, tables: &mut Tables, open: &mut Open, time: Nanos) {
        tables.record.samples.fill(open.start, State::Computing);
        tables.record.samples.fill(time, State::Moving);
        self.due.store(tables.record.samples.due(), Relaxed);
        open.is_sampled = true;
    }

    fn leave(&self, name: &'static str, mut open: Open) {
        let end = (self.clock)();
        open.idle = open
            .idle
            .map(|(since, until)| (since, if open.has_missed { end } else { until }));
        self.try_to_lead(&mut open);
        self.end_wait(&mut open);
        open.stray.inspect(|_| self.blame(open.stray));
        let stack =
            (open.is_sampled || open.leads && self.due.load(Relaxed) < end).then(Stack::capture);
        let tables = &mut *self.tables();
        let (length, waiting) = (end - open.start, open.waiting);
        let function = *tables.functions.entry(name).or_insert_with(|| {
            tables.record.functions.push((name.into(), Cost::default()));
            tables.record.functions.len() as u16 - 1
        });
        if let Some(stack) = stack {
            self.sample(tables, &mut open, end);
            tables.name_site(function, stack);
        }
        let record = &mut tables.record;
        record.functions[usize::from(function)].1 += Cost {
            calls: 1,
            time: length,
            waiting,
            bytes: open.bytes,
        };
        record.timeline.add(Span {
            function,
            start: open.start,
            length,
            waiting,
        });
        if open.leads {
            let new = length.min(end.saturating_sub(record.end));
            record.waiting += waiting.min(new);
            record.moving += new.saturating_sub(waiting);
            record.end = record.end.max(end);
            self.has_leader.store(false, Relaxed);
        }
    }

    fn tables(&self) -> MutexGuard<'_, Tables> {
        self.tables.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Tables {
    /// Gives the latest samples their site.
    fn name_site(&mut self, function: u16, stack: Stack) {
        let count = self.sites.len();
        let has_room = count < MOST_STACKS || self.sites.contains_key(&(function, stack));
        let stack = if has_room { stack } else { Stack::default() };
        let site = *self.sites.entry((function, stack)).or_insert(count as u16);
        let unnamed =
            (self.record.samples.taken.iter_mut().rev()).take_while(|it| it.site.is_none());
        unnamed.for_each(|sample| sample.site = Some(site));
    }
}

/// Changes this thread's call, if it is in one.
fn change(edit: impl FnOnce(&mut Open)) {
    if let Some(mut open) = OPEN.get() {
        edit(&mut open);
        OPEN.set(Some(open));
    }
}

impl Drop for Call<'_> {
    fn drop(&mut self) {
        OPEN.take().inspect(|&open| self.0.leave(self.1, open));
    }
}
