//! How the ranks of a job find each other, whoever started them.

mod team;

use std::os::fd::BorrowedFd;
use std::time::{Duration, Instant};

use crate::wait::{input, wait};
use crate::{Blocked, Client, Error, Notice};

pub use team::{Member, Team};

/// A rank's view of its job: a key-value store and a barrier. [`Client`] is that of PMI-1,
/// [`Pmix`](crate::Pmix) that of PMIx, and [`Member`] that of ranks that are threads.
///
/// A rank that exits without [`finalize`](Self::finalize) has failed, and whoever started the job
/// should then end the others.
///
/// ```
/// # use mpi_launch::*;
/// /// Every rank's address, whoever started the job.
/// fn swap(job: &mut dyn Bootstrap, address: &[u8]) -> Result<Vec<Vec<u8>>, Error> {
///     job.put(&format!("address/{}", job.rank()), address)?;
///     job.barrier()?;
///     (0..job.size()).map(|rank| job.get(&format!("address/{rank}"))).collect()
/// }
///
/// assert_eq!(swap(&mut Client::from_env()?, b"here")?, [b"here"]);
/// assert_eq!(swap(&mut Team::new(1).member(0)?, b"here")?, [b"here"]);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub trait Bootstrap: Send {
    /// This rank's number.
    fn rank(&self) -> u32;

    /// The number of ranks.
    fn size(&self) -> u32;

    /// Publishes `value`, for all ranks to read after the next barrier. No key is put twice in a job.
    fn put(&mut self, key: &str, value: &[u8]) -> Result<(), Error>;

    /// What was put under `key` before the last barrier. It may be asked inside the next one.
    fn get(&mut self, key: &str) -> Result<Vec<u8>, Error>;

    /// As [`get`](Self::get), for a key that the rank `owner` has put. Some launchers find it sooner so.
    fn get_from(&mut self, owner: u32, key: &str) -> Result<Vec<u8>, Error> {
        let _ = owner;
        self.get(key)
    }

    /// Enters the job-wide barrier without waiting.
    fn enter_barrier(&mut self) -> Result<(), Error>;

    /// Whether every rank has entered the barrier. It never blocks.
    fn poll_barrier(&mut self) -> Result<bool, Error>;

    /// What turns readable when a poll has something new. Without one, callers poll every
    /// [`POLL_INTERVAL`] while they wait for a barrier.
    fn descriptor(&self) -> Option<BorrowedFd<'_>> {
        None
    }

    /// Asks for notices. From then on, call [`poll_notice`](Self::poll_notice) before each sleep.
    fn listen(&mut self) -> Result<(), Error> {
        Ok(())
    }

    /// The next notice, if one has arrived. It never blocks, and fails once the job has.
    fn poll_notice(&mut self) -> Result<Option<Notice>, Error> {
        Ok(None)
    }

    /// Answers a [`Notice::Inquiry`], as [`Client::answer_blocked`] does.
    fn answer(&mut self, activity: &str, blocked: &Blocked) -> Result<(), Error> {
        let _ = (activity, blocked);
        Ok(())
    }

    /// Whether the job goes on after a [`Notice::Death`]. It is asked after [`listen`](Self::listen).
    fn survives(&self) -> bool {
        false
    }

    /// What was given to [`Spawn::start`](crate::Spawn::start), if a rank of another job started this one.
    fn parent(&mut self) -> Option<String> {
        None
    }

    /// Which program of `mpiexec A : B` this rank runs, from 0, if there is such a thing.
    fn app_number(&mut self) -> Option<i32> {
        None
    }

    /// Ranks with different numbers count as being on different hosts, even if they are not.
    fn simulated_host(&self) -> u32 {
        0
    }

    /// Whether the rank is a whole process, which may be ended when its job fails.
    fn is_process(&self) -> bool {
        true
    }

    /// Says that this rank ends in order. It waits for no other rank, and is the last call.
    fn finalize(&mut self) -> Result<(), Error> {
        Ok(())
    }

    /// Enters the barrier and sleeps until it ends. Use it only while no peer needs this rank to
    /// drive a transport.
    fn barrier(&mut self) -> Result<(), Error> {
        self.enter_barrier()?;
        while !self.poll_barrier()? {
            match self.descriptor() {
                Some(fd) => wait(&mut [input(&fd)], None)?,
                None => wait(&mut [], Some(Instant::now() + POLL_INTERVAL))?,
            }
        }
        Ok(())
    }
}

/// How often to poll a [`Bootstrap`] that has no descriptor.
pub const POLL_INTERVAL: Duration = Duration::from_millis(1);

impl Bootstrap for Client {
    fn rank(&self) -> u32 {
        self.rank()
    }

    fn size(&self) -> u32 {
        self.size()
    }

    fn put(&mut self, key: &str, value: &[u8]) -> Result<(), Error> {
        self.put(key, value)
    }

    fn get(&mut self, key: &str) -> Result<Vec<u8>, Error> {
        self.get(key)
    }

    fn enter_barrier(&mut self) -> Result<(), Error> {
        self.enter_barrier()
    }

    fn poll_barrier(&mut self) -> Result<bool, Error> {
        self.poll_barrier()
    }

    fn descriptor(&self) -> Option<BorrowedFd<'_>> {
        self.fd()
    }

    fn listen(&mut self) -> Result<(), Error> {
        self.listen()
    }

    fn poll_notice(&mut self) -> Result<Option<Notice>, Error> {
        self.poll_notice()
    }

    fn answer(&mut self, activity: &str, blocked: &Blocked) -> Result<(), Error> {
        self.answer_blocked(activity, blocked)
    }

    fn survives(&self) -> bool {
        self.survives()
    }

    fn parent(&mut self) -> Option<String> {
        self.take_parent()
    }

    fn app_number(&mut self) -> Option<i32> {
        let number = self.app_number().ok();
        number.filter(|&number| number >= 0 && !self.is_singleton())
    }

    fn finalize(&mut self) -> Result<(), Error> {
        self.take_leave()
    }
}
