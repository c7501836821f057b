//! Each rank publishes a greeting and reads its neighbour's.
//!
//! Run it under any PMI-1 launcher. Run alone, it starts four ranks of itself.

use std::error::Error;

use mpi_launch::{Client, Job, Program};

fn main() -> Result<(), Box<dyn Error>> {
    let mut client = Client::from_env()?;
    if client.is_singleton() {
        return Ok(Job::new(Program::new(std::env::current_exe()?).ranks(4)).run()?);
    }
    let (rank, size) = (client.rank(), client.size());
    client.put(
        &format!("greeting/{rank}"),
        format!("hello from rank {rank}").as_bytes(),
    )?;
    client.barrier()?;
    let greeting = client.get(&format!("greeting/{}", (rank + 1) % size))?;
    println!(
        "rank {rank} of {size} read {:?}",
        String::from_utf8(greeting)?
    );
    Ok(client.finalize()?)
}
