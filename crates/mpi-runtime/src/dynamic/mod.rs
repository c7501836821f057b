//! Processes of other jobs: spawning them, calling them, and being called.
//!
//! Whichever way two leaders find each other, their groups then [`link`], and share an [`annex`] until they
//! have freed every communicator between them.

mod annex;
mod link;

use std::sync::{Mutex, OnceLock};
use std::time::Duration;

use mpi_connect::{Call, Names, Port};
use mpi_launch::{Children, Spawn};

pub(crate) use annex::Annexes;
pub use annex::Parting;

use crate::{Comm, Error, ErrorKind, Rank, Result, Runtime, lock};

/// What a rank knows of other jobs, apart from its annexes.
#[derive(Default)]
pub(crate) struct Relations {
    /// The number that rank 0 drew for this job.
    job: OnceLock<u64>,
    was_spawned: std::sync::atomic::AtomicBool,
    /// The `job` of this one's first ancestor, if it was spawned.
    family: OnceLock<u64>,
    parent: Mutex<Option<Comm>>,
    children: Mutex<Vec<Children>>,
    names: Mutex<Option<Names>>,
}

/// The topic under which rank 0 publishes its job's number.
pub(crate) const JOB_TOPIC: &str = "job";

/// What only the root of a call gives, or why it cannot. The other ranks give `None`.
type AtRoot<T> = Option<Result<T, String>>;

fn given<T>(argument: AtRoot<T>) -> Result<T> {
    let absent = || Err("the root must say whom to meet".into());
    argument.unwrap_or_else(absent).map_err(Error::argument)
}

impl Runtime {
    /// Opens a port, at which other jobs can [call](Self::dial) this process.
    pub fn open_port(&self) -> Result<Port> {
        Ok(Port::open(&self.settings.tcp)?)
    }

    /// Waits for a group to [call](Self::dial) the `port` of `root`, and gives the inter-communicator to it.
    /// Collective. It gives up if nobody has called within the `limit`.
    ///
    /// ```
    /// # mod ranks { include!(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/ranks/mod.rs")); }
    /// # use {ranks::*, mpi_transports::tcp::Interfaces};
    /// let start = || {
    ///     let builder = Runtime::builder().bootstrap(Team::new(1).member(0)?);
    ///     builder.settings(|settings| settings.tcp.interfaces = Interfaces::loopback()).build()
    /// };
    /// let (server, world, _) = start()?;
    /// let mut port = server.open_port()?;
    /// let name = port.name().to_owned();
    /// let client = std::thread::spawn(move || {
    ///     let (client, world, _) = start()?;
    ///     client.disconnect(client.dial(&world, Rank(0), Some(Ok(&name)), None)?)?;
    ///     client.finalize()
    /// });
    /// let clients = server.accept(&world, Rank(0), Some(Ok(&mut port)), None)?;
    /// assert_eq!(clients.remote_group().unwrap().size(), 1);
    /// server.disconnect(clients)?;
    /// server.finalize().and(client.join().unwrap())?;
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn accept(
        &self,
        comm: &Comm,
        root: Rank,
        port: AtRoot<&mut Port>,
        limit: Option<Duration>,
    ) -> Result<Comm> {
        let call = || Ok(given(port)?.accept(&mut self.meanwhile(limit))?);
        self.link_by_call(comm, root, call, self.meanwhile(None))
    }

    /// Calls the port whose `name` the `root` gives, and gives the inter-communicator to the group that
    /// [accepts](Self::accept). Collective. It gives up if that has not happened within the `limit`, or else
    /// within `TENON_CONNECT_TIMEOUT`.
    #[track_caller]
    pub fn dial(
        &self,
        comm: &Comm,
        root: Rank,
        name: AtRoot<&str>,
        limit: Option<Duration>,
    ) -> Result<Comm> {
        let call = || Ok(Call::dial(given(name)?, &self.settings.tcp)?);
        let limit = limit.unwrap_or(self.settings.connect_timeout);
        self.link_by_call(comm, root, call, self.meanwhile(Some(limit)))
    }

    /// The inter-communicator between two processes that are each `alone` in a communicator, and have a way to
    /// `swap` a few hundred bytes.
    #[track_caller]
    pub fn join(
        &self,
        alone: &Comm,
        swap: impl FnOnce(&str) -> std::io::Result<String>,
    ) -> Result<Comm> {
        let mut port = self.open_port()?;
        let theirs = swap(port.name()).map_err(Error::startup("reach the other process"))?;
        match port.name() < theirs.as_str() {
            true => self.accept(alone, Rank(0), Some(Ok(&mut port)), None),
            false => self.dial(alone, Rank(0), Some(Ok(&theirs)), None),
        }
    }

