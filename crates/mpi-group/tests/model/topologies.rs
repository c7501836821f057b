use mpi_group::{Axis, Cartesian, DistGraph, Edge, Error, Graph, Group, dims_create};
use proptest::collection::vec;
use proptest::prelude::*;

fn axes() -> impl Strategy<Value = Vec<Axis>> {
    vec(
        (1..5u32, any::<bool>()).prop_map(|(length, periodic)| Axis { length, periodic }),
        0..4,
    )
}

/// Every point of the grid, in row-major order.
fn points(axes: &[Axis]) -> Vec<Vec<u32>> {
    axes.iter().fold(vec![vec![]], |points, axis| {
        points
            .iter()
            .flat_map(|point| (0..axis.length).map(|next| [&point[..], &[next]].concat()))
            .collect()
    })
}

/// Every non-increasing way to write `size` as a product of `count` numbers up to `limit`.
fn shapes(size: u32, count: usize, limit: u32) -> Vec<Vec<u32>> {
    if count == 0 {
        return if size == 1 { vec![vec![]] } else { vec![] };
    }
    let firsts = (1..=limit.min(size)).filter(|&first| size.is_multiple_of(first));
    let with_first = |first| {
        shapes(size / first, count - 1, first)
            .into_iter()
            .map(move |rest| [vec![first], rest].concat())
    };
    firsts.flat_map(with_first).collect()
}

proptest! {
    #![proptest_config(crate::config())]

    #[test]
    fn grids(axes in axes(), pick in any::<prop::sample::Index>(), by in -9..10i32, keep in vec(any::<bool>(), 3)) {
        let (grid, points) = (Cartesian::new(axes.clone()).unwrap(), points(&axes));
        let rank = pick.index(points.len()) as u32;
        let here = &points[rank as usize];
        assert_eq!(grid.size() as usize, points.len());
        assert_eq!((&grid.coords(rank).unwrap(), grid.rank(here)), (here, Ok(rank)));

        let moved = |axis: usize, by: i32| {
            let (mut there, to) = (here.clone(), here[axis] as i32 + by);
            there[axis] = if axes[axis].periodic { to.rem_euclid(axes[axis].length as i32) } else { to } as u32;
            points.iter().position(|point| *point == there).map(|rank| rank as u32)
        };
        let mut neighbours = Vec::new();
        for axis in 0..axes.len() {
            assert_eq!(grid.shift(rank, axis, by), Ok((moved(axis, -by), moved(axis, by))));
            let mut outside: Vec<_> = here.iter().map(|&coordinate| coordinate as i32).collect();
            outside[axis] += by;
            assert_eq!(grid.rank(&outside).ok(), moved(axis, by));
            neighbours.extend([moved(axis, -1), moved(axis, 1)]);
        }
        assert_eq!(grid.neighbours(rank), Ok(neighbours));

        let keep = &keep[..axes.len()];
        let (slice, members) = grid.sub(&Group::new(100..100 + grid.size()).unwrap(), rank, keep).unwrap();
        let in_slice = |point: &[u32]| (0..keep.len()).all(|axis| keep[axis] || point[axis] == here[axis]);
        assert!(members.iter().eq((100..).zip(&points).filter(|(_, point)| in_slice(point)).map(|(process, _)| process)));
        assert!(slice.axes().iter().eq(axes.iter().zip(keep).filter(|(_, keep)| **keep).map(|(axis, _)| axis)));
    }

    #[test]
    fn graphs(lists in vec(vec(0..5u32, 0..4), 5)) {
        let index: Vec<_> = (1..=5).map(|count| lists[..count].concat().len() as u32).collect();
        let graph = Graph::new(&index, &lists.concat()).unwrap();
        let edges = (0..).zip(&lists).flat_map(|(source, list)| {
            list.iter().map(move |&destination| Edge { source, destination, weight: 10 * source + destination })
        });
        let edges: Vec<_> = edges.collect();
        for (rank, list) in (0..).zip(&lists) {
            assert_eq!(graph.neighbours(rank), Ok(&list[..]));
            let part = DistGraph::from_edges(5, rank, &edges, true).unwrap();
            let sources: Vec<_> = edges.iter().filter(|edge| edge.destination == rank).map(|edge| edge.source).collect();
            assert_eq!((part.sources(), part.destinations()), (&sources[..], &list[..]));
            let (incoming, outgoing) = part.weights().unwrap();
            assert!(incoming.iter().copied().eq(sources.iter().map(|source| 10 * source + rank)));
            assert!(outgoing.iter().copied().eq(list.iter().map(|destination| 10 * rank + destination)));
        }
    }
}

