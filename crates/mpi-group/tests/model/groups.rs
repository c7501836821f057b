use std::collections::BTreeSet;

use mpi_group::{Error, Group, RankRange, Similarity};
use proptest::collection::vec;
use proptest::prelude::*;

/// Distinct processes: scattered, or evenly spaced and reaching either end of `u32`.
fn processes() -> impl Strategy<Value = Vec<u32>> {
    let first = prop_oneof![0..20u32, u32::MAX - 20..];
    let stride = prop_oneof![-3..4i64, Just(1 << 31), Just(-i64::from(u32::MAX))];
    let spaced = (first, stride, 0..12i64).prop_map(|(first, stride, count)| {
        (0..count)
            .map_while(|step| u32::try_from(i64::from(first) + step * stride).ok())
            .collect()
    });
    prop_oneof![vec(0..20u32, 0..12), spaced].prop_map(|mut list: Vec<u32>| {
        let mut seen = BTreeSet::new();
        list.retain(|&process| seen.insert(process));
        list
    })
}

fn group(model: &[u32]) -> Group {
    Group::new(model.iter().copied()).unwrap()
}

fn position(model: &[u32], process: u32) -> Option<u32> {
    model
        .iter()
        .position(|&member| member == process)
        .map(|rank| rank as u32)
}

#[track_caller]
fn check(actual: &Group, model: &[u32]) {
    assert_eq!(actual.iter().collect::<Vec<_>>(), model);
    assert_eq!(*actual, group(model), "equal members make equal groups");
    for rank in 0..=actual.size() {
        assert_eq!(actual.process(rank), model.get(rank as usize).copied());
    }
    for process in (0..60)
        .chain(u32::MAX - 60..=u32::MAX)
        .chain(model.iter().copied())
    {
        assert_eq!(actual.rank_of(process), position(model, process));
    }
}

/// Checks the results of including and excluding `ranks`, which are `None` if they are malformed.
fn check_selection(model: &[u32], ranks: Option<Vec<u32>>, results: [Result<Group, Error>; 2]) {
    let is_valid = |ranks: &Vec<u32>| {
        ranks.iter().all(|&rank| (rank as usize) < model.len())
            && BTreeSet::from_iter(ranks).len() == ranks.len()
    };
    let Some(ranks) = ranks.filter(is_valid) else {
        return assert!(results.iter().all(Result::is_err));
    };
    let [included, excluded] = results.map(Result::unwrap);
    let chosen: Vec<_> = ranks.iter().map(|&rank| model[rank as usize]).collect();
    check(&included, &chosen);
    check(
        &excluded,
        &Vec::from_iter(
            model
                .iter()
                .copied()
                .filter(|process| !chosen.contains(process)),
        ),
    );
}

proptest! {
    #![proptest_config(crate::config())]

    #[test]
    fn set_operations(a in processes(), b in processes()) {
        let (left, right) = (group(&a), group(&b));
        let (both, only_a): (Vec<u32>, Vec<u32>) = a.iter().partition(|process| b.contains(process));
        let only_b = b.iter().copied().filter(|process| !a.contains(process)).collect();
        check(&left, &a);
        check(&left.intersection(&right), &both);
        check(&left.difference(&right), &only_a);
        check(&left.union(&right), &[a.clone(), only_b].concat());
        assert_eq!(left.is_subset(&right), only_a.is_empty());
        for (rank, &process) in (0..).zip(&a) {
            assert_eq!(left.translate(rank, &right), Ok(position(&b, process)));
        }
    }

    #[test]
    fn comparison(a in processes(), b in processes(), turn in 0..3usize) {
        let mut rotated = a.clone();
        rotated.rotate_left(turn.min(a.len()));
        for other in [b, rotated] {
            let expected = match BTreeSet::from_iter(&a) == BTreeSet::from_iter(&other) {
                true if a == other => Similarity::Identical,
                true => Similarity::Similar,
                false => Similarity::Unequal,
            };
            assert_eq!(group(&a).compare(&group(&other)), expected);
        }
    }

    #[test]
    fn selection_by_list(model in processes(), ranks in vec(0..8u32, 0..5)) {
        let results = [group(&model).include(&ranks), group(&model).exclude(&ranks)];
        check_selection(&model, Some(ranks), results);
    }

    #[test]
    fn selection_by_ranges(model in processes(), triples in vec((0..8u32, 0..9u32, -4..5i32), 0..3)) {
        let ranges: Vec<_> = triples.iter().map(|&(first, last, stride)| RankRange { first, last, stride }).collect();
        let lists = triples.iter().map(|&(first, last, stride)| match stride {
            1.. if first <= last => Some((first..=last).step_by(stride as usize).collect()),
            ..=-1 if first >= last => Some((last..=first).rev().step_by(-stride as usize).collect()),
            _ => None,
        });
        let ranks = lists.collect::<Option<Vec<Vec<u32>>>>().map(|lists| lists.concat());
        check_selection(&model, ranks, [group(&model).include_ranges(&ranges), group(&model).exclude_ranges(&ranges)]);
    }

    #[test]
    fn split(model in processes(), choices in vec((0..3, -2..3), 12), colour in 0..3) {
        let choices = &choices[..model.len()];
        let mut ranks: Vec<_> = (0..model.len()).filter(|&rank| choices[rank].0 == colour).collect();
        ranks.sort_by_key(|&rank| (choices[rank].1, rank));
        let expected: Vec<_> = ranks.into_iter().map(|rank| model[rank]).collect();
        check(&group(&model).split(colour, choices.iter().copied()).unwrap(), &expected);
    }
}

/// A table of these groups would not fit in memory.
#[test]
fn strided_groups_of_any_size_are_a_formula() {
    let world = Group::world(u32::MAX);
    let evens = world
        .include_ranges(&[RankRange {
            first: u32::MAX - 1,
            last: 0,
            stride: -2,
        }])
        .unwrap();
    assert_eq!(
        (evens.size(), evens.process(1), evens.rank_of(0)),
        (1 << 31, Some(u32::MAX - 3), Some(u32::MAX / 2))
    );
    assert_eq!(
        std::thread::spawn(move || evens.rank_of(1)).join().unwrap(),
        None
    );
}

#[test]
fn errors_name_the_bad_value() {
    let world = Group::world(4);
    let range = |first, last, stride| {
        world.include_ranges(&[RankRange {
            first,
            last,
            stride,
        }])
    };
    for (result, message) in [
        (Group::new([5, 6, 5]), "process 5 is listed twice"),
        (world.include(&[1, 1]), "rank 1 is listed twice"),
        (
            world.exclude(&[4]),
            "rank 4 is out of range: there are 4 ranks",
        ),
        (range(0, 7, 3), "rank 6 is out of range: there are 4 ranks"),
        (
            range(3, 1, 1),
            "a stride of 1 does not lead from rank 3 to rank 1",
        ),
        (
            world.split(0, [(0, 0)]),
            "expected 4 colours and keys, but got 1",
        ),
    ] {
        assert_eq!(result.unwrap_err().to_string(), message);
    }
    assert_eq!(
        world.translate(9, &world),
        Err(Error::RankOutOfRange { rank: 9, size: 4 })
    );
}
