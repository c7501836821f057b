use mpi_facade::{Datatype, ErrorKind, Rank, Tag, datatype};

use crate::{noise, on, ring};

/// Sizes that go in one frame, in several, and by rendezvous.
const BLOCKS: [usize; 5] = [0, 1, 100, 5000, 150_000];

#[test]
fn strided_and_plain_messages_match_each_other() {
    on(&[2], |world| {
        for blocks in BLOCKS {
            let (three_in_five, data) = (
                Datatype::of::<u8>().vector(blocks, 3, 5)?,
                noise(1, 5 * blocks),
            );
            let packed: Vec<_> = data
                .chunks(5)
                .flat_map(|block| &block[..3])
                .copied()
                .collect();
            if world.rank() == Rank(0) {
                world.send_part(&data, &three_in_five, Rank(1), Tag(0))?;
                world.send(&packed, Rank(1), Tag(0))?;
                continue;
            }
            assert!(world.recv_vec::<u8>(Rank(0), Tag(0))?.0 == packed);
            let mut into = vec![0_u8; data.len()];
            let status = world.recv_part(&mut into, &three_in_five, Rank(0), Tag(0))?;
            assert_eq!(status.len, packed.len());
            let expected = data
                .chunks(5)
                .flat_map(|block| [block[0], block[1], block[2], 0, 0]);
            assert!(expected.eq(into), "{blocks} blocks");
        }
        Ok(())
    });
}

#[test]
fn a_column_goes_round_a_ring_into_the_next_column() {
    on(&[1, 3], |world| {
        let ((left, right), me) = (ring(world), world.rank().0);
        for rows in BLOCKS {
            let first = Datatype::of::<u32>().vector(rows, 1, 3)?;
            let second = first.hindexed([(1, 4)])?;
            let mut grid: Vec<_> = (0..rows as u32).flat_map(|row| [row + me, 0, 7]).collect();
            world.send_recv_parts(&mut grid, &first, right, &second, left, Tag(0))?;
            assert!(
                (0..rows as u32)
                    .flat_map(|row| [row + me, row + left.0, 7])
                    .eq(grid)
            );
        }
        Ok(())
    });
}

#[test]
fn a_part_must_lie_within_its_slice_and_hold_its_message() {
    on(&[1], |world| {
        let (me, ends) = (world.rank(), Datatype::of::<u8>().vector(2, 1, 3)?);
        for error in [
            world.send_part(&[0_u8; 3], &ends, me, Tag(0)).unwrap_err(),
            world
                .recv_part(&mut [0_u8; 3], &ends, me, Tag(0))
                .unwrap_err(),
        ] {
            assert!(matches!(
                error.kind(),
                ErrorKind::Datatype(datatype::Error::OutOfBounds { len: 3, .. })
            ));
        }
        let mut into = [0_u8; 5];
        world.send(&[1_u8, 2, 3], me, Tag(0))?;
        let error = world.recv_part(&mut into, &ends, me, Tag(0)).unwrap_err();
        assert!(matches!(error.kind(), ErrorKind::Truncated { sent: 3, .. }));
        assert_eq!(into, [1, 0, 0, 2, 0]);
        Ok(())
    });
}
