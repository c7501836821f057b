//! Users' algorithms, and the rules that choose among algorithms.

use collectives::{
    Algorithm, Builder, Collective, CostModel, CustomAlgorithm, Family, Group, Hosts, InvalidCall,
    Job, Link, LogGp, Operation, Rank, Reduction, Region, Schedule, Selection, Work,
};

use crate::communicator::on_groups_with;

type Build = fn(&mut Builder<'_>, &Job<'_>);

struct Allreduce(Build);

impl CustomAlgorithm for Allreduce {
    fn name(&self) -> &str {
        "mine"
    }

    fn family(&self) -> Family {
        Family::Allreduce
    }

    fn build(&self, steps: &mut Builder<'_>, job: &Job<'_>) {
        self.0(steps, job);
    }
}

/// Reduces along the ranks, and has the last one tell the others.
fn chain(b: &mut Builder<'_>, job: &Job<'_>) {
    let last = b.size() - 1;
    match b.me() {
        0 => b.copy(job.input, job.output),
        me => b.receive_reduce(me - 1, job.input, job.output),
    }
    b.wait();
    if b.me() == last {
        b.others().for_each(|peer| b.send(peer, job.output));
    } else {
        b.send(b.me() + 1, job.output);
        b.wait();
        b.receive(last, job.output);
    }
}

fn forcing(build: Build) -> Selection {
    let selection = Selection::default().with(Allreduce(build));
    selection.tuned("allreduce:mine").unwrap()
}

fn choose(model: &dyn CostModel, hosts: Hosts, len: usize) -> Result<Algorithm, InvalidCall> {
    let reduction = Reduction::of::<u32>(Operation::Sum)?;
    let (group, call) = (
        Group::new(Rank(0), hosts),
        Collective::Allreduce { len, reduction },
    );
    Ok(Schedule::new(&group, &call, false, model)?.algorithm())
}

#[test]
fn a_custom_algorithm_runs_and_reduces_in_its_own_order() {
    let group = |rank| Group::new(rank, Hosts::new([0, 0, 1, 1]));
    on_groups_with(4, group, &forcing(chain), |rank, communicator| {
        // The built-in tree would give (1e30 + 1) + (-1e30 + 1), which is zero.
        let mut data = [[1e30, 1.0, -1e30, 1.0][rank as usize], f64::from(rank)];
        communicator.allreduce(&mut data, Operation::Sum).unwrap();
        assert_eq!(data, [1.0, 6.0]);
    });
}

#[test]
fn a_custom_algorithm_competes_once_it_states_its_work() {
    struct FreeWhenShort;
    impl CustomAlgorithm for FreeWhenShort {
        fn name(&self) -> &str {
            "free"
        }
        fn family(&self) -> Family {
            Family::Allreduce
        }
        fn build(&self, steps: &mut Builder<'_>, job: &Job<'_>) {
            chain(steps, job);
        }
        fn supports(&self, _: &Builder<'_>, job: &Job<'_>) -> bool {
            job.bytes <= 8
        }
        fn work(&self, _: usize, _: usize) -> Work {
            Work::default()
        }
    }
    let selection = Selection::default()
        .with(Allreduce(chain))
        .with(FreeWhenShort);
    let chosen = |model: &dyn CostModel, len| choose(model, Hosts::single(4), len).unwrap();
    assert_eq!(chosen(&selection, 8), Algorithm::Custom(1));
    assert_eq!(chosen(&selection, 12), chosen(&LogGp::default(), 12));
}

#[test]
fn a_schedule_that_is_not_safe_is_refused() {
    let mistakes: [(Build, &str); 10] = [
        (|b, job| b.send(1, job.input.slice(0..17)), "reads outside"),
        (|b, job| b.receive(1, job.input), "writes outside"),
        (
            |b, _| b.receive(1, Region::EMPTY.slice(0..1)),
            "writes outside",
        ),
        (|b, job| b.send(0, job.input), "not another rank"),
        (|b, job| b.send(2, job.input), "not another rank"),
        (
            |b, job| b.exchange(1, job.output, 1, job.output),
            "of the round reads",
        ),
        (
            |b, job| b.copy(job.input.slice(0..4), job.output),
            "different lengths",
        ),
        (
            |b, job| b.copy(job.output.slice(0..8), job.output.slice(4..12)),
            "overlap in part",
        ),
        (
            |b, job| b.receive_reduce(1, job.input.slice(0..3), job.output.slice(0..3)),
            "part of an element",
        ),
        (
            |b, job| {
                b.receive(1, job.output);
                b.send(1, job.output);
            },
            "of the round writes",
        ),
    ];
    for (build, mistake) in mistakes {
        let error = choose(&forcing(build), Hosts::single(2), 16)
            .unwrap_err()
            .to_string();
        assert!(
            error.contains("`mine`") && error.contains(mistake),
            "{error}"
        );
    }
}

#[test]
fn the_first_rule_that_applies_overrides_the_model() {
    let rules = "barrier:star#allreduce:0-4k:star#allreduce:1M-inf:two-level#allreduce:ring";
    let selection = Selection::default().tuned(rules).unwrap();
    let chosen = |len| choose(&selection, Hosts::new([0, 0, 1, 1]), len).unwrap();
    assert_eq!(
        [4096, 4100, 1 << 20].map(chosen),
        [Algorithm::Star, Algorithm::Ring, Algorithm::TwoLevel]
    );
}

#[test]
fn a_wrong_rule_says_what_would_be_right() {
    for (rule, advice) in [
        (
            "alreduce:ring",
            "no collective `alreduce`; choose from barrier, broadcast",
        ),
        (
            "barrier:mine",
            "no barrier algorithm `mine`; choose from dissemination, direct",
        ),
        ("allreduce:x", "choose from mine, recursive-doubling"),
        ("allreduce:8-4:ring", "`8-4` is not a range"),
        ("ring", "write `collective:algorithm`"),
    ] {
        let error = forcing(chain).tuned(rule).unwrap_err().to_string();
        assert!(error.contains(advice), "{error}");
    }
}

/// A message costs TCP so much more that it stays longer with the algorithm that sends few.
#[test]
fn the_network_changes_the_choice() {
    let choices = |link| {
        let chosen =
            |shift| choose(&LogGp::over(link), Hosts::new(0..64), 4_usize << shift).unwrap();
        (0..24)
            .map(chosen)
            .take_while(|&chosen| chosen == Algorithm::RecursiveDoubling)
            .count()
    };
    assert!(choices(Link::TCP) > choices(Link::RDMA));
}
