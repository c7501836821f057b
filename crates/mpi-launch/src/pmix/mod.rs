//! A rank's end of PMIx, through the host's own `libpmix`.

mod abi;
mod ancestry;
mod connection;

use std::ffi::CString;
use std::os::fd::BorrowedFd;

pub(crate) use self::ancestry::Ancestry;
pub(crate) use self::connection::Connection;
use self::connection::Found;
use crate::{Bootstrap, Error, Notice};

/// The [`Bootstrap`] of a rank that `srun --mpi=pmix` or Open MPI's launcher has started.
///
/// ```
/// # use mpi_launch::*;
/// let mut job: Box<dyn Bootstrap> = match Pmix::from_env()? {
///     Some(pmix) => Box::new(pmix),
///     None => Box::new(Client::from_env()?),
/// };
/// job.barrier()?;
/// job.finalize()?;
/// # Ok::<(), Error>(())
/// ```
pub struct Pmix {
    server: &'static Connection,
    size: u32,
}

impl Pmix {
    /// Whether a launcher that speaks PMIx, and not PMI-1, has started this process.
    pub fn is_offered() -> bool {
        matches!(Ancestry::trace(), Some(Ancestry::Launcher(_)))
    }

    /// Loads the library and connects, if PMIx [is offered](Self::is_offered). A process can do that once.
    pub fn from_env() -> Result<Option<Self>, Error> {
        let Some(Ancestry::Launcher(library)) = Ancestry::trace() else {
            return Ok(None);
        };
        let library = library
            .filter(|path| path.exists())
            .unwrap_or("libpmix.so.2".into());
        let server = unobtrusive::open(|| Connection::open(library.as_os_str()))?;
        match server.find(abi::WHOLE_JOB, c"pmix.job.size")? {
            Found::Number(size) if server.rank() < size => Ok(Some(Self { server, size })),
            _ => Err(Error::Reply("it does not give the job's size".into())),
        }
    }
}

fn c_key(key: &str) -> Result<CString, Error> {
    let limit = abi::LONGEST_KEY;
    let checked = CString::new(key)
        .ok()
        .filter(|_| (1..=limit).contains(&key.len()));
    checked.ok_or_else(|| Error::BadKey {
        key: key.into(),
        limit,
    })
}

impl Bootstrap for Pmix {
    fn rank(&self) -> u32 {
        self.server.rank()
    }

    fn size(&self) -> u32 {
        self.size
    }

    fn put(&mut self, key: &str, value: &[u8]) -> Result<(), Error> {
        self.server.put(&c_key(key)?, value)
    }

    fn get(&mut self, key: &str) -> Result<Vec<u8>, Error> {
        self.get_from(abi::ANY_RANK, key)
    }

    fn get_from(&mut self, owner: u32, key: &str) -> Result<Vec<u8>, Error> {
        match self.server.find(owner, &c_key(key)?)? {
            Found::Bytes(bytes) => Ok(bytes),
            _ => Err(Error::NoSuchKey(key.into())),
        }
    }

    fn enter_barrier(&mut self) -> Result<(), Error> {
        self.server.enter_fence()
    }

    fn poll_barrier(&mut self) -> Result<bool, Error> {
        self.server.poll()
    }

    fn descriptor(&self) -> Option<BorrowedFd<'_>> {
        Some(self.server.bell())
    }

    fn poll_notice(&mut self) -> Result<Option<Notice>, Error> {
        self.server.poll().map(|_| None)
    }

    fn app_number(&mut self) -> Option<i32> {
        match self.server.find(self.rank(), c"pmix.appnum") {
            Ok(Found::Number(number)) => number.try_into().ok(),
            _ => None,
        }
    }

    fn finalize(&mut self) -> Result<(), Error> {
        self.server.finalize()
    }
}
