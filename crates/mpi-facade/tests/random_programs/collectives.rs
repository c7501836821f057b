//! Collective steps.

use std::ops::Range;

use mpi_facade::op::Sum;
use mpi_facade::{Rank, Result};

use crate::program::Step;

/// The sum of the inputs of `ranks`, when each rank's input is `base` times its own odd number.
fn sum(base: &[u32], ranks: Range<u32>) -> Vec<u32> {
    let factor: u32 = ranks.map(|rank| 2 * rank + 1).sum();
    base.iter().map(|word| word.wrapping_mul(factor)).collect()
}

/// Composes maps `x → ax + b`, which is associative and does not commute.
fn compose([a, b]: [u32; 2], [c, d]: [u32; 2]) -> [u32; 2] {
    [a.wrapping_mul(c), b.wrapping_mul(c).wrapping_add(d)]
}

pub(crate) fn reduce(step: &mut Step) -> Result<()> {
    let (comm, me, size, root) = (step.comm, step.me, step.size, step.rank());
    let len = step.len(4) / 4;
    let base = step.data([0, 0], len);
    let (mut input, mut output) = (sum(base, me..me + 1), vec![0; len]);
    match step.rng.u8(..7) {
        0 => {
            comm.allreduce(&input, &mut output, Sum)?;
            assert!(output == sum(base, 0..size));
        }
        1 => {
            comm.allreduce_in_place(&mut input, Sum)?;
            assert!(input == sum(base, 0..size));
        }
        2 => {
            comm.reduce(&input, &mut output, Sum, root)?;
            assert!(Rank(me) != root || output == sum(base, 0..size));
        }
        3 => {
            comm.scan(&input, &mut output, Sum)?;
            assert!(output == sum(base, 0..me + 1));
        }
        4 => {
            comm.exscan(&input, &mut output, Sum)?;
            assert!(output == sum(base, 0..me));
        }
        5 => {
            let block = len / size as usize;
            comm.reduce_scatter(&input[..block * size as usize], &mut output[..block], Sum)?;
            assert!(output[..block] == sum(&base[me as usize * block..][..block], 0..size));
        }
        _ => {
            let map = |rank| step.data::<[u32; 2]>([rank, 1], 1)[0].map(|word| word | 1);
            let all = comm.allreduce_one(map(me), compose)?;
            assert_eq!(Some(all), (0..size).map(map).reduce(compose));
        }
    }
    Ok(())
}

/// A collective that moves data. The forms with counts have a length for each pair of ranks.
pub(crate) fn move_blocks(step: &mut Step) -> Result<()> {
    let (comm, me, size, root) = (step.comm, step.me, step.size, step.rank());
    let (kind, is_uneven) = (step.rng.u8(..5), step.rng.bool());
    let len = step.len(if kind == 0 { 1 } else { size });
    let block = |from: u32, to: u32| {
        let shrink = if is_uneven { (from + 2 * to) % 4 } else { 3 };
        step.data::<u8>([from, to], len * shrink as usize / 3)
    };
    let join = |blocks: Vec<&[u8]>| {
        let counts: Vec<_> = blocks.iter().map(|block| block.len()).collect();
        (blocks.concat(), counts)
    };
    let all_to = |to| join((0..size).map(|from| block(from, to)).collect());
    let (row, row_counts) = join((0..size).map(|to| block(me, to)).collect());
    let (expected, counts) = match kind {
        0 => join(vec![block(root.0, 0)]),
        1 => join(vec![block(root.0, me)]),
        2 if Rank(me) != root => join(vec![]),
        3 => all_to(0),
        _ => all_to(me),
    };
    let mut output = vec![0; expected.len()];
    match (kind, is_uneven) {
        (0, _) => {
            if Rank(me) == root {
                output.copy_from_slice(&expected);
            }
            comm.broadcast(&mut output, root)
        }
        (1, false) => comm.scatter(&row, &mut output, root),
        (1, true) => comm.scatterv(&row, &row_counts, &mut output, root),
        (2, false) => comm.gather(block(me, root.0), &mut output, root),
        (2, true) => comm.gatherv(block(me, root.0), &mut output, &counts, root),
        (3, false) => comm.allgather(block(me, 0), &mut output),
        (3, true) => comm.allgatherv(block(me, 0), &mut output, &counts),
        (_, false) => comm.alltoall(&row, &mut output),
        (_, true) => comm.alltoallv(&row, &row_counts, &mut output, &counts),
    }?;
    assert!(output == expected, "collective {kind}, {len} bytes");
    Ok(())
}

/// Keeps nonblocking collectives in flight during other steps, and ends them out of order.
pub(crate) fn overlap(step: &mut Step) -> Result<()> {
    let (comm, me, size, root) = (step.comm, step.me, step.size, step.rank());
    let (words, long, short) = (step.len(4) / 4, step.len(1), step.len(size));
    let seed = step.rng.u64(..);
    let base = step.data([0, 0], words);
    let block = |rank, len| step.data::<u8>([rank, 1], len);

    let start = comm.start();
    let total = start.allreduce_in_place(sum(base, me..me + 1), Sum)?;
    let copy = start.broadcast(block(me, long).to_vec(), root)?;
    let all = start.allgather(block(me, short), vec![0; short * size as usize])?;
    let barrier = start.barrier()?;
    step.nest(comm, seed, 1)?;
    barrier.wait()?;
    assert!(copy.wait()? == block(root.0, long));
    let blocks: Vec<_> = (0..size).map(|rank| block(rank, short)).collect();
    assert!(all.wait()?.1 == blocks.concat());
    assert!(total.wait()? == sum(base, 0..size));
    Ok(())
}
