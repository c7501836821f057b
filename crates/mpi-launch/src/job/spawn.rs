//! A job that a rank of another starts.
//!
//! It runs under an `mpiexec` of its own, since a rank may be too large to fork, and its own launcher may
//! be anybody's. The two talk over a socket: the rank describes the job, and hears how it has ended.

use std::ffi::{OsStr, OsString};
use std::io::{self, Read, Write};
use std::net::Shutdown;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::process::Command;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, mpsc};
use std::thread::JoinHandle;

use rustix::process::{Pid, Signal, kill_process};

use super::Program;
use crate::pmi::PARENT_VARIABLE;

/// The only argument of the `mpiexec` that runs a [`Spawn`].
pub const SPAWN_FLAG: &str = "--spawned";

/// What to start. The new job gets this process's environment and output, and ends if this process does.
#[derive(Clone, Debug)]
#[must_use]
pub struct Spawn {
    /// The programs, whose ranks are numbered in this order.
    pub programs: Vec<Program>,
    /// Where they run, as in a host file. By default on this host.
    pub hosts: Option<String>,
    /// Tenon's `mpiexec`. By default it is looked up in `PATH`.
    pub launcher: PathBuf,
}

/// How a spawned job failed.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct SpawnFailure {
    /// As [`Failure::exit_code`](crate::Failure::exit_code).
    pub exit_code: u8,
    /// As a [`Failure`](crate::Failure) displays.
    pub message: String,
}

/// A spawned job. Dropping it ends the job, unless that has been [adopted](Self::adopt).
pub struct Children {
    launcher: Pid,
    fate: Arc<Mutex<Fate>>,
    thread: Option<JoinHandle<()>>,
}

enum Fate {
    Running,
    Adopted(Box<dyn FnOnce(SpawnFailure) + Send>),
    Ended(Result<(), SpawnFailure>),
}

fn lock(fate: &Mutex<Fate>) -> MutexGuard<'_, Fate> {
    fate.lock().unwrap_or_else(PoisonError::into_inner)
}

impl From<Program> for Spawn {
    fn from(program: Program) -> Self {
        Self::from_iter([program])
    }
}

impl FromIterator<Program> for Spawn {
    fn from_iter<I: IntoIterator<Item = Program>>(programs: I) -> Self {
        Self {
            programs: programs.into_iter().collect(),
            hosts: None,
            launcher: "mpiexec".into(),
        }
    }
}

impl Spawn {
    /// Starts the job. Its ranks find `parent` in [`Bootstrap::parent`](crate::Bootstrap::parent), and it
    /// [survives](crate::Job::survive) a death if `survives`.
    pub fn start(&self, parent: &str, survives: bool) -> io::Result<Children> {
        let description = self.encode(parent, survives)?;
        let (mut ours, theirs) = unobtrusive::open(UnixStream::pair)?;
        let mut command = Command::new(&self.launcher);
        command.arg(SPAWN_FLAG).stdin(OwnedFd::from(theirs));
        let (fate, (tell, started)) = (Arc::new(Mutex::new(Fate::Running)), mpsc::channel());
        let shared = fate.clone();
        // The launcher learns of our death through the thread that started it, so that must last.
        let thread = unobtrusive::spawn("tenon-spawn", move || {
            let mut launcher = match unobtrusive::open(move || command.spawn()) {
                Ok(launcher) => launcher,
                Err(error) => return drop(tell.send(Err(error))),
            };
            _ = tell.send(Ok(Pid::from_child(&launcher)));
            // If either fails, so has the launcher, and its silence says so.
            _ = (ours.write_all(&description)).and_then(|()| ours.shutdown(Shutdown::Write));
            _ = launcher.wait();
            let outcome = hear_outcome(ours);
            let earlier = std::mem::replace(&mut *lock(&shared), Fate::Ended(outcome.clone()));
            if let (Fate::Adopted(mourn), Err(failure)) = (earlier, outcome) {
                mourn(failure);
            }
        })?;
        let launcher = started.recv().map_err(io::Error::other)?.map_err(|error| {
            let launcher = self.launcher.display();
            io::Error::new(error.kind(), format!("cannot run {launcher}: {error}"))
        })?;
        Ok(Children {
            launcher,
            fate,
            thread: Some(thread),
        })
    }

