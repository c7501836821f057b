//! The allocator's promises, checked on groups of allocators.

mod simulation;

use std::collections::{HashSet, VecDeque};

use ctxid::{Agreement, Allocator, ContextId, Error, Proposal, Step};
use simulation::Simulation;

const WORLD: ContextId = ContextId::WORLD;

/// Processes that take each step together.
struct Team(Vec<Allocator>);

impl Team {
    fn new(size: u64) -> Self {
        Self((0..size).map(Allocator::new).collect())
    }

    fn derive(&mut self, parent: ContextId) -> ContextId {
        let mut steps: Vec<_> = self
            .0
            .iter_mut()
            .map(|ids| ids.derive(parent, ()).unwrap())
            .collect();
        loop {
            if let Step::Agreed(id) = steps[0] {
                assert!(
                    steps
                        .iter()
                        .all(|step| matches!(step, Step::Agreed(theirs) if *theirs == id))
                );
                return id;
            }
            let agreements: Vec<_> = steps.into_iter().map(exchange).collect();
            let combined = agreements
                .iter()
                .map(Agreement::proposal)
                .reduce(Proposal::combine)
                .unwrap();
            steps = self
                .0
                .iter_mut()
                .zip(agreements)
                .map(|(ids, mine)| ids.advance(mine, combined).unwrap())
                .collect();
        }
    }

    fn free(&mut self, id: ContextId) {
        self.0.iter_mut().for_each(|ids| ids.free(id).unwrap());
    }
}

fn exchange<O>(step: Step<O>) -> Agreement<O> {
    match step {
        Step::Exchange(agreement) => agreement,
        Step::Agreed(id) => panic!("{id} was agreed with no exchange"),
    }
}

fn alone<O>(ids: &mut Allocator<O>, origin: O) -> ContextId {
    let step = ids.derive(ContextId::SELF, origin).unwrap();
    ids.complete(step, Ok::<_, Error>).unwrap()
}

#[test]
fn any_interleaving_agrees_without_deadlock_or_livelock() {
    for seed in 0..200 {
        println!("seed {seed}");
        let mut random = fastrand::Rng::with_seed(seed);
        let mut simulation = Simulation::new(random.usize(1..=8));
        (0..1500).for_each(|_| simulation.step(&mut |bound| random.usize(..bound)));
        simulation.finish();
    }
}

/// The schedule that deadlocks an allocator with one lock, and livelocks one that always offers its
/// lowest bits: in every round, two processes serve the same agreements in opposite orders.
#[test]
fn rival_agreements_in_opposite_orders_end_in_few_rounds() {
    for rivals in [2, 3, 50, 2000] {
        let [mut left, mut right] = [0, 1].map(Allocator::<()>::new);
        let mut lefts: Vec<_> = (0..rivals).map(|_| exchange(left.agree(()))).collect();
        let mut rights: Vec<_> = (0..rivals).map(|_| exchange(right.agree(()))).collect();
        let mut agreed = HashSet::new();
        for _round in 0..12 {
            let pairs = lefts.iter().zip(rights.iter().rev());
            let combined: Vec<_> = pairs
                .map(|(a, b)| a.proposal().combine(b.proposal()))
                .collect();
            let mut advance =
                |ids: &mut Allocator,
                 mine: Vec<_>,
                 combined: &mut dyn Iterator<Item = &Proposal>| {
                    let steps = mine
                        .into_iter()
                        .zip(combined)
                        .map(|(mine, &all)| ids.advance(mine, all).unwrap());
                    let unfinished = steps.filter_map(|step| match step {
                        Step::Exchange(next) => Some(next),
                        Step::Agreed(id) => {
                            agreed.insert(id);
                            None
                        }
                    });
                    unfinished.collect()
                };
            lefts = advance(&mut left, lefts, &mut combined.iter());
            rights = advance(&mut right, rights, &mut combined.iter().rev());
        }
        assert_eq!((agreed.len(), lefts.len(), rights.len()), (rivals, 0, 0));
    }
}

#[test]
fn a_stalled_agreement_holds_up_no_other() {
    let mut team = Team::new(3);
    let _stalled: Vec<_> = team.0.iter_mut().map(|ids| ids.agree(())).collect();
    let made: HashSet<_> = (0..200).map(|_| team.derive(WORLD)).collect();
    assert_eq!(made.len(), 200);
}

#[test]
fn a_million_ids_live_at_once_in_a_tight_mask() {
    let mut ids = Allocator::new(0);
    let live: Vec<_> = (0..1_000_000).map(|_| alone(&mut ids, ())).collect();
    let mut seen = vec![false; ids.counters().mask_bits as usize];
    assert!(
        live.iter()
            .all(|id| !std::mem::replace(&mut seen[id.index() as usize], true))
    );
    assert!(
        seen.len() < 1_001_000 && ids.counters().exchanges < 32_000,
        "{:?}",
        ids.counters()
    );
    live.into_iter().for_each(|id| ids.free(id).unwrap());
    for _ in 0..200 {
        let id = alone(&mut ids, ());
        ids.free(id).unwrap();
    }
    assert!(
        ids.counters().mask_bits <= 1024,
        "the mask shrinks again: {:?}",
        ids.counters()
    );
}

