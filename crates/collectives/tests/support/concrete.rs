//! Runs cases through the real executor on a [`World`], with floating-point data.

use std::task::Poll;

use collectives::{
    Buffers, CostModel, Error, Execution, Executor, Group, Operation, Rank, Reduction,
};
use fastrand::Rng;

use super::case::{Arguments, Case};
use super::world::{Unreachable, World};

/// The size of an element.
pub(crate) const F64: usize = 8;
const UNTOUCHED: f64 = -1.5;

/// How a rank's collective ended; `None` if it waits for ever.
pub(crate) type Outcome = Option<Result<(), Error<Unreachable>>>;

/// Magnitudes differ so much that nearly every order of summation rounds differently.
fn input(case: &Case, rank: usize, index: usize) -> f64 {
    let mut rng = Rng::with_seed(case.data_seed ^ (rank << 32 | index) as u64);
    (rng.f64() - 0.5) * f64::from(1 << rng.u32(..20))
}

/// Neither commutative nor associative, so any operand out of place shows.
fn lopsided(left: f64, right: f64) -> f64 {
    left * 0.75 - right
}

fn apply_lopsided(left: &[u8], right: &mut [u8]) {
    for (left, right) in bytemuck::cast_slice(left)
        .iter()
        .zip(bytemuck::cast_slice_mut(right))
    {
        *right = lopsided(*left, *right);
    }
}

/// One rank's call of one collective: a built-in sum, or if it does not commute, [`lopsided`].
pub(crate) struct Call {
    case: Case,
    pub(crate) rank: usize,
    arguments: Arguments,
    input: Vec<f64>,
    output: Vec<f64>,
    pub(crate) execution: Execution<usize, usize>,
    pub(crate) outcome: Outcome,
}

fn fresh_buffers(case: &Case, rank: usize, a: &Arguments) -> (Vec<f64>, Vec<f64>) {
    let input: Vec<_> = (0..a.input_len / F64)
        .map(|index| input(case, rank, index))
        .collect();
    let mut output = vec![UNTOUCHED; a.output_len / F64];
    if a.in_place {
        output[a.input_offset / F64..][..input.len()].copy_from_slice(&input);
    }
    (input, output)
}

impl Call {
    /// Gives it new data for another run.
    pub(crate) fn restart(&mut self, seed: u64) {
        assert!(self.outcome.take().is_some());
        self.case.data_seed = seed;
        let (input, output) = fresh_buffers(&self.case, self.rank, &self.arguments);
        self.input.copy_from_slice(&input);
        self.output.copy_from_slice(&output);
        // SAFETY: the buffers have not moved.
        unsafe { self.execution.rewind() };
    }

    pub(crate) fn assert_correct(&self) {
        let Self {
            case,
            rank,
            arguments,
            ..
        } = self;
        assert!(
            matches!(self.outcome, Some(Ok(()))),
            "rank {rank} of {case:?}: {:?}",
            self.outcome
        );
        let (original, mut wanted) = fresh_buffers(case, *rank, arguments);
        for part in case.expected(*rank, arguments) {
            for index in 0..part.out.len / F64 {
                let of_rank = |rank| input(case, rank, part.source_offset / F64 + index);
                let combine = if case.commutative {
                    |a, b| a + b
                } else {
                    lopsided
                };
                wanted[part.out.offset as usize / F64 + index] =
                    case.evaluate(part.source, of_rank, combine);
            }
        }
        assert!(
            self.input == original && self.output == wanted,
            "rank {rank} of {case:?}"
        );
    }
}

/// All the ranks of one group.
pub(crate) struct Job {
    pub(crate) world: World,
    pub(crate) groups: Vec<Group>,
    pub(crate) executors: Vec<Executor<usize, usize>>,
    pub(crate) calls: Vec<Call>,
    /// Whether the next calls are persistent ones.
    pub(crate) persistent: bool,
    rng: Rng,
}

impl Job {
    /// A job with the hosts and seed of `case`, in which sends to `failed` fail.
    pub(crate) fn new(
        case: &Case,
        model: impl CostModel + Copy + 'static,
        failed: Option<Rank>,
    ) -> Self {
        Self {
            world: World::new(case.ranks(), case.seed, failed),
            groups: case.groups(),
            executors: (0..case.ranks()).map(|_| Executor::new(model)).collect(),
            calls: Vec::new(),
            persistent: false,
            rng: Rng::with_seed(!case.seed),
        }
    }

