//! The cores, and how far apart they are.

use std::fs::{self, File};
use std::os::fd::AsRawFd;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::time::Instant;
use std::{io, mem, process, ptr};

use mpi_facade::{Comm, Rank};

use crate::Result;

const PAGE: usize = 4096;

pub(crate) fn pin(cpu: usize) -> io::Result<()> {
    // SAFETY: a set of CPUs is plain bits, and the call reads no more than its size.
    let status = unsafe {
        let mut set: libc::cpu_set_t = mem::zeroed();
        libc::CPU_SET(cpu, &mut set);
        libc::sched_setaffinity(0, size_of_val(&set), &set)
    };
    match status {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}

pub(crate) fn page_faults() -> libc::c_long {
    // SAFETY: the usage is plain numbers, and the call writes only them.
    unsafe {
        let mut usage: libc::rusage = mem::zeroed();
        libc::getrusage(libc::RUSAGE_SELF, &mut usage);
        usage.ru_minflt
    }
}

/// A cache line that both ranks map.
pub(crate) struct Court {
    ball: &'static AtomicU32,
    hits: u32,
}

impl Court {
    pub(crate) fn new(world: &Comm) -> Result<Self> {
        let mut owner = [process::id()];
        let path = |owner| format!("/dev/shm/race-{owner}");
        let is_owner = world.rank() == Rank(0);
        if is_owner {
            File::create_new(path(owner[0]))?.set_len(PAGE as u64)?;
        }
        world.broadcast(&mut owner, Rank(0))?;
        let file = File::options()
            .read(true)
            .write(true)
            .open(path(owner[0]))?;
        world.barrier()?;
        if is_owner {
            fs::remove_file(path(owner[0]))?;
        }
        let (access, file) = (libc::PROT_READ | libc::PROT_WRITE, file.as_raw_fd());
        // SAFETY: a new mapping disturbs no other.
        let page = unsafe { libc::mmap(ptr::null_mut(), PAGE, access, libc::MAP_SHARED, file, 0) };
        if page == libc::MAP_FAILED {
            return Err(io::Error::last_os_error().into());
        }
        // SAFETY: the page is never unmapped, and both ranks use it only through this atomic.
        let ball = unsafe { AtomicU32::from_ptr(page.cast()) };
        Ok(Self { ball, hits: 0 })
    }

    /// Seconds for the line to cross between the ranks: the best of a few short rallies.
    pub(crate) fn crossing(&mut self, world: &Comm) -> Result<f64> {
        const RALLIES: u32 = 4;
        const HITS: u32 = 100;
        world.barrier()?;
        let (ball, me) = (self.ball, world.rank().0);
        let rally = |_| {
            let start = Instant::now();
            for hit in self.hits..self.hits + HITS {
                if hit % 2 == me {
                    ball.store(hit + 1, Release);
                }
                while hit % 2 != me && ball.load(Acquire) <= hit {}
            }
            self.hits += HITS;
            start.elapsed().as_secs_f64() / f64::from(HITS)
        };
        Ok((0..RALLIES).map(rally).fold(f64::INFINITY, f64::min))
    }
}
