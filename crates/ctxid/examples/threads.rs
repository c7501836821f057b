//! Four threads agree on IDs over channels, and free them at different times.

use std::collections::VecDeque;
use std::error::Error;
use std::panic::Location;
use std::sync::mpsc::{Receiver, Sender, channel};

use ctxid::{Allocator, ContextId, Proposal};

const MEMBERS: usize = 4;

type Result<T> = std::result::Result<T, Box<dyn Error + Send + Sync>>;

/// One member of a ring.
struct Member {
    ids: Allocator<&'static Location<'static>>,
    next: Sender<Proposal>,
    previous: Receiver<Proposal>,
}

impl Member {
    #[track_caller]
    fn duplicate(&mut self, parent: ContextId) -> Result<ContextId> {
        let step = self.ids.derive(parent, Location::caller())?;
        self.ids.complete(step, |mut known| {
            for _ in 1..MEMBERS {
                self.next.send(known)?;
                known = known.combine(self.previous.recv()?);
            }
            Ok(known)
        })
    }

    fn run(mut self, rank: usize) -> Result<()> {
        let mut held = VecDeque::new();
        for _ in 0..10_000 {
            held.push_back(self.duplicate(ContextId::WORLD)?);
            if held.len() > rank {
                self.ids
                    .free(held.pop_front().expect("one was just added"))?;
            }
        }
        let counters = self.ids.counters();
        println!(
            "member {rank} made {} IDs in {} exchanges",
            counters.created, counters.exchanges
        );
        for (id, origin) in self.ids.leaks() {
            println!("member {rank} still holds {id}, made at {origin}");
        }
        Ok(())
    }
}

fn main() -> Result<()> {
    let (mut senders, receivers): (Vec<_>, Vec<_>) = (0..MEMBERS).map(|_| channel()).unzip();
    senders.rotate_left(1);
    let spawn = |(rank, (next, previous))| {
        let member = Member {
            ids: Allocator::new(rank as u64),
            next,
            previous,
        };
        std::thread::spawn(move || member.run(rank))
    };
    let threads: Vec<_> = senders
        .into_iter()
        .zip(receivers)
        .enumerate()
        .map(spawn)
        .collect();
    threads
        .into_iter()
        .try_for_each(|thread| thread.join().expect("members do not panic"))
}
