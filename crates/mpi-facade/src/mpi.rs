//! Starting and ending a job.

use std::borrow::Cow;
use std::fmt::Display;
use std::io::Write;
use std::marker::PhantomData;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::Arc;

use mpi_launch::{Client, Pmix, Program};

use crate::panics::PanicWatch;
use crate::raw::{self, Builder, Halted, Runtime, Team};
use crate::shared::Shared;
use crate::{Comm, Error, Result};

/// One thread of each rank uses MPI.
pub struct Single(PhantomData<*const ()>);

/// Any thread may use MPI: communicators are `Send` and `Sync`. Each communicator's collective
/// calls come from [one thread](crate::Communicator).
pub struct Multi;

/// How to run a job.
///
/// The job lives inside a closure, and ends in order only if that succeeds. If it fails or panics,
/// the whole job ends at once with that rank's message. [`init`](Self::init) does without a closure.
///
/// ```
/// # use mpi_facade::*;
/// let size = Mpi::default().run(|world| world.allreduce_one(1, op::Sum))?;
/// assert_eq!(size, 1);
/// # Ok::<(), Error>(())
/// ```
pub struct Mpi<T = Single> {
    pub(crate) ranks: u32,
    pub(crate) ranks_per_host: u32,
    threads: bool,
    survives: bool,
    parts: Vec<Box<dyn Fn(Builder) -> Builder + Send + Sync>>,
    threading: PhantomData<fn() -> T>,
}

/// A job that [`Mpi::init`] has started. A rank that exits without [`finalize`](Self::finalize) has
/// failed, and its launcher ends the others.
#[must_use = "a job must be finalized"]
pub struct Job(pub(crate) Arc<Runtime>);

impl Job {
    /// Waits for every rank, and ends the job. Communicators may outlive it, as
    /// [`into_static`](crate::Communicator::into_static) describes.
    pub fn finalize(self) -> Result<()> {
        self.0.finalize_shared()
    }
}

/// The name of this host.
///
/// ```
/// println!("on {}", mpi_facade::host_name());
/// ```
pub fn host_name() -> String {
    rustix::system::uname().nodename().to_string_lossy().into()
}

impl Mpi {
    /// A job of `ranks` ranks, unless a launcher such as `mpiexec` or `srun` has
    /// chosen the number already.
    pub fn with_ranks(ranks: u32) -> Self {
        Self {
            ranks,
            ranks_per_host: u32::MAX,
            threads: false,
            survives: false,
            parts: Vec::new(),
            threading: PhantomData,
        }
    }

    /// Lets several threads of a rank call MPI at once.
    ///
    /// The job then adds a panic hook in front of the current one. If it deadlocks after a panic,
    /// as when `thread::scope` waits for a thread that waits for a message, it ends with the panic's
    /// message after a few seconds.
    ///
    /// ```
    /// # use mpi_facade::*;
    /// Mpi::with_ranks(1).multithreaded().run_in_threads(|world| {
    ///     std::thread::scope(|threads| {
    ///         threads.spawn(|| world.send(&[7], Rank(0), Tag(0)));
    ///         assert_eq!(world.recv_one::<i32>(Any, Any)?.0, 7);
    ///         Ok(())
    ///     })
    /// });
    /// ```
    pub fn multithreaded(self) -> Mpi<Multi> {
        Mpi {
            ranks: self.ranks,
            ranks_per_host: self.ranks_per_host,
            threads: true,
            survives: self.survives,
            parts: self.parts,
            threading: PhantomData,
        }
    }
}

impl Default for Mpi {
    /// As many ranks as the launcher starts, or else one.
    fn default() -> Self {
        Self::with_ranks(1)
    }
}

