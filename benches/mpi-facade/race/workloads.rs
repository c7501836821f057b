//! The workloads, each as a Rust program would write it.

use mpi_facade::op::Sum;
use mpi_facade::{Comm, Rank, Result, Tag};

use crate::payload::{LINE, Pages, Step, WORD};

const WINDOW_BYTES: usize = 16 << 20;
const SIGNAL: Tag = Tag(32767);

/// Takes a size and a number of repeats, and returns how many operations that made.
pub(crate) type Workload = fn(&mut Racer, usize, usize) -> Result<usize>;

pub(crate) fn find(name: &str) -> Option<Workload> {
    Some(match name {
        "latency" => |racer, size, repeats| racer.repeat(2 * repeats, |r, i| r.pass(i % 2, size)),
        "stream" => |racer, size, repeats| {
            racer.repeat(repeats, |r, _| r.pass(0, size))?;
            racer.pass(1, 1).map(|()| repeats)
        },
        "rate" => |racer, size, repeats| {
            let fits = WINDOW_BYTES / 2 / size.next_multiple_of(LINE);
            let window = 1 << fits.clamp(1, 64).ilog2();
            Ok(window * racer.repeat(repeats, |r, _| r.window(size, window))?)
        },
        "halo" => |racer, size, repeats| racer.repeat(repeats, |r, _| r.halo(size)),
        "bcast" => |racer, size, repeats| racer.repeat(repeats, |r, _| r.broadcast(size)),
        "alltoall" => |racer, size, repeats| racer.repeat(repeats, |r, _| r.alltoall(size)),
        "barrier" => |racer, _, repeats| racer.repeat(repeats, |r, _| r.world.barrier()),
        "ibarrier" => {
            |racer, _, repeats| racer.repeat(repeats, |r, _| r.world.start().barrier()?.wait())
        }
        "allreduce" => {
            |racer, size, repeats| racer.repeat(repeats, |r, _| r.sum_on(r.world, size, true))
        }
        "iallreduce" => {
            |racer, size, repeats| racer.repeat(repeats, |r, _| r.sum_on(r.world, size, false))
        }
        "reduce" => |racer, size, repeats| racer.repeat(repeats, |r, _| r.reduce(size)),
        "reduce-scatter" => {
            |racer, size, repeats| racer.repeat(repeats, |r, _| r.reduce_scatter(size))
        }
        "dup" => |racer, size, repeats| {
            racer.repeat(repeats, |r, _| r.sum_on(&r.world.duplicate()?, size, true))
        },
        "split" => |racer, size, repeats| {
            racer.repeat(repeats, |r, i| {
                let key = if i % 2 == 1 { r.me } else { 2 - r.me };
                let comm = r.world.split(0, key as i32)?.expect("it has a colour");
                r.sum_on(&comm, size, true)
            })
        },
        _ => return None,
    })
}

pub(crate) struct Racer<'a, 'mpi> {
    world: &'a Comm<'mpi>,
    me: usize,
    peer: Rank,
    outgoing: Pages,
    incoming: Pages,
    step: Step,
    /// Makes each message differ from the last; both ranks count alike.
    serial: usize,
}

impl<'a, 'mpi> Racer<'a, 'mpi> {
    pub(crate) fn new(world: &'a Comm<'mpi>) -> Self {
        Self {
            world,
            me: world.rank().0 as usize,
            peer: Rank(1 - world.rank().0),
            outgoing: Pages::default(),
            incoming: Pages::default(),
            step: Step(LINE / WORD),
            serial: 0,
        }
    }

    /// Makes room for a row, and runs it once with every byte checked.
    pub(crate) fn enter_row(&mut self, workload: Workload, size: usize) -> Result<()> {
        self.outgoing.make_room(2 * size + WINDOW_BYTES);
        self.incoming.make_room(2 * size + WINDOW_BYTES);
        self.step = Step(1);
        workload(self, size, 1)?;
        self.step = Step(LINE / WORD);
        Ok(())
    }

    #[inline(always)]
    fn repeat(
        &mut self,
        repeats: usize,
        operation: impl Fn(&mut Self, usize) -> Result<()>,
    ) -> Result<usize> {
        for index in 0..repeats {
            self.serial += 1;
            operation(self, index)?;
        }
        Ok(repeats)
    }

    /// Roots take turns.
    fn root(&self) -> Rank {
        Rank(self.serial as u32 % 2)
    }

    #[inline(always)]
    fn pass(&mut self, sender: usize, bytes: usize) -> Result<()> {
        if self.me == sender {
            let message = self.outgoing.first(bytes);
            self.step.fill(message, self.serial);
            self.world.send(message, self.peer, Tag(0))
        } else {
            let message = self.incoming.first(bytes);
            self.world.recv(message, self.peer, Tag(0))?;
            self.step.check(message, self.serial);
            Ok(())
        }
    }

