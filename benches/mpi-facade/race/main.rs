//! The race's program on the Rust API, for two ranks on one host. It takes the same orders as
//! `compare/program/main.c`, and does the same work, so that the two interfaces can be compared.

mod host;
mod payload;
mod workloads;

use std::error::Error;
use std::io::{BufRead, BufReader, Write};
use std::net::TcpStream;
use std::time::Instant;

use mpi_facade::{Comm, Mpi};

use host::Court;
use workloads::Racer;

type Result<T> = std::result::Result<T, Box<dyn Error>>;

fn main() -> Result<()> {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let ["-c", cpus, "-d", driver] = arguments.iter().map(String::as_str).collect::<Vec<_>>()[..]
    else {
        return Err("usage: race -c CPU,CPU -d HOST:PORT".into());
    };
    Ok(Mpi::default().run(|world| serve(world, cpus, driver))?)
}

fn serve(world: &Comm, cpus: &str, driver: &str) -> Result<()> {
    let cpu = cpus.split(',').nth(world.rank().0 as usize);
    host::pin(cpu.ok_or("each rank needs a CPU")?.parse()?)?;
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
            let start = Instant::now();
            let operations = workload(&mut racer, size, repeats)?;
            let seconds = start.elapsed().as_secs_f64();
            let faults = host::page_faults() - faults;
            let after = court.crossing(world)?;
            answer += &format!("{seconds} {operations} {faults} {before} {after} ");
            before = after;
        }
        (&driver).write_all((answer + "\n").as_bytes())?;
    }
    Ok(())
}
