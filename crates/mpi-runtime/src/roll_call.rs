//! Proving that the whole job is deadlocked, for a rank that has reason to suspect it.
//!
//! That rank calls the roll. Each rank answers once it is stuck, with a count of all that it has sent
//! and received. If the counts stay the same from round to round, no rank will ever move again.

use std::time::Instant;

use eager_rndv::{Layer, LayerEvent, Peer};

use crate::wait::PATROL;
use crate::{Core, Runtime, lock};

const LAYER: Layer = Layer(7);
const QUESTION: u64 = u64::MAX;
/// With three equal rounds, a rank has been stuck for at least two patrols.
const EQUAL_ROUNDS: u32 = 3;

/// What a binding knows of its threads. See [`Builder::deadlock_watch`](crate::Builder::deadlock_watch).
pub trait DeadlockWatch: Send + Sync {
    /// Whether to look for a deadlock. Each thread whose wait has stalled calls it once a second.
    fn suspects(&self) -> bool;

    /// Whether every thread of this rank waits in MPI or for another thread.
    fn is_stuck(&self) -> bool;

    /// Acts on the proof, which only a rank that suspects gets.
    fn on_deadlock(&self, runtime: &Runtime);
}

#[derive(Default)]
pub(crate) struct RollCall {
    /// The ranks whose questions have no answer yet.
    askers: Vec<Peer>,
    /// The roll calls' own frames, which are no sign of life.
    frames: u64,
    last_turn: Option<Instant>,
    /// How many answers to this rank's question are missing, and the sum of those that came.
    missing: u32,
    sum: u64,
    last_sum: u64,
    equal_rounds: u32,
}

impl Runtime {
    /// Takes this rank's part in roll calls, for a thread whose wait is overdue.
    pub(crate) fn call_roll(&self) {
        let watch = self.deadlock_watch.as_deref();
        let suspects = watch.is_some_and(DeadlockWatch::suspects);
        let roll = &mut *lock(&self.roll_call);
        while let Some(LayerEvent::ActiveMessage { from, word, .. }) =
            self.look(0, |core| core.engine.poll_layer(LAYER))
        {
            roll.frames += 1;
            match word {
                QUESTION => roll.askers.push(from),
                count => (roll.missing, roll.sum) = (roll.missing - 1, roll.sum + count),
            }
        }
        let ends_round = suspects && roll.missing == 0;
        if !ends_round && roll.askers.is_empty()
            || roll
                .last_turn
                .is_some_and(|last| last.elapsed() < PATROL * 9 / 10)
            || !watch.map_or(!self.threads, DeadlockWatch::is_stuck)
        {
            return;
        }
        let Some(activity) = self.activity() else {
            return;
        };
        roll.last_turn = Some(Instant::now());
        let count = activity.saturating_sub(roll.frames);
        let mut words: Vec<_> = roll.askers.drain(..).map(|asker| (asker, count)).collect();
        if let Some(watch) = watch.filter(|_| ends_round) {
            let sum = std::mem::take(&mut roll.sum) + count;
            let is_same = std::mem::replace(&mut roll.last_sum, sum) == sum;
            roll.equal_rounds = if is_same { roll.equal_rounds + 1 } else { 1 };
            if roll.equal_rounds > EQUAL_ROUNDS {
                return watch.on_deadlock(self);
            }
            roll.missing = self.size - 1;
            let others = (0..self.size).filter(|&rank| rank != self.me);
            words.extend(others.map(|rank| (Peer(rank), QUESTION)));
        }
        roll.frames += words.len() as u64;
        // A lost peer never answers, and the launcher ends the job for that.
        let send =
            |(to, word)| drop(self.with(|core| core.engine.send_active(to, LAYER, word, &[])));
        words.into_iter().for_each(send);
    }

    /// A count that grows whenever this rank sends or receives. `None` while a transfer is under way.
    fn activity(&self) -> Option<u64> {
        let of_worker = |core: &mut Core| {
            let sends = core.engine.counters();
            (0..self.size).try_fold(sends.eager_sends + sends.rendezvous_sends, |sum, rank| {
                let (sent, received) = core.engine.traffic(Peer(rank))?;
                Some(sum + u64::from(sent) + u64::from(received))
            })
        };
        self.all_workers()
            .map(|worker| self.look(worker, of_worker))
            .sum()
    }
}