    fn window(&mut self, bytes: usize, window: usize) -> Result<()> {
        let (step, peer, first) = (self.step, self.peer, self.serial * window);
        let slot = bytes.next_multiple_of(LINE);
        if self.me == 0 {
            let slots = self.outgoing.first(window * slot).chunks_mut(slot);
            self.world.scope(|scope| {
                (first..).zip(slots).try_for_each(|(value, slot)| {
                    step.fill(&mut slot[..bytes], value);
                    scope.send(&slot[..bytes], peer, Tag(0)).map(drop)
                })
            })?;
            self.world.recv::<u8>(&mut [], peer, SIGNAL).map(drop)
        } else {
            let slots = self.incoming.first(window * slot);
            self.world.scope(|scope| {
                let mut slots = slots.chunks_mut(slot);
                slots.try_for_each(|slot| scope.recv(&mut slot[..bytes], peer, Tag(0)).map(drop))
            })?;
            for (value, slot) in (first..).zip(slots.chunks(slot)) {
                step.check(&slot[..bytes], value);
            }
            self.world.send::<u8>(&[], peer, SIGNAL)
        }
    }

    fn halo(&mut self, bytes: usize) -> Result<()> {
        let (slot, peer) = (bytes.next_multiple_of(LINE), self.peer);
        let (faces, halos) = (self.outgoing.first(2 * slot), self.incoming.first(2 * slot));
        for (value, face) in (self.serial + 2 * self.me..).zip(faces.chunks_mut(slot)) {
            self.step.fill(&mut face[..bytes], value);
        }
        self.world.scope(|scope| {
            for (way, halo) in (0..).zip(halos.chunks_mut(slot)) {
                scope.recv(&mut halo[..bytes], peer, Tag(way))?;
            }
            for (way, face) in (0..).zip(faces.chunks(slot)) {
                scope.send(&face[..bytes], peer, Tag(way))?;
            }
            Ok(())
        })?;
        for (value, halo) in (self.serial + 2 * (1 - self.me)..).zip(halos.chunks(slot)) {
            self.step.check(&halo[..bytes], value);
        }
        Ok(())
    }

    fn broadcast(&mut self, bytes: usize) -> Result<()> {
        let root = self.root();
        if root == self.peer {
            self.world
                .broadcast(self.incoming.first::<u8>(bytes), root)?;
            self.step.check(self.incoming.first(bytes), self.serial);
            Ok(())
        } else {
            self.step.fill(self.outgoing.first(bytes), self.serial);
            self.world.broadcast(self.outgoing.first::<u8>(bytes), root)
        }
    }

    fn alltoall(&mut self, bytes: usize) -> Result<()> {
        let block = bytes.next_multiple_of(WORD);
        let (input, output) = (
            self.outgoing.first(2 * block),
            self.incoming.first(2 * block),
        );
        for (to, block) in input.chunks_mut(block).enumerate() {
            self.step.fill(block, self.serial + 2 * self.me + to);
        }
        self.world.alltoall(input, output)?;
        for (from, block) in output.chunks(block).enumerate() {
            self.step.check(block, self.serial + 2 * from + self.me);
        }
        Ok(())
    }

    #[inline(always)]
    fn sum_on(&mut self, comm: &Comm, bytes: usize, blocking: bool) -> Result<()> {
        let count = bytes.div_ceil(WORD);
        let (terms, sums) = (self.outgoing.first(count), self.incoming.first(count));
        self.step.fill_terms(terms, self.serial + self.me);
        match blocking {
            true => comm.allreduce(terms, sums, Sum)?,
            false => comm.scope(|s| s.allreduce(&*terms, &mut *sums, Sum)?.wait().map(drop))?,
        }
        self.step.check_sums(sums, self.serial);
        Ok(())
    }

    fn reduce(&mut self, bytes: usize) -> Result<()> {
        let (count, root) = (bytes.div_ceil(WORD), self.root());
        let (terms, sums) = (self.outgoing.first(count), self.incoming.first(count));
        self.step.fill_terms(terms, self.serial + self.me);
        self.world.reduce(terms, sums, Sum, root)?;
        if root != self.peer {
            self.step.check_sums(sums, self.serial);
        }
        Ok(())
    }

    fn reduce_scatter(&mut self, bytes: usize) -> Result<()> {
        let count = bytes.div_ceil(2 * WORD);
        let (terms, sums) = (self.outgoing.first(2 * count), self.incoming.first(count));
        for (to, block) in terms.chunks_mut(count).enumerate() {
            self.step.fill_terms(block, self.serial + to + self.me);
        }
        self.world.reduce_scatter(terms, sums, Sum)?;
        self.step.check_sums(sums, self.serial + self.me);
        Ok(())
    }
}
