//! Ranks as futures on a simulated network, run in a seeded order.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::future::poll_fn;
use std::pin::Pin;
use std::ptr::NonNull;
use std::rc::Rc;
use std::task::{Context, Poll, Waker};

use eager_rndv::sim::{self, End};
use eager_rndv::{Peer, Reach, Rendezvous, Tuning};
use mpi_group::Group;
use mpi_window::{
    Access, Action, Backing, Config, Descriptor, Plain, Result, Shape, Wait, Window, Windows,
};

pub(crate) type Engine = eager_rndv::Engine<End, &'static [u8], &'static mut [u8]>;

/// One process. Like a caller that sleeps, it looks again only after its engine has advanced, so a
/// lost wake-up is a hang.
pub(crate) struct Rank {
    pub(crate) me: u32,
    pub(crate) size: u32,
    pub(crate) rng: RefCell<fastrand::Rng>,
    core: RefCell<(Engine, Windows)>,
    advances: RefCell<u64>,
    board: Rc<RefCell<Board>>,
    barriers: RefCell<usize>,
}

/// What stands in for collectives.
#[derive(Default)]
struct Board {
    arrivals: Vec<u32>,
    /// By the barrier that they go with, and rank.
    descriptors: BTreeMap<(usize, u32), Descriptor>,
}

/// Runs `program` on each of `size` ranks. `reach` gives the path between two, if the seed is not to.
pub(crate) fn run(seed: u64, size: u32, reach: Option<Reach>, program: impl AsyncFn(&Rank)) {
    let mut rng = fastrand::Rng::with_seed(seed);
    let tuning = Tuning {
        eager_limit: [256, 16 << 10, 256 << 10][rng.usize(..3)],
        rendezvous: [Rendezvous::Copy, Rendezvous::Read][rng.usize(..2)],
    };
    let config = sim::Config {
        seed,
        tuning,
        ..sim::Config::default()
    };
    let hosts: Vec<_> = (0..size).map(|_| rng.u8(..2)).collect();
    let far = [Reach::Offloaded, Reach::Emulated][rng.usize(..2)];
    let board = Rc::default();
    let rank = |(me, mut end): (u32, End)| {
        for peer in 0..size {
            let is_near = hosts[me as usize] == hosts[peer as usize];
            let by_host = if is_near { Reach::Mapped } else { far };
            end.set_reach(Peer(peer), reach.unwrap_or(by_host));
        }
        let mut engine = Engine::new(end, size, eager_rndv::Config::default());
        // SAFETY: the simulator keeps its contract, and the pair drops its engine first.
        let windows = unsafe {
            engine.allow_zero_copy();
            Windows::new(Peer(me), Config::default())
        };
        Rank {
            me,
            size,
            rng: rng.fork().into(),
            core: (engine, windows).into(),
            advances: 0.into(),
            board: Rc::clone(&board),
            barriers: 0.into(),
        }
    };
    let ranks: Vec<_> = (0..).zip(sim::network(size, config)).map(rank).collect();
    let mut running: Vec<Option<Pin<Box<dyn Future<Output = ()>>>>> = (ranks.iter())
        .map(|rank| Some(Box::pin(program(rank)) as _))
        .collect();
    let mut idle = 0;
    while running.iter().any(Option::is_some) {
        let turn = rng.usize(..ranks.len());
        idle = if rng.bool() && ranks[turn].progress() {
            0
        } else {
            idle + 1
        };
        assert!(idle < 100_000, "seed {seed} hangs");
        let context = &mut Context::from_waker(Waker::noop());
        running[turn].take_if(|rank| rank.as_mut().poll(context).is_ready());
    }
}

impl Rank {
    pub(crate) fn with<R>(&self, work: impl FnOnce(&mut Windows, &mut Engine) -> R) -> R {
        let (engine, windows) = &mut *self.core.borrow_mut();
        work(windows, engine)
    }

    fn progress(&self) -> bool {
        let advanced = self.with(|_, engine| engine.progress());
        if advanced {
            self.with(|windows, engine| windows.progress(engine));
            *self.advances.borrow_mut() += 1;
        }
        advanced
    }