    /// Starts the job that `root` describes, and gives the inter-communicator to its world. Collective. It
    /// fails if the job ends before all its ranks have started MPI, or they have not within the `limit`.
    ///
    /// If that job fails later, so does this one, unless it survives deaths. Finalize waits for it to end.
    #[track_caller]
    pub fn spawn(
        &self,
        comm: &Comm,
        root: Rank,
        job: AtRoot<Spawn>,
        limit: Option<Duration>,
    ) -> Result<Comm> {
        let (children, mut port) = (OnceLock::<Children>::new(), None);
        let watch = |limit| {
            let (mut meanwhile, children) = (self.meanwhile(limit), &children);
            move || match children.get().and_then(Children::outcome) {
                None => meanwhile(),
                Some(Ok(())) => Err(mpi_connect::Error::GaveUp(
                    "it ended without starting MPI".into(),
                )),
                Some(Err(failure)) => Err(mpi_connect::Error::GaveUp(failure.message)),
            }
        };
        let call = |port| {
            let (job, mut config) = (given(job)?, self.settings.tcp.clone());
            if job.hosts.is_none() {
                config.interfaces = mpi_transports::tcp::Interfaces::loopback();
            }
            let port = Option::insert(port, Port::open(&config)?);
            let parent = format!("{:x} {}", self.family()?, port.name());
            let started = job.start(&parent, self.survives);
            _ = children.set(started.map_err(|error| ErrorKind::Spawn(error.to_string()))?);
            Ok(port.accept(&mut watch(limit))?)
        };
        let linked = self.link_by_call(comm, root, || call(&mut port), self.meanwhile(None));
        let linked = linked.map_err(|error| match error.kind() {
            ErrorKind::Connect(cause) => ErrorKind::Spawn(cause.clone()).into(),
            _ => error,
        })?;
        children
            .into_inner()
            .into_iter()
            .for_each(|it| self.adopt(it));
        Ok(linked)
    }

    fn adopt(&self, children: Children) {
        let is_fatal = !self.survives && self.is_process;
        children.adopt(move |failure| {
            let reason = format!("a job that it spawned has failed: {failure}");
            match is_fatal {
                true => Self::abort(failure.exit_code.into(), &reason),
                false => crate::startup::warn(reason),
            }
        });
        let mut all = lock(&self.relations.children);
        all.retain(|earlier| earlier.outcome().is_none());
        all.push(children);
    }

    /// The inter-communicator to the group that spawned this job. Only the first call has it.
    pub fn take_parent(&self) -> Option<Comm> {
        lock(&self.relations.parent).take()
    }

    /// Links a job that has just started to the group that spawned it, if one did.
    pub(crate) fn greet_parent(&self, world: &Comm) -> Result<()> {
        let Some(parent) = self.bootstrap().parent() else {
            return Ok(());
        };
        (self.relations.was_spawned).store(true, std::sync::atomic::Ordering::Relaxed);
        let (family, port) = parent.split_once(' ').unwrap_or_default();
        _ = u64::from_str_radix(family, 16).map(|family| self.relations.family.set(family));
        let parents = self.dial(world, Rank(0), Some(Ok(port)), None)?;
        self.forget(crate::leaks::Item::Comm(parents.slot));
        *lock(&self.relations.parent) = Some(parents);
        Ok(())
    }

    pub(crate) fn was_spawned(&self) -> bool {
        self.relations
            .was_spawned
            .load(std::sync::atomic::Ordering::Relaxed)
    }

    /// Lends `work` the directory in which this user's jobs publish the names of their ports.
    pub fn with_names<T>(
        &self,
        work: impl FnOnce(&mut Names) -> Result<T, mpi_connect::Error>,
    ) -> Result<T> {
        let family = self.family()?;
        let names = &mut *lock(&self.relations.names);
        let directory = || self.settings.names.clone();
        Ok(work(
            names.get_or_insert_with(|| Names::new(directory(), family)),
        )?)
    }

    /// Does what finalize owes the jobs that this rank has spawned, and those that look for its names.
    pub(crate) fn outlive_relations(&self) {
        *lock(&self.relations.names) = None;
        let children = std::mem::take(&mut *lock(&self.relations.children));
        children.into_iter().for_each(Children::wait);
    }

    fn job(&self) -> Result<u64> {
        if let Some(&known) = self.relations.job.get() {
            return Ok(known);
        }
        let fetched = self.side_channel().fetch(JOB_TOPIC, crate::Peer(0));
        let number = fetched.and_then(|bytes| Ok(u64::from_ne_bytes(bytes[..].try_into()?)));
        let number = number.map_err(Error::startup("learn this job's number"))?;
        Ok(*self.relations.job.get_or_init(|| number))
    }

    fn family(&self) -> Result<u64> {
        (self.relations.family.get()).map_or_else(|| self.job(), |&family| Ok(family))
    }

    /// What a leader does while it waits at a port: MPI promises progress on its other operations.
    fn meanwhile(&self, limit: Option<Duration>) -> impl FnMut() -> Result<(), mpi_connect::Error> {
        let start = std::time::Instant::now();
        move || {
            self.patrol();
            match limit.filter(|&limit| start.elapsed() >= limit) {
                Some(limit) => Err(mpi_connect::Error::GaveUp(format!(
                    "the other side did not come within {limit:?}"
                ))),
                None => Ok(()),
            }
        }
    }

    /// Links over the `call` that the root makes. It waits as `first` says for the other's first word.
    #[track_caller]
    fn link_by_call<'a>(
        &self,
        comm: &Comm,
        root: Rank,
        call: impl FnOnce() -> Result<Call<'a>>,
        mut first: impl FnMut() -> Result<(), mpi_connect::Error>,
    ) -> Result<Comm> {
        let (mut unmade, mut made) = (Some(call), None);
        // Programs' threads spawn from `MPI_COMM_SELF` at once, although the calls are collective.
        let is_alone = comm.members().size() == 1;
        let own = is_alone
            .then(|| self.found(comm.group(), None, crate::startup::draw()))
            .transpose()?;
        let linked = self.link(own.as_ref().unwrap_or(comm), root, |ours| {
            match (unmade.take(), &mut made) {
                (Some(call), _) => Ok(made.insert(call()?).swap(ours, &mut first)?),
                (None, made) => Ok((made.as_mut().expect("a link ends at its first error"))
                    .swap(ours, &mut self.meanwhile(None))?),
            }
        });
        own.into_iter().for_each(|own| self.free(own));
        linked
    }
}
