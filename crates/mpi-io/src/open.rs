//! Names and modes, and the calls that open, close and delete a file.

use std::ffi::OsStr;
use std::hash::{BuildHasher, RandomState};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{self, Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::{fs, io};

use collectives::Rank;

use crate::disk::Disk;
use crate::error::ensure;
use crate::file::{Shared, State};
use crate::pointer::SharedPointer;
use crate::ranks::Ranks;
use crate::view::Tiling;
use crate::{Call, Class, Driver, Error, File, Hints, Posix, Result, View, lock};

/// The file systems that ROMIO lets a name begin with, and that are mounted like any other.
const PREFIXES: [&str; 9] = [
    "beegfs:", "gpfs:", "lustre:", "nfs:", "panfs:", "pvfs2:", "quobyte:", "ufs:", "xfs:",
];

bitflags::bitflags! {
    /// How a file is opened, which is the same on all ranks. It needs exactly one of the first three flags.
    #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
    pub struct Mode: u16 {
        /// For reading alone.
        const READ_ONLY = 1;
        /// For writing alone.
        const WRITE_ONLY = 1 << 1;
        /// For both.
        const READ_WRITE = 1 << 2;
        /// Create it if it does not exist. One that does keeps its contents.
        const CREATE = 1 << 3;
        /// With `CREATE`, fail if it exists.
        const EXCLUSIVE = 1 << 4;
        /// Delete it when it is closed.
        const DELETE_ON_CLOSE = 1 << 5;
        /// A promise that nobody else opens it meanwhile.
        const UNIQUE_OPEN = 1 << 6;
        /// Allow only accesses at the shared pointer.
        const SEQUENTIAL = 1 << 7;
        /// Begin with all pointers at its end.
        const APPEND = 1 << 8;
    }
}

/// What [`File::open`] asks for. A [`Mode`] converts to this, with the defaults.
#[derive(Clone)]
pub struct Options {
    /// How the file is opened.
    pub mode: Mode,
    /// The first hints.
    pub hints: Hints,
    /// What moves the data.
    pub driver: Arc<dyn Driver>,
}

impl From<Mode> for Options {
    fn from(mode: Mode) -> Self {
        Self {
            mode,
            hints: Hints::default(),
            driver: Arc::new(Posix),
        }
    }
}

impl Mode {
    fn check(self) -> Result {
        let ways = self & (Self::READ_ONLY | Self::WRITE_ONLY | Self::READ_WRITE);
        let problem = if ways.bits().count_ones() != 1 {
            "the mode must be exactly one of read-only, write-only and read-write"
        } else if ways == Self::READ_ONLY && self.intersects(Self::CREATE | Self::EXCLUSIVE) {
            "a read-only file cannot be created"
        } else if self.contains(Self::READ_WRITE | Self::SEQUENTIAL) {
            "a sequential file cannot be both read and written"
        } else {
            return Ok(());
        };
        Err(Error::new(Class::Mode, problem))
    }
}

/// Splits a name into the prefix that names its file system, which may be empty, and its path.
fn split_prefix(name: &Path) -> (&str, &Path) {
    let bytes = name.as_os_str().as_bytes();
    let begins = |prefix: &&str| {
        (bytes.get(..prefix.len())).is_some_and(|head| head.eq_ignore_ascii_case(prefix.as_bytes()))
    };
    let prefix = PREFIXES.into_iter().find(begins).unwrap_or("");
    (prefix, OsStr::from_bytes(&bytes[prefix.len()..]).as_ref())
}

/// Deletes the file that `name` stands for, as [`File::open`] reads it. One rank calls this.
pub fn delete(name: impl AsRef<Path>) -> Result {
    let (_, path) = split_prefix(name.as_ref());
    fs::remove_file(path).map_err(|error| Error::from(error).during("delete", path))
}

/// Opens one rank's descriptor.
fn open_disk(name: &Path, options: &Options, creates: bool) -> Result<(Disk, fs::Metadata)> {
    let ((prefix, path), mode) = (split_prefix(name), options.mode);
    let file = fs::File::options()
        .read(!mode.contains(Mode::WRITE_ONLY))
        .write(!mode.contains(Mode::READ_ONLY))
        .create(creates && mode.contains(Mode::CREATE))
        .create_new(creates && mode.contains(Mode::CREATE | Mode::EXCLUSIVE))
        .mode(options.hints.permissions)
        .open(path)?;
    let mut disk = Disk::new(file, options.driver.clone())?;
    disk.is_incoherent |= prefix == "nfs:";
    let metadata = disk.metadata()?;
    match metadata.is_dir() {
        true => Err(io::Error::from(io::ErrorKind::IsADirectory).into()),
        false => Ok((disk, metadata)),
    }
}

impl File {
    /// Opens the file `name` on rank `me` of `size`. The name may begin with one of ROMIO's prefixes,
    /// such as `ufs:` or `lustre:`. With `nfs:`, which is also detected, each transfer takes a lock,
    /// since that makes the hosts' caches agree.
    pub fn open(
        name: impl Into<PathBuf>,
        options: impl Into<Options>,
        me: Rank,
        size: u32,
    ) -> Call<'static, Self> {
        let (name, options) = (name.into(), options.into());
        Ranks::call(me, size, |ranks| Self::open_among(ranks, name, options))
    }

    async fn open_among(ranks: Ranks, name: PathBuf, options: Options) -> Result<Self> {
        let (path, mode) = (split_prefix(&name).1, options.mode);
        let explain = |error: Error| error.during("open", path);
        // The program may change its directory before it closes the file.
        let absolute = mode.check().and_then(|()| {
            ensure(
                !path.as_os_str().is_empty(),
                Class::BadFile,
                "the name is empty",
            )?;
            Ok(path::absolute(path)?)
        });
        let token = [RandomState::new().hash_one(ranks.me.0)];
        let (path, [token]) = ranks.begin(path, ("open", mode), absolute, token).await?;

        // One rank goes first, so that an exclusive creation succeeds once.
        let open = |creates| open_disk(&name, &options, creates).map_err(explain);
        let first = ranks.is_first().then(|| open(true)).transpose();
        let opened = ranks.end(first).await?.map_or_else(|| open(false), Ok);
        let sizes = (opened.as_ref()).map_or([0; 2], |(_, found)| [found.len(), found.blksize()]);
        let ((disk, _), [len, block]) = ranks.agree(opened, sizes).await?;

        tracing::debug!(path = %path.display(), ?mode, "file opened");
        let position = if mode.contains(Mode::APPEND) { len } else { 0 };
        let hidden = (ranks.size > 1).then(|| path.with_file_name(format!(".shfp.{token:016x}")));
        let file = Self(Arc::new(Shared {
            disk,
            path,
            mode,
            me: ranks.me,
            ranks: ranks.size,
            block: block.try_into().unwrap_or(u32::MAX),
            shared: Mutex::new(SharedPointer::new(hidden, position)),
            state: Mutex::new(State {
                tiling: Arc::new(Tiling::new(View::default(), true)?),
                position,
                hints: options.hints,
                is_atomic: false,
                split: None,
                scratch: None,
            }),
        }));
        file.set_hints(options.hints);
        Ok(file)
    }

    /// Ends once the file system has all that the ranks wrote, so that it outlives them. Only a
    /// [sync](Self::sync) makes it outlive a crash of the host too. It deletes the file if its mode says so.
    /// No call may follow. A file that is only dropped keeps what was written, but no error is reported.
    pub fn close(&self) -> Call<'static> {
        self.call(|file, ranks| async move {
            let is_kept = !file.mode().contains(Mode::DELETE_ON_CLOSE);
            let flushed = if is_kept { file.0.disk.flush() } else { Ok(()) };
            let closed = file.begin(&ranks, ("close", ()), flushed, []).await;
            lock(&file.0.shared).remove();
            closed?;
            if is_kept {
                return Ok(());
            }
            let deleted = ranks.is_first().then(|| delete(file.path()));
            ranks.end(deleted.unwrap_or(Ok(()))).await
        })
    }
}
