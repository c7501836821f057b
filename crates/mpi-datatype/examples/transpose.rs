//! Transposes a matrix while it streams through a small buffer, as it might through a socket.

use bytemuck::{cast_slice, cast_slice_mut};
use mpi_datatype::{Datatype, Error};

const ROWS: usize = 4;
const COLUMNS: usize = 6;

fn main() -> Result<(), Error> {
    let matrix: Vec<u32> = (0..(ROWS * COLUMNS) as u32).collect();
    // Each column starts one element after the last.
    let column = Datatype::of::<u32>()
        .vector(ROWS, 1, COLUMNS as isize)?
        .resized(0, size_of::<u32>() as isize)?;

    let mut transposed = vec![0_u32; matrix.len()];
    // A piece may end anywhere, even within an element.
    const PIECE: usize = 10;
    for (index, piece) in cast_slice_mut(&mut transposed)
        .chunks_mut(PIECE)
        .enumerate()
    {
        column.pack(cast_slice(&matrix), COLUMNS, index * PIECE, piece)?;
    }
    for row in transposed.chunks(ROWS) {
        println!("{row:2?}");
    }
    Ok(())
}