    /// Fields of the form `name=value`, each ended by a NUL.
    fn encode(&self, parent: &str, survives: bool) -> io::Result<Vec<u8>> {
        let mut fields: Vec<(&str, OsString)> = Vec::new();
        fields.extend(self.hosts.iter().map(|hosts| ("hosts", hosts.into())));
        fields.extend(survives.then(|| ("survives", OsString::new())));
        for program in &self.programs {
            let program = program.clone().env(PARENT_VARIABLE, parent);
            fields.push(("program", program.path));
            fields.push(("ranks", program.ranks.to_string().into()));
            fields.extend(program.directory.map(|path| ("directory", path)));
            fields.extend(program.args.into_iter().map(|word| ("argument", word)));
            let variables = program.env.into_iter();
            fields.extend(variables.flat_map(|(name, value)| [("name", name), ("value", value)]));
        }
        let mut bytes = Vec::new();
        for (name, value) in fields {
            if value.as_bytes().contains(&0) {
                return Err(super::invalid(format!("{value:?} has a NUL")));
            }
            bytes.extend([name.as_bytes(), b"=", &value.into_vec(), b"\0"].concat());
        }
        Ok(bytes)
    }

    /// The job that `bytes` describe, and whether it survives a death.
    fn decode(bytes: &[u8]) -> Option<(Self, bool)> {
        let (mut spawn, mut survives, mut variable) = (Self::from_iter([]), false, None);
        for field in bytes.strip_suffix(b"\0")?.split(|&byte| byte == 0) {
            let (name, value) = field.split_at(field.iter().position(|&byte| byte == b'=')?);
            let value = OsStr::from_bytes(&value[1..]);
            match (name, spawn.programs.last_mut()) {
                (b"hosts", _) => spawn.hosts = Some(value.to_str()?.into()),
                (b"survives", _) => survives = true,
                (b"program", _) => spawn.programs.push(Program::new(value)),
                (b"ranks", Some(last)) => last.ranks = value.to_str()?.parse().ok()?,
                (b"directory", Some(last)) => last.directory = Some(value.into()),
                (b"argument", Some(last)) => last.args.push(value.into()),
                (b"name", _) => variable = Some(value.into()),
                (b"value", Some(last)) => _ = last.env.insert(variable.take()?, value.into()),
                _ => return None,
            }
        }
        Some((spawn, survives))
    }

    /// What `mpiexec` does when it is given [`SPAWN_FLAG`]. `run` gets the job, and its hosts if it has any.
    pub fn serve(
        run: impl FnOnce(super::Job, Option<&str>) -> Result<(), crate::Failure>,
    ) -> io::Result<()> {
        use std::os::fd::AsFd;
        rustix::process::set_parent_process_death_signal(Some(Signal::TERM))?;
        super::signals::unblock_all();
        super::binding::widen_to_the_job();
        let mut parent = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
        let mut bytes = Vec::new();
        parent.read_to_end(&mut bytes)?;
        let malformed =
            || super::invalid("the rank that spawned it has another version of Tenon".into());
        let outcome = Self::decode(&bytes)
            .ok_or_else(|| malformed().into())
            .and_then(|(spawn, survives)| {
                run(
                    super::Job::from_iter(spawn.programs).survive(survives),
                    spawn.hosts.as_deref(),
                )
            });
        match outcome {
            Ok(()) => parent.write_all(&[0]),
            Err(failure) => {
                parent.write_all(&[&[failure.exit_code()], failure.to_string().as_bytes()].concat())
            }
        }
    }
}

/// The launcher has exited, but a process that it left behind may hold the socket open.
fn hear_outcome(mut launcher: UnixStream) -> Result<(), SpawnFailure> {
    let mut said = Vec::new();
    _ = (launcher.set_nonblocking(true)).and_then(|()| launcher.read_to_end(&mut said));
    let (exit_code, message) = match said.split_first() {
        Some((0, _)) => return Ok(()),
        Some((&code, text)) => (code, String::from_utf8_lossy(text).into()),
        None => (
            1,
            "its launcher was killed, or is not Tenon's mpiexec".into(),
        ),
    };
    Err(SpawnFailure { exit_code, message })
}

impl Children {
    /// How the job has ended, if it has.
    pub fn outcome(&self) -> Option<Result<(), SpawnFailure>> {
        match &*lock(&self.fate) {
            Fate::Ended(outcome) => Some(outcome.clone()),
            _ => None,
        }
    }

    /// Lets the job run on by itself. If it fails, or has failed, some thread calls `mourn`.
    pub fn adopt(&self, mourn: impl FnOnce(SpawnFailure) + Send + 'static) {
        let failure = match &mut *lock(&self.fate) {
            Fate::Ended(outcome) => outcome.clone().err(),
            fate => return *fate = Fate::Adopted(Box::new(mourn)),
        };
        failure.map(mourn);
    }

    /// Waits for the job to end.
    pub fn wait(mut self) {
        self.thread.take().map(JoinHandle::join);
    }
}

impl Drop for Children {
    fn drop(&mut self) {
        if matches!(*lock(&self.fate), Fate::Running) {
            _ = kill_process(self.launcher, Signal::TERM);
        }
    }
}
