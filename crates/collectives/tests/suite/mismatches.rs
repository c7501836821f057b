//! Ranks that disagree.

use collectives::{Algorithm, Error, Executor, LogGp, Operation};
use fastrand::Rng;

use crate::case::{Case, Form, Prefer};
use crate::concrete::{F64, Job};
use crate::random;
use crate::world::Unreachable;

fn case(form: Form, root: usize, elements: usize) -> Case {
    Case {
        root,
        in_place: 0,
        ..Case::new(form, 2, F64, elements, &mut Rng::with_seed(10))
    }
}

/// Everything that the ranks report, during their calls and after them.
fn reports(mut job: Job) -> String {
    let text = |(_, error): (_, Error<Unreachable>)| match error {
        Error::Mismatch(_) | Error::Failed(_) => format!("{error}\n"),
        other => panic!("{other:?}"),
    };
    job.conclude().into_iter().map(text).collect()
}

/// Under every timing, one of the ranks says all of `phrases`.
#[track_caller]
fn assert_reported(calls: [(Case, Operation); 2], phrases: &[&str]) {
    for seed in 0..20 {
        let mut job = Job::new(
            &Case {
                seed,
                ..calls[0].0.clone()
            },
            LogGp::default(),
            None,
        );
        for (rank, (case, operation)) in calls.iter().enumerate() {
            job.start(rank, case, *operation);
        }
        let reports = reports(job);
        assert!(
            reports
                .lines()
                .any(|line| phrases.iter().all(|phrase| line.contains(phrase))),
            "{reports}"
        );
    }
}

fn summing(cases: [Case; 2]) -> [(Case, Operation); 2] {
    cases.map(|case| (case, Operation::Sum))
}

#[test]
fn different_collectives() {
    assert_reported(
        summing([case(Form::Barrier, 0, 0), case(Form::Allgather, 0, 2)]),
        &[
            "rank 0 called barrier",
            "rank 1 called allgather of 16 bytes per rank",
        ],
    );
}

#[test]
fn different_sizes_even_if_they_choose_different_algorithms() {
    for elements in [0, 2, 10_000] {
        let theirs = format!(
            "rank 1 called allreduce (sum on f64) of {} bytes",
            elements * F64
        );
        assert_reported(
            summing([
                case(Form::Allreduce, 0, 1),
                case(Form::Allreduce, 0, elements),
            ]),
            &["rank 0 called allreduce (sum on f64) of 8 bytes", &theirs],
        );
    }
}

#[test]
fn different_operations() {
    assert_reported(
        [Operation::Min, Operation::Max].map(|operation| (case(Form::Reduce, 1, 1), operation)),
        &[
            "rank 0 called reduce (min on f64)",
            "rank 1 called reduce (max on f64)",
        ],
    );
}

#[test]
fn two_roots_that_only_send() {
    assert_reported(
        summing([case(Form::Broadcast, 0, 1), case(Form::Broadcast, 1, 1)]),
        &[
            "rank 0 called broadcast of 8 bytes with root 0",
            "rank 1 called broadcast of 8 bytes with root 1",
        ],
    );
}

#[test]
fn different_sizes_for_one_pair() {
    assert_reported(
        summing([case(Form::Gatherv, 0, 0), case(Form::Gatherv, 0, 100)]),
        &[
            "in gatherv with root 0, rank 1 sent",
            "where rank 0 expected 0",
        ],
    );
    assert_reported(
        summing([case(Form::Alltoallv, 0, 0), case(Form::Alltoallv, 0, 100)]),
        &["in alltoallv, rank 1 sent", "where rank 0 expected 0"],
    );
}

#[test]
fn different_cost_models() {
    let case = case(Form::Allreduce, 0, 4);
    let mut job = Job::new(&case, Prefer(Algorithm::RecursiveDoubling), None);
    job.executors[1] = Executor::new(Prefer(Algorithm::Rabenseifner));
    job.start_all(&case);
    assert!(reports(job).contains("chose different algorithms for allreduce"));
}

#[test]
fn hosts_may_differ_in_their_own_level_but_not_between_leaders() {
    let case = Case {
        host_of: [[0; 6], [1; 6]].concat(),
        ..case(Form::Allreduce, 0, 4)
    };
    let mut job = Job::new(&case, LogGp::default(), None);
    job.executors[6..].fill_with(|| Executor::new(LogGp::crowded(2)));
    job.start_all(&case);
    job.complete();

    job.executors[6..].fill_with(|| Executor::new(Prefer(Algorithm::Star)));
    job.start_all(&case);
    assert!(reports(job).contains("chose different algorithms for allreduce"));
}

#[test]
fn two_ranks_that_name_each_other_as_root_both_name_both_calls() {
    let mut job = Job::new(&case(Form::Broadcast, 0, 1), LogGp::default(), None);
    (0..2).for_each(|rank| job.start(rank, &case(Form::Broadcast, 1 - rank, 1), Operation::Sum));
    job.settle();
    assert_eq!(
        job.calls[0].execution.to_string(),
        "broadcast of 8 bytes with root 1 (the group's collective number 0), waiting for rank 1"
    );
    let reports = reports(job);
    assert_eq!(reports.lines().count(), 2);
    for line in reports.lines() {
        assert!(
            line.contains("rank 0 called broadcast of 8 bytes with root 1"),
            "{line}"
        );
        assert!(
            line.contains("rank 1 called broadcast of 8 bytes with root 0"),
            "{line}"
        );
    }
}

#[test]
fn a_rank_that_has_finished_tells_one_that_waits_for_it() {
    assert_reported(
        summing([case(Form::Broadcast, 1, 1), case(Form::Gather, 0, 1)]),
        &["rank 0 called broadcast", "rank 1 called gather"],
    );
    assert_reported(
        summing([case(Form::Alltoallv, 0, 100), case(Form::Alltoallv, 0, 0)]),
        &["in alltoallv, rank 0"],
    );
}

#[test]
fn slow_ranks_are_never_accused() {
    for seed in 0..400 {
        random::slow_program(2 + seed as usize % 7, seed);
    }
}

#[test]
fn a_refusal_reaches_all_who_need_it_and_leaves_nothing_behind() {
    for seed in 0..800 {
        random::refused_program(2 + seed as usize % 7, seed);
    }
}

#[test]
fn a_closed_group_fails_those_who_wait_for_it() {
    let case = case(Form::Allreduce, 0, 1);
    let mut job = Job::new(&case, LogGp::default(), None);
    job.groups[1].close();
    job.start(0, &case, Operation::Sum);
    assert!(reports(job).contains("rank 1 abandoned it, or has left the group"));
}

#[test]
fn random_mistakes_name_the_odd_rank_out() {
    for seed in 0..600 {
        random::erroneous_program(2 + seed as usize % 6, seed);
    }
}