#[test]
fn masks_that_are_98_percent_free_with_no_common_bit_cost_one_retry() {
    let mut team = Team::new(50);
    for (rank, ids) in (0..).zip(&mut team.0) {
        let made: Vec<_> = (0..2100).map(|_| alone(ids, ())).collect();
        made.into_iter()
            .filter(|id| id.index() % 50 != rank)
            .for_each(|id| ids.free(id).unwrap());
    }
    for _ in 0..500 {
        team.derive(WORLD);
    }
    assert_eq!(team.0[0].counters().retries, 1);
}

#[test]
fn endless_dup_and_free_takes_constant_memory_and_few_exchanges() {
    // Each process frees this many steps late.
    for lags in [[0, 0, 0], [0, 1, 7], [3, 40, 300]] {
        let mut team = Team::new(3);
        let mut queues = [const { VecDeque::new() }; 3];
        for _ in 0..30_000 {
            let id = team.derive(WORLD);
            for ((ids, queue), lag) in team.0.iter_mut().zip(&mut queues).zip(lags) {
                queue.push_back(id);
                if queue.len() > lag {
                    ids.free(queue.pop_front().unwrap()).unwrap();
                }
                assert!(
                    ids.counters().mask_bits <= 8192,
                    "{lags:?}: {:?}",
                    ids.counters()
                );
            }
        }
        assert!(
            team.0[0].counters().exchanges < 30_000 / 16,
            "{lags:?}: {:?}",
            team.0[0].counters()
        );
    }
}

#[test]
fn a_freed_parent_gives_back_its_reserve() {
    let mut team = Team::new(2);
    for _ in 0..2000 {
        let parent = team.derive(WORLD);
        let children = [(); 4].map(|()| team.derive(parent));
        team.free(parent);
        children.into_iter().for_each(|child| team.free(child));
    }
    assert!(
        team.0[0].counters().mask_bits <= 1024,
        "{:?}",
        team.0[0].counters()
    );
}

#[test]
fn agreements_without_a_reserve_take_one_exchange_and_pack_tightly() {
    let mut ids = Allocator::new(0);
    for _ in 0..5000 {
        let step = ids.derive_overlapping(WORLD, ()).unwrap();
        ids.complete(step, Ok::<_, Error>).unwrap();
    }
    let counters = ids.counters();
    assert!(
        counters.retries == 0 && counters.mask_bits < 5200,
        "{counters:?}"
    );
}

#[test]
fn leaks_are_listed_with_their_origins() {
    let mut ids = Allocator::new(0);
    let [solver, scratch, halo] =
        ["solver.c:10", "scratch.c:20", "halo.c:30"].map(|origin| alone(&mut ids, origin));
    ids.free(scratch).unwrap();
    assert_eq!(
        ids.leaks(),
        [(solver, &"solver.c:10"), (halo, &"halo.c:30")]
    );
}

#[test]
fn misuse_is_an_error() {
    let mut ids = Allocator::new(0);
    let freed = alone(&mut ids, ());
    ids.free(freed).unwrap();
    let heir = alone(&mut ids, ());
    assert_eq!(heir.index(), freed.index());
    assert_eq!(ids.free(freed), Err(Error::NotLive(freed)));
    assert_eq!(ids.derive(freed, ()).unwrap_err(), Error::NotLive(freed));
    assert_eq!(ids.free(WORLD), Err(Error::Predefined(WORLD)));

    let pending = exchange(ids.derive(WORLD, ()).unwrap());
    assert_eq!(ids.derive(WORLD, ()).unwrap_err(), Error::ParentBusy(WORLD));
    assert_eq!(
        ids.advance(pending, Proposal::default()).unwrap_err(),
        Error::NotCombined
    );
    assert!(ids.derive(WORLD, ()).is_ok());
}

#[test]
fn a_failed_exchange_gives_its_bits_back() {
    let mut ids = Allocator::new(0);
    let step = ids.derive(WORLD, ()).unwrap();
    let failure = ids.complete(step, |_| {
        Err(Box::<dyn std::error::Error>::from("link down"))
    });
    assert_eq!(failure.unwrap_err().to_string(), "link down");
    assert_eq!(
        (alone(&mut ids, ()).index(), ids.counters().retries),
        (2, 0)
    );
}

#[test]
fn an_agreement_ends_whatever_a_peer_sends() {
    // Each 32-bit word of the peer's proposal takes its largest value in turn.
    let outcomes = (0..8).map(|position| {
        let mut ids = Allocator::new(0);
        let step = ids.derive(WORLD, ()).unwrap();
        let outcome = ids.complete(step, |mine| {
            let mut junk: [u32; 8] = bytemuck::cast(mine);
            junk[position] = u32::MAX;
            Ok::<_, Error>(mine.combine(bytemuck::cast(junk)))
        });
        assert_eq!(ids.counters().mask_bits, 64);
        outcome.map(|id| assert!(id.index() == 2 && id.to_u64() >> 62 == 0))
    });
    // The two are a generation past the last, and a word that no process has.
    assert_eq!(
        outcomes.filter_map(Result::err).collect::<Vec<_>>(),
        [Error::Exhausted; 2]
    );
}

#[test]
fn combining_is_associative_commutative_and_idempotent() {
    let mut random = fastrand::Rng::with_seed(2);
    for _ in 0..10_000 {
        let [a, b, c]: [Proposal; 3] = bytemuck::cast([(); 24].map(|()| random.u32(..3)));
        assert_eq!(a.combine(b).combine(c), a.combine(b.combine(c)));
        assert_eq!(a.combine(b), b.combine(a));
        assert_eq!(a.combine(a), a);
    }
}
