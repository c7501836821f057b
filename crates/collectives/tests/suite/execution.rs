//! The executor on a simulated network.

use collectives::{
    Algorithm, Buffers, Cause, Collective, Error, Executor, Group, Hosts, InvalidCall, LogGp,
    Operation, Rank, Reduction,
};
use fastrand::Rng;

use crate::case::{Case, FORMS, Form, Prefer};
use crate::concrete::{Call, F64, Job};
use crate::random;
use crate::world::Unreachable;

#[test]
fn random_programs_give_the_right_bits_and_no_error() {
    for seed in 0..500 {
        random::legal_program(1 + seed as usize % 9, seed);
    }
}

/// The expected bits come from one tree, whatever the algorithm, length, timing and rank.
#[test]
fn every_allreduce_gives_the_same_bits() {
    let rng = &mut Rng::with_seed(6);
    let (_, algorithms) = FORMS
        .iter()
        .find(|(form, _)| *form == Form::Allreduce)
        .unwrap();
    for ranks in [3, 6, 7, 8] {
        for &algorithm in *algorithms {
            for elements in [1, 5, 200] {
                let case = Case::new(Form::Allreduce, ranks, F64, elements, rng);
                let mut job = Job::new(&case, Prefer(algorithm), None);
                job.start_all(&case);
                job.complete();
            }
        }
    }
}

#[test]
fn persistent_collectives_restart_in_different_orders() {
    let rng = &mut Rng::with_seed(7);
    let cases = [Form::Allreduce, Form::Broadcast].map(|form| Case::new(form, 5, F64, 20, rng));
    let mut job = Job::new(&cases[0], LogGp::default(), None);
    job.persistent = true;
    cases.iter().for_each(|case| job.start_all(case));
    job.settle();
    for seed in 0..10 {
        rng.shuffle(&mut job.calls);
        for index in 0..job.calls.len() {
            job.calls[index].restart(seed);
            job.settle();
            assert!(job.leftovers().is_empty());
        }
        job.calls.iter().for_each(Call::assert_correct);
    }
    job.complete();
    assert_eq!(job.executors[0].counters().schedules_built, 2);
}

#[test]
fn calls_that_alternate_stay_cached_and_lists_are_part_of_the_key() {
    let rng = &mut Rng::with_seed(12);
    for _ in 0..10 {
        for &(form, _) in FORMS {
            // Equal but for the lists, where the form has any.
            let first = Case::new(form, 3, F64, 2, rng);
            let second = Case {
                seed: rng.u64(..),
                ..first.clone()
            };
            let mut job = Job::new(&first, LogGp::default(), None);
            for case in [&first, &second].repeat(3) {
                job.start_all(case);
                job.complete();
            }
            assert!(job.executors[0].counters().schedules_built <= 2);
        }
    }
}

#[test]
fn large_scratch_memory_is_shared_between_schedules() {
    let rng = &mut Rng::with_seed(8);
    let case = |elements, rng: &mut Rng| Case {
        in_place: u64::MAX,
        ..Case::new(Form::Allreduce, 3, F64, elements, rng)
    };
    let mut job = Job::new(&case(1, rng), Prefer(Algorithm::Direct), None);
    for [first, second] in [[600, 900], [900, 1], [1200, 600]] {
        job.start_all(&case(first, rng));
        job.start_all(&case(second, rng));
        job.complete();
    }
}

#[test]
fn a_network_error_abandons_every_request() {
    let case = Case::new(Form::Alltoall, 6, F64, 4, &mut Rng::with_seed(9));
    let mut job = Job::new(&case, Prefer(Algorithm::Direct), Some(Rank(5)));
    job.start_all(&case);
    job.settle();
    let Some(Err(Error::Failed(failure))) = &job.calls[5].outcome else {
        panic!("{:?}", job.calls[5].outcome)
    };
    assert_eq!(failure.cause(), Cause::Network);
    for call in &job.calls[..5] {
        assert!(matches!(
            call.outcome,
            Some(Err(Error::Network(Unreachable(Rank(5))) | Error::Failed(_)))
        ));
        assert_eq!(call.execution.awaited().count(), 0);
    }
    job.finish();
}

#[test]
fn scratch_memory_that_cannot_be_had_is_an_error() {
    let reduction = Reduction::user(1, true, &|_, _| ());
    let collective = Collective::Allreduce {
        len: isize::MAX as usize,
        reduction,
    };
    let mut executor = Executor::<usize, usize>::new(Prefer(Algorithm::Direct));
    // SAFETY: it is never stepped.
    let started = unsafe {
        executor.start(
            &mut Group::new(Rank(0), Hosts::single(5)),
            &collective,
            Buffers::NONE,
        )
    };
    assert!(matches!(started, Err(InvalidCall::OutOfMemory { .. })));
}

#[test]
fn a_new_group_and_a_repeated_call_allocate_nothing() {
    let hosts = Hosts::new([0, 0, 1, 1, 2]);
    let mut executor = Executor::<usize, usize>::default();
    let collective = Collective::Allreduce {
        len: 8,
        reduction: Reduction::of::<f64>(Operation::Sum).unwrap(),
    };
    let mut call = || {
        let mut group = Group::new(Rank(0), hosts.clone());
        // SAFETY: it is never stepped.
        let execution = unsafe { executor.start(&mut group, &collective, Buffers::NONE) }.unwrap();
        executor.finish(&mut group, execution);
    };
    call();
    let allocations = allocation_counter::measure(|| (0..100).for_each(|_| call()));
    assert_eq!(allocations.count_total, 0);
    assert_eq!(
        (
            executor.counters().started,
            executor.counters().schedules_built
        ),
        (101, 1)
    );
}
