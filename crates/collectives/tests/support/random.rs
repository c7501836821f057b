//! Random programs, for both the property tests and the fuzzer.

use collectives::{Cause, Error, Operation, Rank};
use fastrand::Rng;

use super::case::{Case, FORMS, Form, Prefer};
use super::concrete::{Call, F64, Job};

fn case(ranks: usize, rng: &mut Rng) -> (Case, Prefer) {
    let (form, algorithms) = FORMS[rng.usize(..FORMS.len())];
    let elements = if rng.bool() {
        rng.usize(..3)
    } else {
        rng.usize(..40)
    };
    let case = Case {
        commutative: rng.bool(),
        ..Case::new(form, ranks, F64, elements, rng)
    };
    (case, Prefer(algorithms[rng.usize(..algorithms.len())]))
}

/// Several collectives at once on one group, repeated and restarted, all give the right bits and no error.
pub(crate) fn legal_program(ranks: usize, seed: u64) {
    let rng = &mut Rng::with_seed(seed);
    let (first, model) = case(ranks, rng);
    let mut cases = vec![if rng.bool() { first.spread(rng) } else { first }];
    for _ in 0..rng.usize(..3) {
        cases.push(Case {
            host_of: cases[0].host_of.clone(),
            ..case(ranks, rng).0
        });
    }
    let mut job = Job::new(&cases[0], model, None);
    for _ in 0..2 {
        for case in &cases {
            job.start_all(case);
            if rng.bool() {
                job.settle();
            }
            assert!(job.leftovers().is_empty(), "seed {seed}");
        }
        job.settle();
        job.calls.iter().for_each(Call::assert_correct);
        let seed = rng.u64(..);

        job.calls.iter_mut().for_each(|call| call.restart(seed));
        job.complete();
    }
}

/// One rank makes another call. Every error names it, another collective never goes unnoticed,
/// nobody waits for ever, and the next call works.
pub(crate) fn erroneous_program(ranks: usize, seed: u64) {
    let rng = &mut Rng::with_seed(seed);
    let (ours, model) = case(ranks, rng);
    let theirs = match rng.u8(..3) {
        0 => Case {
            len: ours.len + F64,
            ..ours.clone()
        },
        1 => Case {
            root: rng.usize(..ranks),
            ..ours.clone()
        },
        _ => case(ranks, rng).0,
    };
    let odd_one = rng.usize(..ranks);
    let mut job = Job::new(&ours, model, None);
    for rank in 0..ranks {
        job.start(
            rank,
            if rank == odd_one { &theirs } else { &ours },
            Operation::Sum,
        );
    }
    let errors = job.conclude();
    for (_, error) in &errors {
        assert!(
            format!("{error} ").contains(&format!("rank {odd_one} ")),
            "seed {seed}: {error}"
        );
    }
    let sparse = ours.form == Form::Alltoallv;
    if ranks > 1 && ours.form != theirs.form && !sparse {
        assert!(!errors.is_empty(), "seed {seed}: nobody noticed");
    }
    job.start_all(&ours);
    job.complete();
}

/// Ranks start one by one, and each is asked about meanwhile. Nobody is accused.
pub(crate) fn slow_program(ranks: usize, seed: u64) {
    let rng = &mut Rng::with_seed(seed);
    let (case, model) = case(ranks, rng);
    let case = if rng.bool() { case.spread(rng) } else { case };
    let mut job = Job::new(&case, model, None);
    job.persistent = rng.bool();
    let mut order: Vec<_> = (0..ranks).collect();
    rng.shuffle(&mut order);
    for rank in order {
        job.start(rank, &case, Operation::Sum);
        job.settle();
        job.inquire();
    }
    job.settle();
    job.calls.iter().for_each(Call::assert_correct);
    assert!(job.conclude().is_empty(), "seed {seed}");
}

/// One rank refuses a call. With no inquiry, each other rank gets the right result or an error that
/// names it, and the next call works.
pub(crate) fn refused_program(ranks: usize, seed: u64) {
    let rng = &mut Rng::with_seed(seed);
    let (case, model) = case(ranks, rng);
    let case = if rng.bool() { case.spread(rng) } else { case };
    let mut job = Job::new(&case, model, None);
    job.persistent = rng.bool();
    let refuser = rng.usize(..ranks);
    match job.persistent {
        true => job.groups[refuser].refuse_persistent(),
        false => job.groups[refuser].refuse(),
    }
    assert!(job.leftovers().is_empty());
    for rank in (0..ranks).filter(|&rank| rank != refuser) {
        job.start(rank, &case, Operation::Sum);
    }
    job.settle();
    // This network shows only a sender's oldest message, so a send may wait to be dropped.
    assert!(job.leftovers().is_empty(), "seed {seed}");
    job.settle();
    for call in &job.calls {
        match &call.outcome {
            Some(Err(Error::Failed(failure))) => assert_eq!(
                (failure.rank(), failure.cause()),
                (Rank(refuser as u32), Cause::Refused)
            ),
            _ => call.assert_correct(),
        }
    }
    let is_failure = |(_, error): &(_, _)| matches!(error, Error::Failed(_));
    assert!(job.conclude().iter().all(is_failure), "seed {seed}");
    job.start_all(&case);
    job.complete();
}
