use mpi_facade::bytemuck::{Pod, Zeroable};
use mpi_facade::{Any, ErrorKind, Mpi, Rank, Requests, Status, Tag};

use crate::{noise, on, ring};

#[test]
fn messages_of_every_size_go_round_a_ring() {
    on(&[1, 2, 5], |world| {
        let (left, right) = ring(world);
        let edges = (0..22).flat_map(|bit| [(1 << bit) - 1, 1 << bit, (1 << bit) + 1]);
        for len in edges {
            let mut into = vec![0; len + 3];
            let data = noise(world.rank().0.into(), len);
            let status = world.send_recv(&data, right, &mut into, left, Tag(3))?;
            assert_eq!(
                status,
                Status {
                    source: left,
                    tag: Tag(3),
                    len
                }
            );
            assert!(
                into[..len] == noise(left.0.into(), len) && into[len..] == [0u8; 3],
                "{len} bytes"
            );
        }
        Ok(())
    });
}

#[test]
#[cfg(feature = "soak")]
fn a_message_past_four_gibibytes_arrives_whole() {
    // Untouched pages cost the sender nothing.
    const LEN: usize = (4 << 30) + 4099;
    const MARKS: [usize; 5] = [0, (2 << 30) - 1, 2 << 30, 4 << 30, LEN - 1];
    on(&[2], |world| {
        let mut data = vec![0u8; LEN];
        if world.rank() == Rank(0) {
            (1..).zip(MARKS).for_each(|(mark, at)| data[at] = mark);
            return world.send(&data, Rank(1), Tag(0));
        }
        assert_eq!(world.recv(&mut data, Any, Any)?.len, LEN);
        assert_eq!(MARKS.map(|at| data[at]), [1, 2, 3, 4, 5]);
        Ok(())
    });
}

#[test]
fn structs_and_vectors_of_unknown_length() {
    #[derive(Clone, Copy, Debug, PartialEq, Pod, Zeroable)]
    #[bytemuck(crate = "mpi_facade::bytemuck")]
    #[repr(C)]
    struct Particle {
        position: [f32; 3],
        id: u32,
    }
    let particles = |rank: u32| {
        (0..rank * 20_000)
            .map(|id| Particle {
                position: [rank as f32; 3],
                id,
            })
            .collect::<Vec<_>>()
    };
    on(&[3], |world| {
        if world.rank() != Rank(2) {
            return world.send(&particles(world.rank().0), Rank(2), Tag(world.rank().0));
        }
        for _ in 0..2 {
            let probed = world.probe(Any, Any)?;
            let (received, status) = world.recv_vec::<Particle>(probed.source, Any)?;
            assert_eq!((status, status.tag.0), (probed, status.source.0));
            assert!(received == particles(status.source.0));
        }
        assert_eq!(world.try_probe(Any, Any)?, None);
        Ok(())
    });
}

#[test]
fn bad_receives_and_ranks_are_errors_that_name_the_cause() {
    on(&[1], |world| {
        let me = Rank(0);
        world.send(&[1u8, 2, 3], me, Tag(5))?;
        let mut short = [0u8; 2];
        let error = world.recv(&mut short, me, Any).unwrap_err();
        assert_eq!(
            error.to_string(),
            "a message of 3 bytes from rank 0 with tag 5 does not fit a buffer of 2 bytes"
        );
        assert_eq!(short, [1, 2]);

        world.send(&[1u8, 2, 3], me, Tag(5))?;
        let error = world.recv_vec::<u16>(me, Any).unwrap_err();
        assert_eq!(
            error.to_string(),
            "a message of 3 bytes from rank 0 with tag 5 is not made of `u16`"
        );

        let error = world.send(&[0u8], Rank(1), Tag(0)).unwrap_err();
        assert!(matches!(
            error.kind(),
            ErrorKind::Rank {
                rank: Rank(1),
                size: 1
            }
        ));
        Ok(())
    });
}

#[test]
fn a_flood_past_the_budget_is_received_in_reverse() {
    // 128 MiB, twice the budget.
    const COUNT: u32 = 8192;
    on(&[2], |world| {
        if world.rank() == Rank(0) {
            let sends = (0..COUNT).map(|n| world.start().send(vec![n; 4096], Rank(1), Tag(n)));
            return sends
                .collect::<Result<Requests<_>, _>>()?
                .wait_all()
                .map(drop);
        }
        let mut data = vec![0u32; 4096];
        for n in (0..COUNT).rev() {
            world.recv(&mut data, Rank(0), Tag(n))?;
            assert_eq!((data[0], data[4095]), (n, n));
        }
        Ok(())
    });
}

#[test]
fn a_sleeping_rank_is_woken_for_a_message_and_for_room() {
    let nap = || std::thread::sleep(std::time::Duration::from_millis(30));
    on(&[2], |world| {
        let mut data = noise(1, 100_000);
        if world.rank() == Rank(0) {
            nap();
            return (0..20).try_for_each(|_| world.send(&data, Rank(1), Tag(0)));
        }
        for n in 0..20 {
            world.recv(&mut data, Rank(0), Tag(0))?;
            assert!(data == noise(1, 100_000));
            if n == 0 {
                nap();
            }
        }
        Ok(())
    });
}

#[test]
#[should_panic = "rank 1: rank 9 is out of range"]
fn a_failing_rank_stops_the_ranks_that_wait_for_it() {
    Mpi::with_ranks(4).run_in_threads(|world| match world.rank().0 {
        0 => world.scope(|s| s.recv(vec![0u8], Rank(1), Any).map(drop)),
        1 => world.send(&[0u8], Rank(9), Tag(0)),
        2 => world.duplicate()?.barrier(),
        _ => Ok(()),
    });
}

#[test]
fn buffered_sends_return_before_any_receive_and_outlive_their_rank() {
    on(&[2], |world| {
        let (other, data) = (Rank(1 - world.rank().0), noise(1, 1 << 20));
        world.send_buffered(&data, other, Tag(0))?;
        assert!(world.recv_vec::<u8>(other, Tag(0))?.0 == data);
        match world.rank() {
            Rank(0) => world.send_buffered(&data, other, Tag(1)),
            _ => {
                // This fails once rank 0 has entered finalize.
                assert!(world.probe(other, Tag(2)).is_err());
                assert!(world.recv_vec::<u8>(other, Tag(1))?.0 == data);
                Ok(())
            }
        }
    });
}
