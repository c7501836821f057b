//! Solves the heat equation on the unit square, and checks the answer.
//!
//! The edges are held at zero and the plate starts as `sin(πx) sin(πy)`, so it
//! keeps that shape and decays as `exp(-2π²t)`. Each rank owns a band of rows.
//!
//! `cargo run --release --example heat` starts 4 ranks; `mpiexec -n N` starts N.

use std::error::Error;
use std::f64::consts::PI;

use mpi_facade::op::Max;
use mpi_facade::{Axis, Comm, Mpi, Rank, Tag};

/// Points along each side, edges included.
const SIDE: usize = 258;
const SPACING: f64 = 1.0 / (SIDE - 1) as f64;
/// The explicit scheme is stable up to a quarter.
const COURANT: f64 = 0.2;
const TIME_STEP: f64 = COURANT * SPACING * SPACING;
const STEPS: usize = 20_000;
/// The scheme is second order in space.
const TOLERANCE: f64 = SPACING * SPACING;

type Row = [f64; SIDE];

fn exact(row: usize, time: f64) -> Row {
    let wave = |index: usize| (PI * index as f64 * SPACING).sin();
    std::array::from_fn(|column| wave(row) * wave(column) * (-2.0 * PI * PI * time).exp())
}

/// Advances all but the first and last rows, which are the neighbours' or the edge.
fn diffuse(now: &[Row], next: &mut [Row]) {
    for ([above, row, below], next) in now.array_windows().zip(&mut next[1..]) {
        for x in 1..SIDE - 1 {
            next[x] =
                row[x] + COURANT * (above[x] + below[x] + row[x - 1] + row[x + 1] - 4.0 * row[x]);
        }
    }
}

fn solve(world: &Comm) -> Result<(), Box<dyn Error>> {
    let (rank, ranks) = (world.rank().0 as usize, world.size() as usize);
    if ranks > SIDE - 2 {
        return Err(format!("{ranks} ranks cannot share {} rows", SIDE - 2).into());
    }
    let bands = world
        .grid([Axis {
            length: world.size(),
            periodic: false,
        }])?
        .expect("all ranks fit");
    let first_row = |rank| 1 + rank * (SIDE - 2) / ranks;
    let rows = first_row(rank)..first_row(rank + 1);
    let mut now: Vec<Row> = (rows.start - 1..=rows.end)
        .map(|row| exact(row, 0.0))
        .collect();
    let mut next = now.clone();
    let say = |line: String| {
        if world.rank() == Rank(0) {
            println!("{line}");
        }
    };

    say(format!(
        "heat equation on {SIDE} x {SIDE} points, {ranks} ranks"
    ));
    let mut worst = 0.0_f64;
    for step in 1..=STEPS {
        diffuse(&now, &mut next);
        std::mem::swap(&mut now, &mut next);

        let [above, own @ .., below] = &mut now[..] else {
            unreachable!("a band has three rows")
        };
        bands.shift_data(0, 1, &own[own.len() - 1], above, Tag(0))?;
        bands.shift_data(0, -1, &own[0], below, Tag(1))?;

        if step % (STEPS / 10) == 0 {
            let time = step as f64 * TIME_STEP;
            let (mut peak, mut error) = (0.0_f64, 0.0_f64);
            for (row, index) in own.iter().zip(rows.clone()) {
                for (value, expected) in row.iter().zip(exact(index, time)) {
                    peak = peak.max(*value);
                    // Unlike `f64::max`, this does not hide a NaN.
                    error = std::cmp::max_by(error, (value - expected).abs(), f64::total_cmp);
                }
            }
            let mut found = [peak, if error.is_nan() { f64::INFINITY } else { error }];
            world.allreduce_in_place(&mut found, Max)?;
            worst = worst.max(found[1]);
            say(format!(
                "step {step:5}  t = {time:.4}  peak {:.6}  error {:.2e}",
                found[0], found[1]
            ));
        }
    }

    if worst > TOLERANCE {
        return Err(format!("the error {worst:.2e} exceeds {TOLERANCE:.2e}").into());
    }
    say(format!(
        "ok: within {worst:.2e} of the analytic solution (tolerance {TOLERANCE:.2e})"
    ));
    Ok(())
}

fn main() -> mpi_facade::Result<()> {
    Mpi::with_ranks(4).run(solve)
}
