//! One `epoll` over every socket and a timer, so that there is one descriptor to sleep on.

use std::io;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::Duration;

use eager_rndv::Peer;
use rustix::event::epoll::{self, EventData, EventFlags};
use rustix::time::{self, Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags, Timespec};
use smallvec::SmallVec;

/// How often timeouts are checked while there are any.
const TICK: Duration = Duration::from_millis(200);

const BATCH: usize = 32;

/// What may need attention.
#[derive(Clone, Copy)]
pub(super) enum Source {
    Timer,
    Listener(u32),
    Caller(u32),
    Call(Peer),
    Link(Peer),
}

impl Source {
    fn encode(self) -> EventData {
        let (kind, number) = match self {
            Self::Timer => (0, 0),
            Self::Listener(index) => (1, index),
            Self::Caller(id) => (2, id),
            Self::Call(peer) => (3, peer.0),
            Self::Link(peer) => (4, peer.0),
        };
        EventData::new_u64(kind << 32 | u64::from(number))
    }

    fn decode(data: EventData) -> Self {
        let number = data.u64() as u32;
        match data.u64() >> 32 {
            0 => Self::Timer,
            1 => Self::Listener(number),
            2 => Self::Caller(number),
            3 => Self::Call(Peer(number)),
            _ => Self::Link(Peer(number)),
        }
    }
}

pub(super) struct Poller {
    epoll: OwnedFd,
    timer: OwnedFd,
    ticking: bool,
}

impl Poller {
    pub(super) fn new() -> io::Result<Self> {
        let poller = Self {
            epoll: epoll::create(epoll::CreateFlags::CLOEXEC)?,
            timer: time::timerfd_create(
                TimerfdClockId::Monotonic,
                TimerfdFlags::CLOEXEC | TimerfdFlags::NONBLOCK,
            )?,
            ticking: false,
        };
        poller.watch(&poller.timer, Source::Timer)?;
        Ok(poller)
    }

    pub(super) fn descriptor(&self) -> BorrowedFd<'_> {
        self.epoll.as_fd()
    }

    pub(super) fn watch(&self, fd: impl AsFd, source: Source) -> io::Result<()> {
        Ok(epoll::add(
            &self.epoll,
            fd,
            source.encode(),
            EventFlags::IN,
        )?)
    }

    /// Makes a watched socket `peer`'s link, which may also wait for room to send.
    pub(super) fn watch_link(&self, fd: impl AsFd, peer: Peer, for_room: bool) -> io::Result<()> {
        let mut flags = EventFlags::IN;
        flags.set(EventFlags::OUT, for_room);
        let data = Source::Link(peer).encode();
        Ok(epoll::modify(&self.epoll, fd, data, flags)?)
    }

    /// Closing is not enough, since a forked child may hold the socket too.
    pub(super) fn forget(&self, fd: impl AsFd) {
        // Fails only if it was not watched.
        let _ = epoll::delete(&self.epoll, fd);
    }

    pub(super) fn ready(&self) -> SmallVec<[Source; BATCH]> {
        let mut events = [MaybeUninit::uninit(); BATCH];
        // Fails only if interrupted.
        let events = epoll::wait(&self.epoll, &mut events, Some(&Timespec::default()));
        let events = events.iter().flat_map(|(events, _)| events.iter());
        events.map(|event| Source::decode(event.data)).collect()
    }

    /// Asks for one [`Source::Timer`] soon.
    #[inline]
    pub(super) fn want_tick(&mut self) {
        if !self.ticking {
            self.set_timer(TICK);
        }
    }

    pub(super) fn ticked(&mut self) {
        self.set_timer(Duration::ZERO);
    }

    fn set_timer(&mut self, after: Duration) {
        self.ticking = !after.is_zero();
        let once = Itimerspec {
            it_interval: Timespec::default(),
            it_value: after.try_into().expect("a tick is short"),
        };
        time::timerfd_settime(&self.timer, TimerfdTimerFlags::empty(), &once)
            .expect("our own timer can be set");
    }
}
