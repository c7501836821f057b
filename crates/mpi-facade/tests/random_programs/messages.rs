//! Point-to-point steps.

use mpi_facade::{Any, Datatype, Rank, Requests, Result, Status, Tag};

use crate::program::Step;

struct Message {
    from: Rank,
    to: Rank,
    data: &'static [u8],
    mode: u8,
}

/// Sends between random ranks, some to themselves, and receives in one of several ways.
pub(crate) fn exchange(step: &mut Step) -> Result<()> {
    let (comm, me, tag) = (step.comm, Rank(step.me), step.tag);
    // A hub gets many messages from each sender, whose order then matters.
    let hub = step.rng.bool().then(|| step.rank());
    let messages: Vec<_> = (0..step.rng.u32(1..4 * step.size))
        .map(|number| {
            let len = step.len(1);
            Message {
                from: step.rank(),
                to: hub.unwrap_or_else(|| step.rank()),
                data: step.data([number, 0], len),
                mode: step.rng.u8(..4),
            }
        })
        .collect();
    let mut awaited: Vec<_> = messages.iter().filter(|sent| sent.to == me).collect();
    let sources: Vec<_> = awaited.iter().map(|sent| sent.from).collect();
    let room = awaited.iter().map(|sent| sent.data.len()).max();
    let buffer = || vec![0u8; room.unwrap_or(0)];
    let mut check = |data: &[u8], status: Status| {
        let oldest = awaited.iter().position(|sent| sent.from == status.source);
        let sent = awaited.remove(oldest.expect("the source sent a message"));
        assert_eq!((status.len, status.tag), (sent.data.len(), tag));
        assert!(data[..status.len] == *sent.data, "{status:?}");
    };

    let way = step.rng.u8(..6);
    comm.scope(|s| {
        let posted = sources.iter().filter(|_| way < 2).map(|&from| match way {
            0 => s.recv(buffer(), from, tag),
            _ => s.recv(buffer(), Any, tag),
        });
        let posted: Requests<_> = posted.collect::<Result<_>>()?;
        for sent in messages.iter().filter(|sent| sent.from == me) {
            match sent.mode {
                0 => drop(s.send(sent.data, sent.to, tag)?),
                1 => drop(s.send_synchronous(sent.data, sent.to, tag)?),
                2 => comm.send_buffered(sent.data, sent.to, tag)?,
                _ => comm.persistent_send(sent.data, sent.to, tag).start()?,
            }
        }
        for received in posted.wait_all()? {
            check(received.data(), received.status);
        }
        for &from in sources.iter().filter(|_| way >= 2) {
            let mut data = buffer();
            let status = match way {
                2 => comm.recv(&mut data, from, Any)?,
                3 => {
                    let probed = comm.probe(Any, tag)?;
                    assert_eq!(comm.recv(&mut data, probed.source, tag)?, probed);
                    probed
                }
                4 => {
                    // This one may take the message, and must then give it back.
                    drop(s.recv(buffer(), from, tag)?);
                    comm.recv(&mut data, from, tag)?
                }
                _ => {
                    let status;
                    (data, status) = comm.recv_vec(Any, tag)?;
                    status
                }
            };
            check(&data, status);
        }
        Ok(())
    })
}

/// Blocking sends there and back, between random pairs.
pub(crate) fn pairs(step: &mut Step) -> Result<()> {
    let (comm, me, tag) = (step.comm, step.me, step.tag);
    let (partner, len) = (me ^ step.rng.u32(1..16), step.len(1));
    if partner >= step.size {
        return Ok(());
    }
    let (mine, mut theirs) = (step.data::<u8>([me, partner], len), vec![0u8; len]);
    if me < partner {
        comm.send(mine, Rank(partner), tag)?;
        comm.recv(&mut theirs, Rank(partner), tag)?;
    } else {
        comm.recv(&mut theirs, Rank(partner), Any)?;
        comm.send_synchronous(mine, Rank(partner), tag)?;
    }
    assert!(theirs == step.data::<u8>([partner, me], len));
    Ok(())
}

/// Sends blocks of one stride round a ring, into blocks of another.
pub(crate) fn strided_ring(step: &mut Step) -> Result<()> {
    let (me, size, Tag(tag)) = (step.me, step.size, step.tag);
    let distance = step.rng.u32(..size);
    let (from, to) = ((me + size - distance) % size, (me + distance) % size);
    let block = step.rng.usize(1..100);
    let [sent, received] = [(); 2].map(|()| block + step.rng.usize(..=block));
    let blocks = step.len(2) / block;
    let layout = |stride| Datatype::of::<u8>().vector(blocks, block, stride as isize);
    let before = |rank| step.data::<u8>([rank, 0], 2 * block * blocks);

    let mut data = before(me).to_vec();
    let (out, back) = (layout(sent)?, layout(received)?);
    (step.comm).send_recv_parts(&mut data, &out, Rank(to), &back, Rank(from), Tag(tag))?;
    let (mut expected, theirs) = (before(me).to_vec(), before(from));
    for index in 0..blocks {
        expected[index * received..][..block].copy_from_slice(&theirs[index * sent..][..block]);
    }
    assert!(data == expected);
    Ok(())
}
