//! The race's program on the Rust API, for two ranks on one host. It takes the same orders as
//! `compare/program/main.c`, and does the same work, so that the two interfaces can be compared.

mod host;
mod payload;
mod workloads;

use std::error::Error;
use std::io::{BufRead, BufReader, Write};
use std::net::TcpStream;
use std::time::Instant;

use mpi_facade::{Comm, Mpi, Rank};

use host::Court;
use workloads::{Racer, Workload};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

const USAGE: &str = "usage: race -c CPU,CPU WORKLOAD SIZE REPEATS, or race -c CPU,CPU -d HOST:PORT";

fn main() -> Result<()> {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let arguments: Vec<_> = arguments.iter().map(String::as_str).collect();
    let ["-c", cpus, ref orders @ ..] = arguments[..] else {
        return Err(USAGE.into());
    };
    Ok(Mpi::default().run(|world| {
        let cpu = cpus.split(',').nth(world.rank().0 as usize);
        host::pin(cpu.ok_or("each rank needs a CPU")?.parse()?)?;
        match *orders {
            ["-d", driver] => serve(world, driver),
            [name, size, repeats] => run_by_hand(world, name, size.parse()?, repeats.parse()?),
            _ => Err(USAGE.into()),
        }
    })?)
}

/// Seconds and operations. Not inlined, so that a profiler can be told to count this alone.
#[inline(never)]
fn timed(racer: &mut Racer, run: Workload, size: usize, repeats: usize) -> Result<(f64, usize)> {
    let start = Instant::now();
    let operations = run(racer, size, repeats)?;
    Ok((start.elapsed().as_secs_f64(), operations))
}

fn run_by_hand(world: &Comm, name: &str, size: usize, repeats: usize) -> Result<()> {
    let workload = workloads::find(name).ok_or("unknown workload")?;
    let mut racer = Racer::new(world);
    racer.enter_row(workload, size)?;
    workload(&mut racer, size, repeats / 8 + 1)?;
    world.barrier()?;
    let (seconds, operations) = timed(&mut racer, workload, size, repeats)?;
    if world.rank() == Rank(0) {
        let each = seconds / operations as f64 * 1e6;
        println!("{name} {size}: {each:.4} us each, {operations} operations");
    }
    Ok(())
}

fn serve(world: &Comm, driver: &str) -> Result<()> {
    let mut court = Court::new(world)?;
    let mut racer = Racer::new(world);
    let driver = TcpStream::connect(driver)?;
    let mut row = Default::default();
    for order in BufReader::new(&driver).lines() {
        let order = order?;
        let [name, size, "-", repeats, samples] = order.split(' ').collect::<Vec<_>>()[..] else {
            return Err(format!("a malformed order: {order}").into());
        };
        let workload = workloads::find(name).ok_or("unknown workload")?;
        let (size, repeats) = (size.parse()?, repeats.parse()?);
        if row != (name.to_owned(), size) {
            row = (name.to_owned(), size);
            racer.enter_row(workload, size)?;
        }
        let mut answer = String::new();
        let mut before = court.crossing(world)?;
        for _ in 0..samples.parse()? {
            let faults = host::page_faults();
            let (seconds, operations) = timed(&mut racer, workload, size, repeats)?;
            let faults = host::page_faults() - faults;
            let after = court.crossing(world)?;
            answer += &format!("{seconds} {operations} {faults} {before} {after} ");
            before = after;
        }
        (&driver).write_all((answer + "\n").as_bytes())?;
    }
    Ok(())
}
