//! Processes that make and free groups in any order that the protocol allows.
//!
//! The caller makes every choice, so that both a seeded test and a fuzzer can drive it.

use std::collections::{HashMap, HashSet};

use ctxid::{Agreement, Allocator, ContextId, Proposal, Step};

/// More rounds than this count as livelock.
const MAX_ROUNDS: usize = 24;

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Blocking { parent: usize },
    Overlapping { parent: usize },
    Parentless,
}

/// The making of one ID, and then the group that has it.
struct Group {
    kind: Kind,
    /// Those who take part in the agreement.
    voters: Vec<usize>,
    /// Those who keep the ID. As in a split, the other voters free it at once.
    members: Vec<usize>,
    /// The proposals of each round.
    rounds: Vec<Vec<Proposal>>,
    /// The ID, and how many rounds it took.
    outcome: Option<(ContextId, usize)>,
    /// Whether the group may be freed, and so gets no more children.
    closed: bool,
}

enum Task {
    Begin,
    Advance(Agreement<usize>, usize),
    Free,
}

struct Process {
    ids: Allocator<usize>,
    /// What is left to do, for which group, oldest first.
    tasks: Vec<(usize, Task)>,
    held: HashMap<usize, ContextId>,
    live_bits: HashSet<u32>,
    last_generation: HashMap<u32, u64>,
}

pub(crate) struct Simulation {
    processes: Vec<Process>,
    groups: Vec<Group>,
}

impl Simulation {
    pub(crate) fn new(size: usize) -> Self {
        let process = |seed| Process {
            ids: Allocator::new(seed as u64),
            tasks: Vec::new(),
            held: HashMap::from([(0, ContextId::WORLD)]),
            live_bits: HashSet::from([ContextId::WORLD.index(), ContextId::SELF.index()]),
            last_generation: HashMap::new(),
        };
        let mut world = Group::new(Kind::Parentless, (0..size).collect(), (0..size).collect());
        world.outcome = Some((ContextId::WORLD, 0));
        Self {
            processes: (0..size).map(process).collect(),
            groups: vec![world],
        }
    }

    /// Takes one step. `choose(n)` returns a number below `n`.
    pub(crate) fn step(&mut self, choose: &mut impl FnMut(usize) -> usize) {
        // Favours the world, so that its reserve is refilled often.
        let group = choose(self.groups.len()) * choose(2);
        match choose(24) {
            0..=2 => self.plan(group, choose),
            3 | 4 => self.close(group),
            _ => {
                let process = choose(self.processes.len());
                if let count @ 1.. = self.processes[process].tasks.len() {
                    let first = choose(count);
                    (first..count)
                        .chain(0..first)
                        .find(|&task| self.attempt(process, task));
                }
            }
        }
    }

    /// Frees every group, and checks that all agreements end and that nothing is left.
    pub(crate) fn finish(mut self) {
        for process in &self.processes {
            let leaks = process
                .ids
                .leaks()
                .into_iter()
                .map(|(id, &group)| (group, id));
            assert_eq!(
                leaks
                    .chain([(0, ContextId::WORLD)])
                    .collect::<HashMap<_, _>>(),
                process.held
            );
        }
        (0..self.groups.len()).for_each(|group| self.close(group));
        while self
            .processes
            .iter()
            .any(|process| !process.tasks.is_empty())
        {
            let mut progress = false;
            for process in 0..self.processes.len() {
                for task in (0..self.processes[process].tasks.len()).rev() {
                    progress |= self.attempt(process, task);
                }
            }
            assert!(progress, "deadlock");
        }
        for process in &self.processes {
            assert_eq!(process.ids.leaks(), []);
        }
    }

    fn plan(&mut self, parent: usize, choose: &mut impl FnMut(usize) -> usize) {
        let Group {
            closed: false,
            members: all,
            ..
        } = &self.groups[parent]
        else {
            return;
        };
        let kind = [
            Kind::Blocking { parent },
            Kind::Overlapping { parent },
            Kind::Parentless,
        ][choose(5) % 3];
        let members = if choose(2) == 0 {
            all.clone()
        } else {
            all.iter().copied().filter(|_| choose(3) > 0).collect()
        };
        let voters = if kind == Kind::Parentless {
            members.clone()
        } else {
            all.clone()
        };
        for &voter in &voters {
            self.processes[voter]
                .tasks
                .push((self.groups.len(), Task::Begin));
        }
        self.groups.push(Group::new(kind, voters, members));
    }

