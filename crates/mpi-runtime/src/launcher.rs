#![allow(missing_docs)]
//! Whoever started the job: a PMI launcher, or a program whose ranks are threads.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};

use mpi_launch::{Client, Notice};
use mpi_transports::Sleeper;

use crate::{Error, Result};

pub enum Launcher {
    /// With the sleeper to wake, once there is one.
    Pmi(Box<Client>, Option<Arc<Sleeper>>),
    Thread {
        team: Arc<Team>,
        rank: u32,
        barriers: u32,
    },
}

/// What ranks that are threads share in place of a launcher.
pub struct Team {
    size: u32,
    /// Keys with the value that each rank has published, in any order.
    board: Mutex<Vec<(&'static str, u32, Vec<u8>)>>,
    changed: Condvar,
    sleepers: Mutex<Vec<Arc<Sleeper>>>,
    /// Entries into barriers, by all ranks together.
    arrivals: AtomicU32,
    failed: AtomicBool,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Team {
    pub fn new(size: u32) -> Arc<Self> {
        Arc::new(Self {
            size,
            board: Mutex::default(),
            changed: Condvar::new(),
            sleepers: Mutex::default(),
            arrivals: AtomicU32::new(0),
            failed: AtomicBool::new(false),
        })
    }

    /// Ends the job. Returns whether this is its first failure.
    pub fn fail(&self) -> bool {
        let first = !self.failed.swap(true, SeqCst);
        drop(lock(&self.board));
        self.changed.notify_all();
        self.wake_all();
        first
    }

    pub fn has_failed(&self) -> bool {
        self.failed.load(SeqCst)
    }

    fn wake_all(&self) {
        lock(&self.sleepers)
            .iter()
            .for_each(|sleeper| sleeper.wake());
    }

    fn exchange(&self, key: &'static str, rank: u32, value: &[u8]) -> Result<Vec<Vec<u8>>> {
        let mut board = lock(&self.board);
        board.push((key, rank, value.to_vec()));
        self.changed.notify_all();
        loop {
            let mut values: Vec<_> = board.iter().filter(|entry| entry.0 == key).collect();
            if values.len() == self.size as usize {
                values.sort();
                return Ok(values.into_iter().map(|entry| entry.2.clone()).collect());
            } else if self.has_failed() {
                return Err(Error::startup("start the job")("another rank failed"));
            }
            board = self
                .changed
                .wait(board)
                .unwrap_or_else(PoisonError::into_inner);
        }
    }
}

impl super::Runtime {
    /// Which program of `mpiexec A : B` this process runs, from 0, if a launcher says so.
    pub fn app_number(&self) -> Option<i32> {
        self.with(|core| match &mut core.launcher {
            Launcher::Pmi(client, watcher) if !client.is_singleton() => {
                let number = client.app_number();
                wake_for_notices(client, watcher);
                number.ok().filter(|&number| number >= 0)
            }
            _ => None,
        })
    }
}

impl Launcher {
    pub fn from_env() -> Result<Self> {
        Ok(Self::Pmi(Box::new(Client::from_env()?), None))
    }

    pub fn thread(team: Arc<Team>, rank: u32) -> Self {
        Self::Thread {
            team,
            rank,
            barriers: 0,
        }
    }

    pub fn is_absent(&self) -> bool {
        matches!(self, Self::Pmi(client, _) if client.is_singleton())
    }

    pub(crate) fn team(&self) -> Option<Arc<Team>> {
        match self {
            Self::Pmi(..) => None,
            Self::Thread { team, .. } => Some(team.clone()),
        }
    }

    pub(crate) fn rank(&self) -> u32 {
        match self {
            Self::Pmi(client, _) => client.rank(),
            Self::Thread { rank, .. } => *rank,
        }
    }

    /// Every rank's `value`, in rank order. Use each `key` once.
    pub(crate) fn exchange(&mut self, key: &'static str, value: &[u8]) -> Result<Vec<Vec<u8>>> {
        match self {
            Self::Thread { team, rank, .. } => team.exchange(key, *rank, value),
            Self::Pmi(client, _) => {
                client.put(&format!("{key}-{}", client.rank()), value)?;
                client.barrier()?;
                let keys: Vec<_> = (0..client.size())
                    .map(|rank| format!("{key}-{rank}"))
                    .collect();
                Ok(client.get_all(&keys)?)
            }
        }
    }

    /// Has a notice, or the end of a barrier or of the job, wake `sleeper`.
    pub(crate) fn watch(&mut self, sleeper: &Arc<Sleeper>) -> std::io::Result<()> {
        match self {
            Self::Pmi(client, watcher) => {
                *watcher = Some(sleeper.clone());
                client.listen().map_err(std::io::Error::other)?;
                wake_for_notices(client, watcher);
                client.fd().map_or(Ok(()), |fd| sleeper.watch(fd))
            }
            Self::Thread { team, .. } => {
                lock(&team.sleepers).push(sleeper.clone());
                if team.has_failed() {
                    sleeper.wake();
                }
                Ok(())
            }
        }
    }

    pub(crate) fn poll_notice(&mut self) -> Result<Option<Notice>> {
        match self {
            Self::Pmi(client, _) => Ok(client.poll_notice()?),
            Self::Thread { .. } => Ok(None),
        }
    }

    pub(crate) fn answer(&mut self, activity: &str, awaited: &[u32]) -> Result<()> {
        match self {
            Self::Pmi(client, _) => Ok(client.answer(activity, awaited)?),
            Self::Thread { .. } => Ok(()),
        }
    }

    pub(crate) fn enter_barrier(&mut self) -> Result<()> {
        match self {
            Self::Pmi(client, _) => client.enter_barrier()?,
            Self::Thread { team, barriers, .. } => {
                *barriers += 1;
                if team.arrivals.fetch_add(1, SeqCst) + 1 == *barriers * team.size {
                    team.wake_all();
                }
            }
        }
        Ok(())
    }

    pub(crate) fn poll_barrier(&mut self) -> Result<bool> {
        Ok(match self {
            Self::Pmi(client, watcher) => {
                let has_ended = client.poll_barrier()?;
                wake_for_notices(client, watcher);
                has_ended
            }
            Self::Thread { team, barriers, .. } => {
                team.arrivals.load(SeqCst) >= *barriers * team.size
            }
        })
    }

    pub(crate) fn finalize(self) -> Result<()> {
        match self {
            Self::Pmi(client, _) => Ok(client.finalize()?),
            Self::Thread { .. } => Ok(()),
        }
    }
}

/// The descriptor no longer announces a notice that another call has taken in.
fn wake_for_notices(client: &Client, watcher: &Option<Arc<Sleeper>>) {
    if let Some(sleeper) = watcher.as_ref().filter(|_| client.has_notice()) {
        sleeper.wake();
    }
}
