use mpi_facade::op::Sum;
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

#[test]
fn a_datatype_must_be_made_of_the_elements_of_its_slice() {
    on(&[1], |world| {
        let (me, data) = (world.rank(), &mut [0.5f64; 8]);
        let good = Datatype::of::<f64>().vector(2, 1, 2)?;
        for bad in [
            Datatype::of::<f32>().vector(2, 2, 4)?,
            Datatype::of::<u64>().vector(2, 1, 2)?,
            Datatype::of::<f64>().hvector(2, 1, 12)?,
        ] {
            let results = [
                world.send_part(data, &bad, me, Tag(0)),
                (world.send_recv_parts(data, &bad, me, &good, me, Tag(0))).map(drop),
                (world.send_recv_parts(data, &good, me, &bad, me, Tag(0))).map(drop),
                world.recv_part(data, &bad, me, Tag(0)).map(drop),
            ];
            for result in results {
                let error = result.unwrap_err().to_string();
                assert!(error.contains("not made of whole `f64`"), "{error}");
            }
            // Bytes have no type of their own.
            world.send_part::<u8>(bytemuck::cast_slice(data), &bad, me, Tag(0))?;
            assert_eq!(world.recv_vec::<u8>(me, Tag(0))?.0.len(), 16);
        }
        world.send(&[1.0f32; 3], me, Tag(0))?;
        let error = world.recv_part(data, &good, me, Tag(0)).unwrap_err();
        assert!(matches!(error.kind(), ErrorKind::Elements { .. }));
        Ok(())
    });
}

#[test]
fn collectives_touch_only_the_parts_of_their_datatypes() {
    on(&[1, 3], |world| {
        let (me, size) = (world.rank().0, world.size());
        let width = size as usize;
        // One column of a matrix of two rows. The next item is the next column.
        let column = Datatype::of::<u32>()
            .vector(2, 1, width as isize)?
            .resized(0, 4)?;
        let pair = Datatype::of::<u32>().contiguous(2)?;
        let first_column = |top, bottom| {
            let mut matrix = vec![me; 2 * width];
            (matrix[0], matrix[width]) = (top, bottom);
            matrix
        };

        let mut matrix = first_column(me + 1, me + 2);
        world.broadcast_part(&mut matrix, &column, Rank(0))?;
        assert_eq!(matrix, first_column(1, 2));
        world.allreduce_part(&mut matrix, &column, Sum)?;
        assert_eq!(matrix, first_column(size, 2 * size));

        world.allgather_parts(&[me, size + me], &mut matrix, &column)?;
        assert!(matrix.iter().copied().eq(0..2 * size));
        matrix.iter_mut().for_each(|value| *value += 100 * me);
        let mut pairs = vec![0; 2 * width];
        world.alltoall_parts(&matrix, &column, &mut pairs, &pair)?;
        assert!(
            (0..size)
                .flat_map(|from| [me, size + me].map(|value| value + 100 * from))
                .eq(pairs)
        );

        // Only rank 0's datatypes are wrong, and the ranks stay in step.
        let askew = pair.resized(0, if me == 0 { 6 } else { 8 })?;
        let gathered = world.allgather_parts(&[me, me], &mut matrix, &askew);
        assert_eq!(gathered.is_ok(), size == 1);
        assert!(world.allreduce_part(&mut [0u8; 8], &pair, Sum).is_err());
        assert_eq!(world.allreduce_one(1, Sum)?, size);
        Ok(())
    });
}