    pub(crate) fn start(&mut self, rank: usize, case: &Case, operation: Operation) {
        let reduction = match case.commutative {
            true => Reduction::of::<f64>(operation).unwrap(),
            false => Reduction::user(F64, false, &apply_lopsided),
        };
        let arguments = case.arguments(rank);
        let (input, mut output) = fresh_buffers(case, rank, &arguments);
        let buffers = match arguments.in_place {
            true => Buffers::in_place(output.as_mut_ptr().cast()),
            false => Buffers::new(input.as_ptr().cast(), output.as_mut_ptr().cast()),
        };
        let collective = case.collective(rank, &arguments, reduction);
        let begin = if self.persistent {
            Executor::prepare
        } else {
            Executor::start
        };
        let (executor, group) = (&mut self.executors[rank], &mut self.groups[rank]);
        // SAFETY: the call owns its buffers, and the world touches them only in `settle`.
        let execution = unsafe { begin(executor, group, &collective, buffers) }.unwrap();
        self.calls.push(Call {
            case: case.clone(),
            rank,
            arguments,
            input,
            output,
            execution,
            outcome: None,
        });
    }

    pub(crate) fn start_all(&mut self, case: &Case) {
        (0..case.ranks()).for_each(|rank| self.start(rank, case, Operation::Sum));
    }

    /// Steps and checks the calls in random order until nothing more can happen.
    pub(crate) fn settle(&mut self) {
        let mut quiet_sweeps = 0;
        while quiet_sweeps < 3 {
            quiet_sweeps = if self.world.progress() {
                0
            } else {
                quiet_sweeps + 1
            };
            for call in self.calls.iter_mut().filter(|call| call.outcome.is_none()) {
                if quiet_sweeps == 0 && self.rng.bool() {
                    continue;
                }
                let port = &mut self.world.port(call.rank);
                let awaited = call.execution.awaited().count();
                // Checking at any moment must not flag a legal program.
                let checked = if quiet_sweeps > 0 || self.rng.bool() {
                    call.execution.check(port)
                } else {
                    Ok(())
                };
                if let Poll::Ready(outcome) = call.execution.step(port) {
                    call.outcome = Some(checked.and(outcome));
                }
                if call.execution.awaited().count() != awaited {
                    quiet_sweeps = quiet_sweeps.min(1);
                }
            }
        }
    }

    /// Lets much time pass: ranks finish the calls that end, and inquire about the others. Returns
    /// every error, with the rank that got it. No call may be left waiting, and no message left over.
    pub(crate) fn conclude(&mut self) -> Vec<(usize, Error<Unreachable>)> {
        let mut errors = Vec::new();
        for _ in 0..64 {
            self.settle();
            for mut call in self.calls.extract_if(.., |call| call.outcome.is_some()) {
                errors.extend(
                    call.outcome
                        .take()
                        .and_then(Result::err)
                        .map(|error| (call.rank, error)),
                );
                self.executors[call.rank].finish(&mut self.groups[call.rank], call.execution);
            }
            for (rank, group) in self.groups.iter_mut().enumerate() {
                errors.extend(
                    group
                        .check(&mut self.world.port(rank))
                        .err()
                        .map(|error| (rank, error)),
                );
            }
            if self.calls.is_empty() && self.world.is_empty() {
                assert!(self.world.requests_are_over());
                return errors;
            }
            self.inquire();
        }
        let waiting: Vec<_> = self
            .calls
            .iter()
            .map(|call| call.execution.to_string())
            .collect();
        panic!("never ended: {waiting:?}");
    }

    /// Has every call that waits act as if it had waited for long.
    pub(crate) fn inquire(&mut self) {
        for call in &mut self.calls {
            call.execution
                .inquire(&mut self.world.port(call.rank))
                .unwrap();
        }
    }

    /// Ends every call, and returns each one's outcome.
    pub(crate) fn finish(&mut self) -> Vec<Outcome> {
        let finish = |mut call: Call| {
            if call.outcome.is_none() {
                call.execution.abandon(&mut self.world.port(call.rank));
            }
            self.executors[call.rank].finish(&mut self.groups[call.rank], call.execution);
            call.outcome
        };
        let outcomes = self.calls.drain(..).map(finish).collect();
        assert!(self.world.requests_are_over());
        outcomes
    }

    /// What each rank finds left over from collectives that it has started.
    pub(crate) fn leftovers(&mut self) -> Vec<Error<Unreachable>> {
        let checks = self
            .groups
            .iter_mut()
            .enumerate()
            .map(|(rank, group)| group.check(&mut self.world.port(rank)));
        checks.filter_map(Result::err).collect()
    }

    /// Runs what was started, which must be legal, and checks the results.
    pub(crate) fn complete(&mut self) {
        self.settle();
        self.calls.iter().for_each(Call::assert_correct);
        self.finish();
        assert!(self.leftovers().is_empty());
    }
}
