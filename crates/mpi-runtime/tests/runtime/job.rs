//! Running a job, and safe calls for the tests.

use std::convert::Infallible;
use std::ptr::NonNull;

use mpi_runtime::{Builder, Comm, Mode, Rank, Request, Result, Runtime, Tag, Team};
use rdma_device::sim::Fabric;

/// What carries a job's messages.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Path {
    SharedMemory,
    Tcp,
    SimulatedRdma,
}

pub(crate) const PATHS: [Path; 3] = [Path::SharedMemory, Path::Tcp, Path::SimulatedRdma];

pub(crate) struct Mpi {
    pub(crate) runtime: Runtime,
    pub(crate) world: Comm,
}

struct FailOnPanic<'a>(&'a Team);

impl Drop for FailOnPanic<'_> {
    fn drop(&mut self) {
        if std::thread::panicking() {
            self.0.fail();
        }
    }
}

/// Builds each rank, and gives what that came to to `rank`.
pub(crate) fn build<R: Send>(
    ranks: u32,
    path: Path,
    parts: impl Fn(u32, Builder) -> Builder + Sync,
    rank: impl Fn(Result<Mpi>) -> R + Sync,
) -> Vec<R> {
    let (team, fabric) = (Team::new(ranks), Fabric::real_time(1));
    let run = |me| {
        let (_guard, fabric) = (FailOnPanic(&team), fabric.clone());
        let host = if path == Path::SharedMemory { 0 } else { me };
        let builder = Runtime::builder().bootstrap(team.member(me).unwrap().on_host(host));
        let builder = builder.rdma_device(move || Ok::<_, Infallible>(fabric.add_device()));
        let builder = builder.settings(|settings| {
            use mpi_runtime::settings::Path::{Rdma, Shm, Tcp};
            settings.transports = vec![Shm, if path == Path::Tcp { Tcp } else { Rdma }];
        });
        let built = parts(me, builder).build();
        rank(built.map(|(runtime, world, _)| Mpi { runtime, world }))
    };
    std::thread::scope(|scope| {
        let threads: Vec<_> = (0..ranks).map(|me| scope.spawn(move || run(me))).collect();
        threads
            .into_iter()
            .map(|rank| rank.join().unwrap())
            .collect()
    })
}

pub(crate) fn run(
    ranks: u32,
    path: Path,
    parts: impl Fn(Builder) -> Builder + Sync,
    rank: impl Fn(&Mpi) + Sync,
) {
    let parts = |_, builder| parts(builder);
    build(ranks, path, parts, |mpi| {
        let mpi = mpi.unwrap();
        rank(&mpi);
        mpi.runtime.finalize().unwrap();
    });
}

impl Mpi {
    pub(crate) fn rank(&self) -> u32 {
        self.world.rank().0
    }

    pub(crate) fn duplicate(&self) -> Comm {
        self.runtime.duplicate(&self.world).unwrap()
    }

    pub(crate) fn counter(&self, name: &str) -> u64 {
        let mut all = self.runtime.counters().into_iter();
        let counter = all.find(|counter| format!("{}{}", counter.prefix, counter.name) == name);
        counter.expect("a counter of that name").value
    }

    pub(crate) fn send(&self, comm: &Comm, to: u32, bytes: &[u8], mode: Mode) -> Result<()> {
        // SAFETY: the bytes are borrowed for the call.
        unsafe { (self.runtime).send(comm, Rank(to), Tag(0), NonNull::from(bytes), mode) }
    }

    pub(crate) fn recv(&self, comm: &Comm, from: Option<u32>, len: usize) -> Result<Vec<u8>> {
        let mut bytes = vec![0; len];
        let into = NonNull::from(&mut bytes[..]);
        // SAFETY: the buffer is ours for the call.
        unsafe { self.runtime.recv(comm, from.map(Rank), None, into) }?;
        Ok(bytes)
    }

    pub(crate) fn start_send(&self, comm: &Comm, to: u32, bytes: &'static [u8]) -> Request {
        let (bytes, mode) = (NonNull::from(bytes), Mode::Synchronous);
        // SAFETY: the bytes never change or go.
        let send = unsafe { self.runtime.start_send(comm, Rank(to), Tag(0), bytes, mode) };
        send.unwrap().expect("a synchronous send has a request")
    }

    /// Starts to receive a message with no payload.
    pub(crate) fn start_recv(&self, comm: &Comm, from: u32) -> Request {
        let nowhere = NonNull::from(&mut [][..]);
        // SAFETY: the buffer is empty.
        unsafe { (self.runtime).start_recv(comm, Some(Rank(from)), None, nowhere) }.unwrap()
    }
}
