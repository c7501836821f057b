//! A small MPI made of the blocks, without the facade: `eager-rndv` matches messages over shared
//! memory, `collectives` runs on top of it, and `ctxid` keeps communicators apart.
//!
//! Its ranks are threads here. Processes would differ only in how they swap addresses.

#![forbid(unsafe_code)]

use std::cell::RefCell;
use std::thread;

use anyhow::{Result, ensure};
use bytemuck::Pod;
use collectives::{
    Collective, Communicator, Group, Hosts, Label, Letter, Mailbox, Operation, Rank, Reduction,
};
use ctxid::{Allocator, ContextId, Proposal};
use eager_rndv::{
    Config, Context, Engine, Envelope, Error, Mode, Pattern, Peer, SendId, Sending, Tag, Transport,
};
use mpi_transports::shm::{Address, Endpoint, Shm};
use mpi_transports::{Backoff, Sleeper};

const RANKS: u32 = 4;
/// A context ID leaves its top bits to its user.
const COLLECTIVE: u64 = 1 << 63;

/// One rank's part of the job.
struct Mpi {
    rank: Rank,
    size: u32,
    engine: RefCell<Engine<Shm>>,
    unfinished_sends: RefCell<Vec<SendId>>,
    ids: RefCell<Allocator<&'static str>>,
    sleeper: Sleeper,
}

impl Mpi {
    fn init(rank: Rank, endpoint: Endpoint, members: &[(Peer, Address)]) -> Result<Self> {
        let (transport, size) = (endpoint.join(members)?, members.len() as u32);
        Ok(Self {
            rank,
            size,
            sleeper: Sleeper::new(&transport)?,
            engine: Engine::new(transport, size, Config::default()).into(),
            unfinished_sends: RefCell::default(),
            ids: Allocator::new(rank.0.into()).into(),
        })
    }

    fn comm(&self, id: ContextId) -> Comm<'_> {
        let mailbox = Post {
            mpi: self,
            context: Context(id.to_u64() | COLLECTIVE),
        };
        let group = Group::new(self.rank, Hosts::single(self.size));
        Comm {
            mpi: self,
            id,
            all: Communicator::new(group, mailbox),
        }
    }

    /// The one loop that waits: poll, spin briefly, then sleep.
    fn wait<T>(&self, mut ready: impl FnMut(&mut Engine<Shm>) -> Option<T>) -> T {
        let engine = &mut *self.engine.borrow_mut();
        let mut backoff = Backoff::new(false);
        loop {
            if let Some(result) = ready(engine) {
                return result;
            }
            if !engine.progress() && !backoff.snooze() {
                let transport = engine.transport_mut();
                if transport.arm() {
                    self.sleeper.sleep(transport.deadline());
                }
                transport.disarm();
            }
        }
    }

    /// A buffered send: the engine owns the bytes until they have gone.
    fn send(&self, to: Rank, context: Context, tag: Tag, bytes: Vec<u8>) {
        let envelope = Envelope {
            peer: Peer(to.0),
            context,
            tag,
            word: 0,
        };
        if let Sending::Pending(id) = self
            .engine
            .borrow_mut()
            .send(envelope, bytes, Mode::Standard)
        {
            self.unfinished_sends.borrow_mut().push(id);
        }
    }

    fn recv(&self, pattern: Pattern) -> Result<(Rank, Vec<u8>), Error> {
        let id = self.engine.borrow_mut().recv(pattern, Vec::new());
        let (bytes, status) = self.wait(|engine| engine.poll_recv(id));
        Ok((Rank(status?.envelope.peer.0), bytes))
    }

    /// Sees every send off, and returns where each communicator that was not freed was made.
    fn finalize(&self) -> Result<Vec<&'static str>> {
        for id in self.unfinished_sends.take() {
            self.wait(|engine| engine.poll_send(id)).1?;
        }
        Ok(self
            .ids
            .borrow()
            .leaks()
            .into_iter()
            .map(|(_, origin)| *origin)
            .collect())
    }
}

/// Carries one communicator's collectives, each message with its label at the end.
struct Post<'a> {
    mpi: &'a Mpi,
    context: Context,
}

