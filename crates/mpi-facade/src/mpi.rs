//! Starting and ending a job.

use std::fmt::Display;
use std::io::Write;
use std::marker::PhantomData;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

use mpi_launch::{Client, Job, Program};

use crate::raw::{Builder, Halted, Runtime, Team};
use crate::{Comm, Error, Result};

/// One thread of each rank uses MPI, and no call takes a lock.
pub struct Single(PhantomData<*const ()>);

/// Any thread may use MPI: communicators are `Send` and `Sync`.
pub struct Multi;

/// How to run a job.
///
/// The job lives inside a closure, so no communicator can outlive it, and it
/// ends in order only if the closure succeeds. If the closure fails or panics,
/// the whole job ends at once with that rank's message.
pub struct Mpi<T = Single> {
    ranks: u32,
    threads: bool,
    threading: PhantomData<fn() -> T>,
}

impl Mpi {
    /// A job of `ranks` ranks, unless a launcher such as `mpiexec` or `srun` has
    /// chosen the number already.
    pub fn with_ranks(ranks: u32) -> Self {
        Self {
            ranks,
            threads: false,
            threading: PhantomData,
        }
    }

    /// Lets several threads of a rank call MPI at once.
    pub fn multithreaded(self) -> Mpi<Multi> {
        Mpi {
            ranks: self.ranks,
            threads: true,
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
    /// Runs `rank` with the world's communicator, and finalizes. Call it once,
    /// early in `main`.
    ///
    /// With no launcher and several ranks, this process becomes the launcher: it
    /// starts the program again for each rank, with the same arguments, and exits
    /// with the job's status in place of returning.
    pub fn run<R, E: Display>(self, rank: impl FnOnce(&Comm<'_, T>) -> Result<R, E>) -> Result<R> {
        self.check_ranks()?;
        let launcher = Client::from_env()?;
        if launcher.is_singleton() && self.ranks > 1 {
            return Err(launch(self.ranks));
        }
        run_rank(
            Runtime::builder().threads(self.threads).bootstrap(launcher),
            |world| {
                let (code, reason) = match catch_unwind(AssertUnwindSafe(|| rank(world))) {
                    Ok(Ok(value)) => return value,
                    Ok(Err(error)) => (1, error.to_string()),
                    // The panic hook has printed the message.
                    Err(_) => (101, "it panicked".into()),
                };
                let _ = std::io::stdout().flush();
                Runtime::abort(code, &reason)
            },
        )
    }

    /// Runs the ranks as threads of this process, over the same transports, and
    /// returns their results in rank order. Made for tests: any number of such
    /// jobs may run at once.
    ///
    /// # Panics
    /// With the first rank that fails or panics. The others are stopped.
    pub fn run_in_threads<R: Send>(
        self,
        rank: impl Fn(&Comm<'_, T>) -> Result<R> + Sync,
    ) -> Vec<R> {
        self.check_ranks().unwrap();
        let (team, threads) = (Team::new(self.ranks), self.threads);
        let run = |me: u32, team: Team| {
            let fail = |error: Error| -> R {
                if team.has_failed() {
                    resume_unwind(Box::new(Halted));
                }
                panic!("rank {me}: {error}")
            };
            let job = || {
                let job = team.member(me).map_err(Error::from).and_then(|member| {
                    let parts = Runtime::builder().threads(threads).bootstrap(member);
                    run_rank(parts, |world| rank(world).unwrap_or_else(fail))
                });
                job.unwrap_or_else(fail)
            };
            catch_unwind(AssertUnwindSafe(job)).map_err(|panic| (team.fail(), panic))
        };
        let results: Vec<_> = std::thread::scope(|scope| {
            let spawn = |me| {
                let (run, team) = (&run, team.clone());
                let thread = std::thread::Builder::new().name(format!("rank {me}"));
                thread
                    .spawn_scoped(scope, move || run(me, team))
                    .expect("a thread for each rank")
            };
            let threads: Vec<_> = (0..self.ranks).map(spawn).collect();
            threads
                .into_iter()
                .map(|thread| thread.join().expect("panics are caught"))
                .collect()
        });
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
        (self.ranks > 0)
            .then_some(())
            .ok_or_else(|| Error::argument("a job needs at least one rank"))
    }
}

fn run_rank<T, R>(parts: Builder, rank: impl FnOnce(&Comm<'_, T>) -> R) -> Result<R> {
    let (runtime, world, _) = parts.build()?;
    let value = rank(&Comm::new(&runtime, world));
    runtime.finalize().map(|()| value)
}

/// Runs this program on `ranks` ranks and exits. Returns only if it cannot be found.
fn launch(ranks: u32) -> Error {
    let program = match std::env::current_exe() {
        Ok(path) => Program::new(path)
            .args(std::env::args_os().skip(1))
            .ranks(ranks),
        Err(error) => return Error::startup("find this program, to start its ranks")(error),
    };
    let Err(failure) = Job::new(program).forward_signals(true).run() else {
        std::process::exit(0)
    };
    eprintln!("tenon: {failure}");
    std::process::exit(failure.exit_code().into())
}