impl<T> Mpi<T> {
    /// Replaces parts of the MPI, or changes its settings. Each rank calls `change` once.
    ///
    /// ```
    /// # use mpi_facade::*;
    /// let over_tcp = Mpi::with_ranks(2).parts(|parts| parts.shared_memory(false));
    /// let sums = over_tcp.run_in_threads(|world| world.allreduce_one(1, op::Sum));
    /// assert_eq!(sums, [2, 2]);
    /// ```
    pub fn parts(mut self, change: impl Fn(Builder) -> Builder + Send + Sync + 'static) -> Self {
        self.parts.push(Box::new(change));
        self
    }

    /// Has [`run_in_threads`](Self::run_in_threads) place this many consecutive ranks on each
    /// simulated host. Ranks of different hosts talk over the network.
    pub fn ranks_per_host(mut self, ranks: u32) -> Self {
        self.ranks_per_host = ranks;
        self
    }

    /// Lets the ranks that this program starts for itself go on when one dies, as `mpiexec --survive` does.
    /// The example `survivor` shows how they [recover](crate::Communicator::revoke).
    pub fn survive(mut self) -> Self {
        self.survives = true;
        self
    }

    /// Runs `rank` with the world's communicator, and finalizes. Call it once,
    /// early in `main`.
    ///
    /// With no launcher and several ranks, this process becomes the launcher: it
    /// starts the program again for each rank, with the same arguments, and exits
    /// with the job's status in place of returning.
    pub fn run<R, E: Display>(self, rank: impl FnOnce(&Comm<'_, T>) -> Result<R, E>) -> Result<R> {
        let builder = self.for_process()?;
        self.run_rank(builder, self.threads.then(PanicWatch::new), |world| {
            let (code, reason) = match catch_unwind(AssertUnwindSafe(|| rank(world))) {
                Ok(Ok(value)) => return value,
                Ok(Err(error)) => (1, error.to_string()),
                // The panic hook has printed the message.
                Err(_) => (101, "it panicked".into()),
            };
            let _ = std::io::stdout().flush();
            Runtime::abort(code, &reason)
        })
    }

    /// Starts the job as [`run`](Self::run) does, for a program that has no place for a closure, such
    /// as one with `#[tokio::main]`. Returns the job and the world.
    ///
    /// ```
    /// # use mpi_facade::*;
    /// let (job, world) = Mpi::default().multithreaded().init()?;
    /// let comm = world.duplicate()?;
    /// let worker = std::thread::spawn(move || comm.allreduce_one(7, op::Sum));
    /// assert_eq!(worker.join().unwrap()?, 7);
    /// job.finalize()?;
    /// # Ok::<(), Error>(())
    /// ```
    pub fn init(self) -> Result<(Job, Comm<'static, T>)> {
        self.init_on(self.for_process()?)
    }

    pub(crate) fn init_on(&self, builder: Builder) -> Result<(Job, Comm<'static, T>)> {
        let (runtime, world) = self.build(builder, self.threads.then(PanicWatch::new))?;
        let world = self.world(Cow::Owned(runtime.clone()), world);
        Ok((Job(runtime), world))
    }

    /// The parts for a rank that is a process. A process that must start the ranks never returns.
    fn for_process(&self) -> Result<Builder> {
        self.check_ranks()?;
        if self.ranks == 1 || Pmix::is_offered() {
            return Ok(Runtime::builder());
        }
        match Client::from_env()? {
            launcher if launcher.is_singleton() => Err(launch(self.ranks, self.survives)),
            launcher => Ok(Runtime::builder().bootstrap(launcher)),
        }
    }

    /// Runs the ranks as threads of this process, over the same transports, and
    /// returns their results in rank order. Made for tests: any number of such
    /// jobs may run at once.
    ///
    /// ```
    /// # use mpi_facade::*;
    /// let ranks = Mpi::with_ranks(3).run_in_threads(|world| Ok(world.rank().0));
    /// assert_eq!(ranks, [0, 1, 2]);
    /// ```
    ///
    /// # Panics
    /// With the first rank that fails or panics. The others are stopped.
    pub fn run_in_threads<R: Send>(
        self,
        rank: impl Fn(&Comm<'_, T>) -> Result<R> + Sync,
    ) -> Vec<R> {
        self.check_ranks().unwrap();
        let (team, watch) = (Team::new(self.ranks), self.threads.then(PanicWatch::new));
        let run = |me: u32| {
            let fail = |error: Error| -> R {
                if team.has_failed() {
                    resume_unwind(Box::new(Halted));
                }
                panic!("rank {me}: {error}")
            };
            let mut is_first = false;
            let mut job = || {
                let member = team.member(me)?.on_host(me / self.ranks_per_host);
                let builder = Runtime::builder().bootstrap(member);
                self.run_rank(builder, watch.clone(), |world| {
                    let result =
                        catch_unwind(AssertUnwindSafe(|| rank(world).unwrap_or_else(fail)));
                    result.unwrap_or_else(|panic| {
                        // Its connections close next, and a peer that sees that must not be taken for the cause.
                        is_first = team.fail();
                        resume_unwind(panic)
                    })
                })
            };
            catch_unwind(AssertUnwindSafe(|| job().unwrap_or_else(fail)))
                .map_err(|panic| (team.fail() || is_first, panic))
        };
        let results: Vec<_> = std::thread::scope(|scope| {
            let spawn = |me| {
                let thread = std::thread::Builder::new().name(format!("rank {me}"));
                let thread = thread.spawn_scoped(scope, move || run(me));
                thread.expect("a thread for each rank")
            };
            let threads: Vec<_> = (0..self.ranks).map(spawn).collect();
            threads
                .into_iter()
                .map(|thread| thread.join().expect("panics are caught"))
                .collect()
        });
        if let Some(reason) = watch.as_ref().and_then(|watch| watch.verdict()) {
            panic!("{reason}");
        }
        let mut values = Vec::new();
        for result in results {
            match result {
                Ok(value) => values.push(value),
                Err((true, first_panic)) => resume_unwind(first_panic),
                Err((false, _)) => {}
            }
        }
        values
    }

    fn check_ranks(&self) -> Result<()> {
        (self.ranks > 0 && self.ranks_per_host > 0)
            .then_some(())
            .ok_or_else(|| Error::argument("a job needs at least one rank on each host"))
    }

    pub(crate) fn run_rank<R>(
        &self,
        builder: Builder,
        watch: Option<Arc<PanicWatch>>,
        rank: impl FnOnce(&Comm<'_, T>) -> R,
    ) -> Result<R> {
        let (runtime, world) = self.build(builder, watch)?;
        let value = rank(&self.world(Cow::Borrowed(&runtime), world));
        runtime.finalize_shared().map(|()| value)
    }

    fn build(
        &self,
        builder: Builder,
        watch: Option<Arc<PanicWatch>>,
    ) -> Result<(Arc<Runtime>, raw::Comm)> {
        let mut builder = self
            .parts
            .iter()
            .fold(builder, |parts, change| change(parts));
        if let Some(watch) = watch {
            builder = builder.deadlock_watch(watch);
        }
        let (runtime, world, _) = builder.threads(self.threads).build()?;
        Ok((Arc::new(runtime), world))
    }

    fn world<'mpi>(&self, runtime: Cow<'mpi, Arc<Runtime>>, raw: raw::Comm) -> Comm<'mpi, T> {
        let mut world = Comm::new(Shared::new(runtime), raw, self.threads);
        world.adopt();
        world
    }
}

/// Runs this program on `ranks` ranks and exits. Returns only if it cannot be found.
fn launch(ranks: u32, survives: bool) -> Error {
    let program = match std::env::current_exe() {
        Ok(path) => Program::new(path)
            .args(std::env::args_os().skip(1))
            .ranks(ranks),
        Err(error) => return Error::startup("find this program, to start its ranks")(error),
    };
    let Err(failure) = mpi_launch::Job::new(program)
        .survive(survives)
        .forward_signals(true)
        .run()
    else {
        std::process::exit(0)
    };
    eprintln!("tenon: {failure}");
    std::process::exit(failure.exit_code().into())
}