#[test]
fn dims_are_the_most_even_shape() {
    for (size, count) in (1..=1500).flat_map(|size| (1..=5).map(move |count| (size, count))) {
        let mut dims = vec![0; count];
        dims_create(size, &mut dims).unwrap();
        let best = shapes(size, count, size).into_iter().min_by_key(|shape| {
            let tail_first: Vec<_> = shape.iter().copied().rev().collect();
            (shape[0] - shape[count - 1], std::cmp::Reverse(tail_first))
        });
        assert_eq!(Some(dims), best);
    }
}

#[test]
fn dims_keep_fixed_lengths_and_cope_with_any_size() {
    let mut dims = [0, 3, 0];
    dims_create(6, &mut dims).unwrap();
    assert_eq!(dims, [2, 3, 1]);
    // The `u32` with the most divisors, the largest prime, a power of two, and a large prime factor.
    for size in [3_491_888_400, 4_294_967_291, 1 << 31, 5_003 * 720_720] {
        for count in [2, 3, 6, 10, 14, 1000] {
            let mut dims = vec![0; count];
            dims_create(size, &mut dims).unwrap();
            assert!(dims.iter().product::<u32>() == size && dims.iter().rev().is_sorted());
        }
    }
}

#[test]
fn errors_name_the_bad_value() {
    let grid = |lengths: &[u32]| {
        Cartesian::new(lengths.iter().map(|&length| Axis {
            length,
            periodic: false,
        }))
    };
    let plane = grid(&[2, 3]).unwrap();
    let cases: [(Option<Error>, &str); _] = [
        (
            dims_create(7, &mut [0, 3, 0]).err(),
            "7 ranks cannot fill a grid of [0, 3, 0], where 0 is any length",
        ),
        (
            dims_create(12, &mut [2, 3]).err(),
            "12 ranks cannot fill a grid of [2, 3], where 0 is any length",
        ),
        (grid(&[2, 0]).err(), "axis 1 of the grid has length 0"),
        (
            grid(&[65536, 65536]).err(),
            "a grid of [65536, 65536] has too many ranks",
        ),
        (
            plane.coords(6).err(),
            "rank 6 is out of range: there are 6 ranks",
        ),
        (
            plane.rank(&[0, -1]).err(),
            "coordinate -1 is off axis 1, which has length 3 and is not periodic",
        ),
        (plane.rank(&[0]).err(), "expected 2 coordinates, but got 1"),
        (
            plane.shift(0, 2, 1).err(),
            "axis 2 is out of range: the grid has 2 axes",
        ),
        (
            Graph::new(&[2, 1], &[0]).err(),
            "the graph's index falls from 2 to 1 at node 1",
        ),
        (
            Graph::new(&[1, 2], &[0, 2]).err(),
            "rank 2 is out of range: there are 2 ranks",
        ),
        (
            DistGraph::adjacent(2, &[1], &[], Some((&[], &[]))).err(),
            "expected 1 source weights, but got 0",
        ),
    ];
    for (error, message) in cases {
        assert_eq!(error.unwrap().to_string(), message);
    }
}

proptest! {
    #[test]
    fn routed_edges_give_each_rank_its_part(ends in vec((0..4u32, 0..4u32), 0..12)) {
        let edge = |(weight, (source, destination))| Edge { source, destination, weight };
        let edges: Vec<_> = (0..).zip(ends).map(edge).collect();
        for (rank, list) in (0..).zip(DistGraph::route(4, &edges).unwrap()) {
            let part = |edges| DistGraph::from_edges(4, rank, edges, true).unwrap();
            prop_assert_eq!(part(&list), part(&edges));
        }
        let fits = edges.iter().all(|edge| edge.source.max(edge.destination) < 3);
        prop_assert_eq!(DistGraph::route(3, &edges).is_ok(), fits);
    }
}
