//! Collectives between the two sides of a group.

use collectives::{Collective, Error, Group, Hosts, InvalidCall, Rank, Reduction, Span};

use crate::communicator::on_groups;

/// Composes maps `x → ax + b`, which is associative but not commutative.
fn compose([a, b]: [u8; 2], [c, d]: [u8; 2]) -> [u8; 2] {
    [a.wrapping_mul(c), b.wrapping_mul(c).wrapping_add(d)]
}

fn apply(left: &[u8], right: &mut [u8]) {
    for (left, right) in left.as_chunks().0.iter().zip(right.as_chunks_mut().0) {
        *right = compose(*left, *right);
    }
}

fn element(rank: u32, index: usize) -> [u8; 2] {
    [
        2 * rank as u8 + 3,
        (rank as u8).wrapping_mul(31).wrapping_add(index as u8),
    ]
}

#[test]
fn every_collective_moves_data_to_the_other_side() {
    for (split, ranks) in [(1, 2), (1, 4), (3, 5), (2, 8)] {
        let group = |rank| Group::between(rank, Hosts::new((0..ranks).map(|rank| rank % 2)), split);
        on_groups(ranks, group, |me, communicator| {
            let (ours, theirs) = if me < split {
                (0..split, split..ranks)
            } else {
                (split..ranks, 0..split)
            };
            let (position, count) = ((me - ours.start) as usize, ours.len() * theirs.len());
            let reduction = Reduction::user(2, false, &apply);
            let input: Vec<_> = (0..count).map(|index| element(me, index)).collect();
            let mut check = |collective: Collective<'_>, wanted: &[[u8; 2]]| {
                let is_source =
                    matches!(collective, Collective::Broadcast { root, .. } if root.0 == me);
                let mut output = if is_source {
                    input.clone()
                } else {
                    vec![[0; 2]; count]
                };
                let untouched = output[wanted.len()..].to_vec();
                communicator
                    .run(&collective, input.as_flattened(), output.as_flattened_mut())
                    .unwrap();
                assert_eq!(
                    output,
                    [wanted, &untouched].concat(),
                    "rank {me} in {collective:?}"
                );
            };
            let reduce = |index| {
                theirs
                    .clone()
                    .map(|rank| element(rank, index))
                    .reduce(compose)
                    .unwrap()
            };
            let reduced: Vec<_> = (0..count).map(reduce).collect();
            let from_each = |index| {
                theirs
                    .clone()
                    .map(|rank| element(rank, index))
                    .collect::<Vec<_>>()
            };
            let spans: &Vec<_> = &(0..theirs.len() as isize)
                .map(|block| Span {
                    offset: 2 * block,
                    len: 2,
                })
                .collect();
            let (len, block) = (2 * count, 2);

            check(Collective::Barrier, &[]);
            check(Collective::Allreduce { len, reduction }, &reduced);
            let share = reduced.chunks(theirs.len()).nth(position).unwrap();
            check(
                Collective::ReduceScatterBlock {
                    block: 2 * share.len(),
                    reduction,
                },
                share,
            );
            check(
                Collective::ReduceScatter {
                    lens: &vec![2 * share.len(); ours.len()],
                    reduction,
                },
                share,
            );
            check(Collective::Allgather { block }, &from_each(0));
            check(Collective::Alltoall { block }, &from_each(position));
            check(
                Collective::Alltoallv {
                    sends: spans,
                    receives: spans,
                },
                &from_each(position),
            );
            for actual in 0..ranks {
                // The idle ranks need not know which of them is the root.
                let other = ours.clone().find(|&rank| rank != me).unwrap_or(me);
                let root = Rank(if ours.contains(&actual) && actual != me {
                    other
                } else {
                    actual
                });
                let at_root = |wanted: Vec<_>| if actual == me { wanted } else { vec![] };
                let across = |wanted: Vec<_>| {
                    if theirs.contains(&actual) {
                        wanted
                    } else {
                        vec![]
                    }
                };
                check(
                    Collective::Broadcast { root, len: 2 },
                    &across(vec![element(actual, 0)]),
                );
                check(
                    Collective::Reduce {
                        root,
                        len,
                        reduction,
                    },
                    &at_root(reduced.clone()),
                );
                check(Collective::Gather { root, block }, &at_root(from_each(0)));
                check(
                    Collective::Gatherv {
                        root,
                        len: 2,
                        spans,
                    },
                    &at_root(from_each(0)),
                );
                check(
                    Collective::Scatter { root, block },
                    &across(vec![element(actual, position)]),
                );
                check(
                    Collective::Scatterv {
                        root,
                        len: 2,
                        spans,
                    },
                    &across(vec![element(actual, position)]),
                );
            }
            let scan =
                communicator.run(&Collective::Scan { len: 2, reduction }, &[0_u16], &mut [0]);
            assert!(matches!(
                scan,
                Err(Error::Invalid(InvalidCall::NotBetweenSides))
            ));
            let in_place = communicator
                .run_in_place(&Collective::Allreduce { len: 2, reduction }, &mut [0_u16]);
            assert!(matches!(
                in_place,
                Err(Error::Invalid(InvalidCall::InPlace))
            ));
        });
    }
}