    fn close(&mut self, group: usize) {
        if group != 0 && !std::mem::replace(&mut self.groups[group].closed, true) {
            for &member in &self.groups[group].members {
                self.processes[member].tasks.push((group, Task::Free));
            }
        }
    }

    fn is_allowed(&self, process: &Process, position: usize) -> bool {
        // Calls on one parent keep their order, and a blocking one ends before the next begins.
        let has_turn = |parent| {
            process.held.contains_key(&parent)
                && process.tasks[..position].iter().all(|(earlier, task)| {
                    match (self.groups[*earlier].kind, task) {
                        (Kind::Blocking { parent: theirs }, Task::Begin | Task::Advance(..))
                        | (Kind::Overlapping { parent: theirs }, Task::Begin) => theirs != parent,
                        _ => true,
                    }
                })
        };
        let (number, task) = &process.tasks[position];
        let group = &self.groups[*number];
        match (task, group.kind) {
            (Task::Begin, Kind::Blocking { parent } | Kind::Overlapping { parent }) => {
                has_turn(parent)
            }
            (Task::Begin, Kind::Parentless) => true,
            (Task::Advance(_, round), _) => group.rounds[*round].len() == group.voters.len(),
            (Task::Free, _) => has_turn(*number),
        }
    }

    fn attempt(&mut self, me: usize, position: usize) -> bool {
        if !self.is_allowed(&self.processes[me], position) {
            return false;
        }
        let process = &mut self.processes[me];
        let (number, task) = process.tasks.remove(position);
        let group = &mut self.groups[number];
        let (step, round) = match (task, group.kind) {
            (Task::Begin, Kind::Blocking { parent }) => {
                (process.ids.derive(process.held[&parent], number), 0)
            }
            (Task::Begin, Kind::Overlapping { parent }) => (
                process
                    .ids
                    .derive_overlapping(process.held[&parent], number),
                0,
            ),
            (Task::Begin, Kind::Parentless) => (Ok(process.ids.agree(number)), 0),
            (Task::Advance(agreement, round), _) => {
                // Each process combines in an order of its own, and counts itself twice.
                let proposals = &group.rounds[round];
                let rotated = proposals.iter().cycle().skip(me).take(proposals.len());
                let combined = rotated
                    .copied()
                    .fold(agreement.proposal(), Proposal::combine);
                (process.ids.advance(agreement, combined), round + 1)
            }
            (Task::Free, _) => {
                process.free(number);
                return true;
            }
        };
        match step.unwrap() {
            Step::Exchange(agreement) => {
                assert!(round < MAX_ROUNDS, "livelock");
                group
                    .rounds
                    .resize(group.rounds.len().max(round + 1), Vec::new());
                group.rounds[round].push(agreement.proposal());
                process
                    .tasks
                    .insert(position, (number, Task::Advance(agreement, round)));
            }
            Step::Agreed(id) => {
                assert_eq!(
                    *group.outcome.get_or_insert((id, round)),
                    (id, round),
                    "members disagree"
                );
                process.hold(number, id);
                if !group.members.contains(&me) {
                    process.free(number);
                }
            }
        }
        true
    }
}

impl Group {
    fn new(kind: Kind, voters: Vec<usize>, members: Vec<usize>) -> Self {
        Self {
            kind,
            voters,
            members,
            rounds: Vec::new(),
            outcome: None,
            closed: false,
        }
    }
}

impl Process {
    fn hold(&mut self, group: usize, id: ContextId) {
        assert!(
            self.live_bits.insert(id.index()),
            "{id} shares its bit with a live ID"
        );
        let earlier = self.last_generation.insert(id.index(), id.generation());
        assert!(
            earlier < Some(id.generation()),
            "a late message could match {id}"
        );
        assert_eq!(id.to_u64() >> 62, 0);
        self.held.insert(group, id);
    }

    fn free(&mut self, group: usize) {
        let id = self.held.remove(&group).unwrap();
        self.live_bits.remove(&id.index());
        self.ids.free(id).unwrap();
    }
}