impl Mailbox for Post<'_> {
    type Error = Error;

    fn send(&mut self, to: Rank, label: Label, data: &[u8]) -> Result<(), Error> {
        self.mpi
            .send(to, self.context, Tag(0), [data, &label].concat());
        Ok(())
    }

    fn receive(&mut self) -> Result<Letter, Error> {
        let (from, mut data) = self.mpi.recv(Pattern {
            peer: None,
            context: self.context,
            tag: None,
        })?;
        let label: Label = *data.last_chunk().expect("every letter has a label");
        data.truncate(data.len() - label.len());
        Ok(Letter { from, label, data })
    }
}

/// A communicator of all the ranks.
struct Comm<'a> {
    mpi: &'a Mpi,
    id: ContextId,
    /// Its collectives.
    all: Communicator<Post<'a>>,
}

impl Comm<'_> {
    fn send<T: Pod>(&self, to: Rank, tag: Tag, data: &[T]) {
        self.mpi.send(
            to,
            Context(self.id.to_u64()),
            tag,
            bytemuck::cast_slice(data).to_vec(),
        );
    }

    fn recv<T: Pod>(&self, from: Rank, tag: Tag) -> Result<Vec<T>> {
        let pattern = Pattern {
            peer: Some(Peer(from.0)),
            context: Context(self.id.to_u64()),
            tag: Some(tag),
        };
        Ok(bytemuck::pod_collect_to_vec(&self.mpi.recv(pattern)?.1))
    }

    fn duplicate(&mut self, origin: &'static str) -> Result<Self> {
        let combine = |left: &[u8], right: &mut [u8]| {
            let [a, b] = [left, right].map(bytemuck::pod_read_unaligned::<Proposal>);
            right.copy_from_slice(bytemuck::bytes_of(&a.combine(b)));
        };
        let len = size_of::<Proposal>();
        let allreduce = Collective::Allreduce {
            len,
            reduction: Reduction::user(len, true, &combine),
        };
        let mut ids = self.mpi.ids.borrow_mut();
        let step = ids.derive(self.id, origin)?;
        let id = ids.complete(step, |proposal| -> Result<_> {
            let mut proposals = [proposal];
            self.all.run_in_place(&allreduce, &mut proposals)?;
            Ok(proposals[0])
        })?;
        Ok(self.mpi.comm(id))
    }

    fn free(self) -> Result<()> {
        self.mpi.ids.borrow_mut().free(self.id)?;
        Ok(())
    }
}

fn program(mpi: &Mpi) -> Result<()> {
    let mut world = mpi.comm(ContextId::WORLD);
    let library = world.duplicate("the library")?;
    let mut solver = world.duplicate("the solver")?;
    let me = mpi.rank.0;
    let (left, right) = (Rank((me + RANKS - 1) % RANKS), Rank((me + 1) % RANKS));

    // The same peer and tag, received in the other order: only the context tells them apart.
    library.send(right, Tag(0), &[u32::MAX]);
    solver.send(right, Tag(0), &vec![me; 100_000]);
    let mut data = solver.recv::<u32>(left, Tag(0))?;
    ensure!(data == [left.0; 100_000] && library.recv::<u32>(left, Tag(0))? == [u32::MAX]);

    solver.all.allreduce(&mut data, Operation::Sum)?;
    ensure!(data == [(0..RANKS).sum(); 100_000]);

    library.free()?;
    world.all.barrier()?;
    let leaks = mpi.finalize()?;
    ensure!(leaks == ["the solver"]);
    println!(
        "rank {me}: the sum is {}, and {leaks:?} was never freed",
        data[0]
    );
    Ok(())
}

fn main() -> Result<()> {
    let endpoints = (0..RANKS)
        .map(|_| Endpoint::open())
        .collect::<Result<Vec<_>, _>>()?;
    let members: &Vec<_> = &(0..)
        .map(Peer)
        .zip(endpoints.iter().map(Endpoint::address))
        .collect();
    thread::scope(|scope| {
        for (rank, endpoint) in (0..).map(Rank).zip(endpoints) {
            scope.spawn(move || {
                // As a launcher would, end the whole job when one rank fails.
                if let Err(error) = Mpi::init(rank, endpoint, members).and_then(|mpi| program(&mpi))
                {
                    eprintln!("{rank}: {error:#}");
                    std::process::exit(1);
                }
            });
        }
    });
    Ok(())
}

#[test]
fn runs() -> Result<()> {
    main()
}
