//! Uses the MPI through the crate `mpi`.

use mpi::collective::SystemOperation;
use mpi::traits::*;

fn main() {
    let universe = mpi::initialize().expect("MPI starts once");
    let world = universe.world();
    let (rank, size) = (world.rank(), world.size());

    let mut sum = 0;
    world.all_reduce_into(&rank, &mut sum, SystemOperation::sum());
    assert_eq!(sum, size * (size - 1) / 2);

    let (left, right) = ((rank + size - 1) % size, (rank + 1) % size);
    let message = [rank; 3];
    mpi::request::scope(|scope| {
        let sending = world.process_at_rank(right).immediate_send(scope, &message);
        let (received, status) = world.any_process().receive_vec::<i32>();
        assert_eq!((received, status.source_rank()), (vec![left; 3], left));
        sending.wait();
    });

    let library = mpi::environment::library_version().expect("it is text");
    println!("rank {rank} of {size} on {library}");
}