    /// Gives the others a turn, and then polls until `ready` is.
    pub(crate) async fn until<R>(
        &self,
        mut ready: impl FnMut(&mut Windows, &mut Engine) -> Poll<R>,
    ) -> R {
        let (mut yielded, mut seen) = (false, None);
        poll_fn(|_| {
            let advances = Some(*self.advances.borrow());
            if !std::mem::replace(&mut yielded, true)
                || std::mem::replace(&mut seen, advances) == advances
            {
                return Poll::Pending;
            }
            self.with(&mut ready)
        })
        .await
    }

    pub(crate) async fn barrier(&self) {
        let number = self.barriers.replace_with(|passed| *passed + 1);
        {
            let arrivals = &mut self.board.borrow_mut().arrivals;
            arrivals.resize(arrivals.len().max(number + 1), 0);
            arrivals[number] += 1;
        }
        poll_fn(
            |_| match self.board.borrow().arrivals[number] == self.size {
                true => Poll::Ready(()),
                false => Poll::Pending,
            },
        )
        .await;
    }

    /// A window whose displacements count in bytes.
    pub(crate) async fn open(&self, backing: Backing<'_>) -> Window {
        let group = Group::world(self.size);
        // SAFETY: tests keep the memory that they give.
        let offer = self.with(|windows, engine| unsafe {
            windows.offer(engine.transport_mut(), &group, backing, 1)
        });
        let round = *self.barriers.borrow();
        (self.board.borrow_mut().descriptors).insert((round, self.me), offer.descriptor());
        self.barrier().await;
        let descriptor = |rank| self.board.borrow().descriptors[&(round, rank)];
        let descriptors: Vec<_> = (0..self.size).map(descriptor).collect();
        // SAFETY: they are the members' descriptors.
        self.with(|windows, engine| unsafe {
            windows.open(engine.transport_mut(), offer, &descriptors)
        })
        .unwrap()
    }

    pub(crate) async fn allocate(&self, len: usize) -> Window {
        self.open(Backing::Allocated { len, align: 1 }).await
    }

    pub(crate) async fn free(&self, window: Window) {
        self.call(&window, Windows::settle).await.unwrap();
        self.barrier().await;
        self.with(|windows, _| windows.close(window));
    }

    pub(crate) async fn call(
        &self,
        window: &Window,
        begin: impl FnOnce(&mut Windows, &Window) -> Result<Wait>,
    ) -> Result {
        let mut wait = self.with(|windows, _| begin(windows, window))?;
        self.until(|windows, engine| windows.poll(engine, window, &mut wait))
            .await
    }

    /// Issues an access. Tests keep its buffers until it is complete.
    pub(crate) async fn access<T>(
        &self,
        window: &Window,
        action: Action,
        target: (u32, isize, Shape<'_>),
        data: &[T],
        result: &mut [T],
    ) -> Result {
        let region = |items: NonNull<[T]>| {
            Some(NonNull::slice_from_raw_parts(items.cast(), items.len() * size_of::<T>()).into())
        };
        let (data, result) = (NonNull::from(data), NonNull::from(result));
        if let (rank, displacement, Shape::Bytes(len)) = target
            && self.rng.borrow_mut().bool()
        {
            let (data, result) = (data.cast(), result.cast());
            let plain = Plain {
                action,
                rank,
                displacement,
                len,
                data,
                result,
            };
            // SAFETY: see above.
            if self.with(|all, engine| unsafe {
                window.perform(plain) || all.try_batch(engine, window, plain)
            }) {
                return Ok(());
            }
        }
        let mut access = Access::new(action, target, region(data), region(result))?;
        // SAFETY: see above.
        self.until(|windows, engine| unsafe { windows.access(engine, window, &mut access) })
            .await
    }
}

/// A copy of this rank's own part.
pub(crate) fn own<T: bytemuck::Pod>(window: &Window) -> Vec<T> {
    let part = window.part(window.rank()).unwrap();
    // SAFETY: a rank maps its own part, and nothing else runs on this thread.
    let bytes = unsafe { NonNull::slice_from_raw_parts(part.base.unwrap(), part.len).as_ref() };
    bytemuck::pod_collect_to_vec(bytes)
}
