//! Random programs, for both the property tests and the fuzzer.

use collectives::{Error, Operation};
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

/// One rank makes another call. Every error names it, and another collective never goes unnoticed.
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
    job.settle();
    let outcomes = job.finish();
    let all_succeeded = outcomes
        .iter()
        .all(|outcome| matches!(outcome, Some(Ok(()))));
    let errors: Vec<_> = outcomes
        .into_iter()
        .flatten()
        .filter_map(Result::err)
        .chain(job.leftovers())
        .collect();
    for error in &errors {
        let Error::Mismatch(mismatch) = error else {
            panic!("seed {seed}: {error:?}")
        };
        assert!(
            mismatch.to_string().contains(&format!("rank {odd_one} ")),
            "seed {seed}: {mismatch}"
        );
    }
    let sparse = ours.form == Form::Alltoallv;
    if ranks > 1 && ours.form != theirs.form && !sparse {
        assert!(
            !all_succeeded || !errors.is_empty(),
            "seed {seed}: nobody noticed"
        );
    }
}
