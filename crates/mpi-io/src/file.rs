//! An open file, and all that a rank can do with it alone.

use std::io::SeekFrom;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use collectives::Rank;

use crate::disk::Disk;
use crate::error::ensure;
use crate::pointer::SharedPointer;
use crate::stream::Stream;
use crate::transfer::Transfer;
use crate::view::{LAST_OFFSET, Tiling};
use crate::{Access, At, Class, Counters, Direction, Error, Hints, Mode, Result, View, lock};

/// One rank's handle of a file that a group has [opened](Self::open). Threads may share it.
///
/// The methods that return a [`Call`](crate::Call) are collective. The others need no other rank.
pub struct File(pub(crate) Arc<Shared>);

/// What the handle shares with its calls.
pub(crate) struct Shared {
    pub(crate) disk: Disk,
    pub(crate) path: PathBuf,
    pub(crate) mode: Mode,
    pub(crate) me: Rank,
    pub(crate) ranks: u32,
    /// The size of the file system's blocks or stripes.
    pub(crate) block: u32,
    pub(crate) shared: Mutex<SharedPointer>,
    pub(crate) state: Mutex<State>,
}

pub(crate) struct State {
    pub(crate) tiling: Arc<Tiling>,
    /// The individual pointer, in etypes.
    pub(crate) position: u64,
    pub(crate) hints: Hints,
    pub(crate) is_atomic: bool,
    /// The split access that has begun, and the bytes that it moved.
    pub(crate) split: Option<(Direction, usize)>,
    pub(crate) scratch: Option<crate::two_phase::Scratch>,
}

impl File {
    /// Its absolute path.
    pub fn path(&self) -> &Path {
        &self.0.path
    }

    /// How it was opened.
    pub fn mode(&self) -> Mode {
        self.0.mode
    }

    /// This rank's view, whose displacement is never `None`.
    pub fn view(&self) -> View {
        self.tiling().view.clone()
    }

    /// Whether it is in [atomic mode](Self::set_atomic).
    pub fn is_atomic(&self) -> bool {
        lock(&self.0.state).is_atomic
    }

    /// The hints in use, with the defaults filled in.
    pub fn hints(&self) -> Hints {
        lock(&self.0.state).hints
    }

    /// Replaces this rank's hints.
    pub fn set_hints(&self, mut hints: Hints) {
        let ranks = self.0.ranks;
        let aggregators = hints.aggregators.unwrap_or((ranks / 16).max(8));
        hints.aggregators = Some(aggregators.min(ranks));
        hints.buffer_size.get_or_insert(ranks.clamp(8, 256) << 16);
        hints.stripe.get_or_insert(self.0.block);
        lock(&self.0.state).hints = hints;
    }

    /// What this rank has asked of the file system.
    pub fn counters(&self) -> Counters {
        self.0.disk.counters()
    }

    /// Its length in bytes.
    pub fn size(&self) -> Result<u64> {
        self.find_size().map_err(self.explain("find the size of"))
    }

    fn find_size(&self) -> Result<u64> {
        // A host caches the size as it does the data. The lock must be of a kind that the mode allows.
        let direction = match self.mode().contains(Mode::WRITE_ONLY) {
            true => Direction::Write,
            false => Direction::Read,
        };
        let _guard = self.0.disk.refresh(direction, 0..1)?;
        Ok(self.0.disk.metadata()?.len())
    }

    /// Where the etype at `offset` of the view begins in the file.
    pub fn byte_offset(&self, offset: u64) -> Result<u64> {
        (self.tiling().byte_offset(offset)).map_err(self.explain("find an offset in"))
    }

    /// The individual pointer, in etypes.
    pub fn position(&self) -> Result<u64> {
        self.check_seekable().map_err(self.explain("seek in"))?;
        Ok(lock(&self.0.state).position)
    }

    /// The shared pointer, in etypes.
    pub fn shared_position(&self) -> Result<u64> {
        self.check_seekable().map_err(self.explain("seek in"))?;
        lock(&self.0.shared).advance(0)
    }

    /// Moves the individual pointer, counting in etypes.
    pub fn seek(&self, to: SeekFrom) -> Result {
        let mut state = lock(&self.0.state);
        let found = self.resolve(to, state.position, &state.tiling);
        state.position = found.map_err(self.explain("seek in"))?;
        Ok(())
    }

    /// Reads or writes, and returns how many bytes of memory that took. They are fewer than were asked
    /// for only if a read meets the end of the file.
    pub fn access(&self, at: At, access: Access<'_>) -> Result<usize> {
        let explain = self.explain(access.direction.verb());
        let run = || self.place(at, access)?.run(&self.0.disk);
        run().map_err(explain)
    }

    /// Checks an access, but for its place.
    pub(crate) fn prepare<'a>(&self, access: Access<'a>) -> Result<Transfer<'a>> {
        let is = |mode| self.mode().contains(mode);
        match access.direction {
            Direction::Read => ensure(!is(Mode::WRITE_ONLY), Class::Access, "it is write-only")?,
            Direction::Write => self.check_writable()?,
        }
        let (tiling, hints, is_atomic) = {
            let state = lock(&self.0.state);
            (state.tiling.clone(), state.hints, state.is_atomic)
        };
        Ok(Transfer {
            stream: Stream::new(access, &tiling.view.representation)?,
            tiling,
            positions: 0..0,
            hints,
            is_atomic,
        })
    }

    /// Checks an access, finds its place, and moves its pointer past it.
    pub(crate) fn place<'a>(&self, at: At, access: Access<'a>) -> Result<Transfer<'a>> {
        if at != At::Shared {
            self.check_seekable()?;
        }
        let mut transfer = self.prepare(access)?;
        let etypes = transfer.etypes()?;
        match at {
            At::Offset(offset) => transfer.place(offset)?,
            At::Individual => {
                let position = &mut lock(&self.0.state).position;
                transfer.place(*position)?;
                *position += etypes;
            }
            At::Shared => transfer.place(lock(&self.0.shared).advance(etypes)?)?,
        }
        Ok(transfer)
    }

    /// Where a seek leads from `current`.
    pub(crate) fn resolve(&self, to: SeekFrom, current: u64, tiling: &Tiling) -> Result<u64> {
        self.check_seekable()?;
        let (base, distance) = match to {
            SeekFrom::Start(offset) => (offset, 0),
            SeekFrom::Current(distance) => (current, distance),
            SeekFrom::End(distance) => (tiling.end(self.find_size()?), distance),
        };
        let position = i128::from(base) + i128::from(distance);
        ensure(
            (0..=LAST_OFFSET.into()).contains(&position),
            Class::Argument,
            format_args!("there is no position {position}"),
        )?;
        Ok(position as u64)
    }

    pub(crate) fn tiling(&self) -> Arc<Tiling> {
        lock(&self.0.state).tiling.clone()
    }

    pub(crate) fn check_writable(&self) -> Result {
        let is_writable = !self.mode().contains(Mode::READ_ONLY);
        ensure(is_writable, Class::ReadOnly, "it is read-only")
    }

    pub(crate) fn check_seekable(&self) -> Result {
        let is_seekable = !self.mode().contains(Mode::SEQUENTIAL);
        ensure(
            is_seekable,
            Class::Unsupported,
            "it was opened as sequential",
        )
    }

    /// For `map_err`, when trying to `verb` the file.
    pub(crate) fn explain(&self, verb: &str) -> impl Fn(Error) -> Error + Copy {
        move |error| error.during(verb, self.path())
    }
}
