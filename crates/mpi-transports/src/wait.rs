//! Waiting: spin while an answer is likely soon, then give the core away.

use std::cell::Cell;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::{Duration, Instant};

use eager_rndv::Transport;
use rustix::event::{EventfdFlags, PollFd, PollFlags, Timespec, epoll, eventfd};
use rustix::io::Errno;
use smallvec::SmallVec;

/// How long to yield before sleeping. Well above the time that a sleeper takes
/// to wake, or two peers would send each other to sleep in turn.
const YIELDING: Duration = Duration::from_millis(2);

/// A yield that takes this long has given a whole time slice to a process that does not yield back.
const LOST_SLICE: Duration = Duration::from_millis(1);
/// For so long after that, waits poll on in place of yielding, and sleep sooner. A sleeper that wakes gets
/// its core back at once, and at the moment when its peer is running too.
const DISTRUST: Duration = Duration::from_millis(200);
const POLLING: Duration = Duration::from_micros(200);

thread_local! {
    /// When this thread last lost a slice.
    static LAST_LOSS: Cell<Option<Instant>> = const { Cell::new(None) };
}

/// Paces one wait. Make a new one whenever a poll bears fruit.
///
/// ```
/// let work = std::thread::spawn(|| 6 * 7);
/// let mut backoff = mpi_transports::Backoff::new(false);
/// while !work.is_finished() && backoff.snooze() {}
/// // If that was not long enough, this sleeps.
/// assert_eq!(work.join().unwrap(), 42);
/// ```
#[derive(Debug)]
pub struct Backoff {
    spins_left: u32,
    crowded: bool,
    yielding_since: Option<Instant>,
}

impl Backoff {
    /// The fruitless polls before the first yield: some tens of microseconds.
    pub const SPINS: u32 = 4096;

    /// A `crowded` process does not spin, since the peer that it waits for may
    /// need its core. See [`Placement::is_crowded`](crate::Placement::is_crowded).
    #[inline]
    pub fn new(crowded: bool) -> Self {
        Self {
            spins_left: if crowded { 0 } else { Self::SPINS },
            crowded,
            yielding_since: None,
        }
    }

    /// Pauses after a fruitless poll. Returns `false` once it is time to sleep.
    #[inline]
    pub fn snooze(&mut self) -> bool {
        self.spin() || self.give_way()
    }

    /// Counts a fruitless poll. Returns `false` once it is time to give the core away.
    #[inline]
    pub fn spin(&mut self) -> bool {
        let spinning = self.spins_left > 0;
        self.spins_left -= u32::from(spinning);
        spinning
    }

    #[inline(never)]
    fn give_way(&mut self) -> bool {
        let before = Instant::now();
        let since = *self.yielding_since.get_or_insert(before);
        // On a crowded host the slice has most likely gone to a peer, which needed it.
        if !self.crowded && LAST_LOSS.get().is_some_and(|loss| before - loss < DISTRUST) {
            return before - since < POLLING;
        }
        std::thread::yield_now();
        let after = Instant::now();
        if after - before >= LOST_SLICE {
            LAST_LOSS.set(Some(after));
        }
        after - since < YIELDING
    }
}

/// One `epoll` over a transport's descriptors. It borrows nothing, so a thread
/// can sleep in it while others use the transport.
///
/// ```
/// use eager_rndv::Transport;
/// use mpi_transports::{Loopback, Sleeper};
///
/// let mut transport = Loopback::default();
/// let sleeper = Sleeper::new(&transport)?;
/// std::thread::scope(|scope| {
///     scope.spawn(|| sleeper.wake());
///     if transport.arm() {
///         sleeper.sleep(transport.deadline());
///     }
///     transport.disarm();
/// });
/// # Ok::<(), std::io::Error>(())
/// ```
#[derive(Debug)]
pub struct Sleeper {
    epoll: OwnedFd,
    alarm: OwnedFd,
}

impl Sleeper {
    /// A sleeper for `transport`.
    pub fn new(transport: &impl Transport) -> io::Result<Self> {
        let flags = EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK;
        let sleeper = Self {
            epoll: unobtrusive::open(|| epoll::create(epoll::CreateFlags::CLOEXEC))?,
            alarm: unobtrusive::open(|| eventfd(0, flags))?,
        };
        sleeper.watch(&sleeper.alarm)?;
        transport
            .descriptors()
            .into_iter()
            .try_for_each(|fd| sleeper.watch(fd))?;
        Ok(sleeper)
    }

    /// Also ends sleep whenever `fd` is readable.
    pub fn watch(&self, fd: impl AsFd) -> io::Result<()> {
        Ok(epoll::add(
            &self.epoll,
            fd,
            epoll::EventData::new_u64(0),
            epoll::EventFlags::IN,
        )?)
    }

    /// Sleeps until there is a reason to poll: call it between the transport's
    /// `arm` and `disarm`, with its `deadline`. It may return early.
    pub fn sleep(&self, deadline: Option<Instant>) {
        Self::sleep_on_all(&[self], deadline);
    }

    /// As [`sleep`](Self::sleep), until any of the `sleepers` has a reason to poll.
    pub fn sleep_on_all(sleepers: &[&Self], deadline: Option<Instant>) {
        sleep_on(sleepers.iter().map(|sleeper| sleeper.as_fd()), deadline);
        for sleeper in sleepers {
            // Fails only if the alarm has not rung.
            let _ = rustix::io::read(&sleeper.alarm, &mut [0; 8]);
        }
    }

    /// Ends the current sleep, or else the next, from another thread.
    pub fn wake(&self) {
        // Fails only if the alarm is ringing already.
        let _ = rustix::io::write(&self.alarm, &1u64.to_ne_bytes());
    }
}

/// It is readable while a [`sleep`](Self::sleep) would return at once.
impl AsFd for Sleeper {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.epoll.as_fd()
    }
}

/// Sleeps until one of the `descriptors` is readable, and says which are. It returns early at
/// the `deadline`, or for a signal.
///
/// ```
/// use std::{io::Write, os::fd::AsFd};
///
/// let ((quiet, _unused), (busy, mut writer)) = (std::io::pipe()?, std::io::pipe()?);
/// writer.write_all(b"!")?;
/// let readable = mpi_transports::sleep_on([quiet.as_fd(), busy.as_fd()].into_iter(), None);
/// assert_eq!(*readable, [false, true]);
/// # Ok::<(), std::io::Error>(())
/// ```
pub fn sleep_on<'a>(
    descriptors: impl Iterator<Item = BorrowedFd<'a>>,
    deadline: Option<Instant>,
) -> impl std::ops::Deref<Target = [bool]> {
    let left = deadline.map(|deadline| deadline.saturating_duration_since(Instant::now()));
    let timeout = left.and_then(|left| Timespec::try_from(left).ok());
    let watched = descriptors.map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN));
    let mut watched: SmallVec<[_; 8]> = watched.collect();
    match rustix::event::poll(&mut watched, timeout.as_ref()) {
        Ok(_) | Err(Errno::INTR | Errno::NOMEM) => {}
        Err(error) => panic!("polling our own descriptors failed: {error}"),
    }
    SmallVec::<[_; 8]>::from_iter(watched.iter().map(|fd| !fd.revents().is_empty()))
}
