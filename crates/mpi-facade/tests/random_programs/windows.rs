//! One-sided steps.

use mpi_facade::op::Sum;
use mpi_facade::{Rank, Result};

use crate::program::Step;

/// Each rank writes one part and reads another, and then all add to one part and draw tickets there.
pub(crate) fn access(step: &mut Step) -> Result<()> {
    let (comm, me, size, hub) = (step.comm, step.me, step.size, step.rank());
    let (len, added) = (step.len(1) / 4, step.len(16) / 4);
    let added = added.min(len);
    let [writes, reads] = [(); 2].map(|()| step.rng.u32(..size));
    let contents = |rank: u32| step.data::<u32>([rank % size, 0], len);

    // The element after the contents counts the tickets.
    let mut window = comm.window::<u32>(len + 1)?;
    let target = (me + writes) % size;
    window.lock(Rank(target), |part| part.put(0, contents(target)))?;
    comm.barrier()?;
    let mut seen = vec![0; len];
    window.lock(Rank((me + reads) % size), |part| part.get(0, &mut seen))?;
    assert!(seen == contents(me + reads));
    comm.barrier()?;

    let addend = step.data::<u32>([0, 1], added);
    let ticket = window.share(|atomics| {
        atomics.accumulate(hub, 0, addend, Sum)?;
        atomics.fetch(hub, len, 1, Sum)
    })?;
    let mut tickets = vec![0; size as usize];
    comm.allgather(&[ticket], &mut tickets)?;
    tickets.sort();
    assert!(tickets.into_iter().eq(0..size));

    let mut expected = [contents(me), &[0]].concat();
    if Rank(me) == hub {
        for (total, word) in expected.iter_mut().zip(addend) {
            *total = total.wrapping_add(word.wrapping_mul(size));
        }
        expected[len] = size;
    }
    assert!(window.with_own(|own| *own == expected)?);
    window.free()
}
