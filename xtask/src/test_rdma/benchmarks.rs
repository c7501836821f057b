//! Some of the prebuilt OSU and Intel benchmarks, at sizes that suit an emulated CPU.

use anyhow::Result;

use super::job::Job;
use crate::install::Installation;
use crate::prebuilt::{Benchmark, Imb, Osu};
use crate::suite::Suite;

/// What shows that large messages went by rendezvous, through the registration cache.
const RENDEZVOUS: &[&str] = &["rdma_bytes_read", "regcache_hits"];

/// Each program, its largest size, its ranks, and counters that it must raise.
const OSU: [(&str, u64, usize, &[&str]); 9] = [
    ("pt2pt/osu_latency", 1 << 20, 2, RENDEZVOUS),
    ("collective/osu_allreduce", 512 << 10, 3, RENDEZVOUS),
    ("one-sided/osu_put_bw", 64 << 10, 2, &[]),
    // The quick part ends here.
    ("pt2pt/osu_bw", 64 << 10, 2, RENDEZVOUS),
    ("collective/osu_alltoall", 256 << 10, 3, RENDEZVOUS),
    ("collective/osu_ibcast", 256 << 10, 3, RENDEZVOUS),
    (
        "one-sided/osu_get_latency",
        1 << 20,
        2,
        &["rdma_bytes_read"],
    ),
    ("one-sided/osu_acc_latency", 16 << 10, 2, &[]),
    ("one-sided/osu_cas_latency", 4, 2, &[]),
];
const QUICK_OSU: usize = 3;

const IMB: [(&str, &[&str]); 3] = [
    ("IMB-MPI1", &[]),
    (
        "IMB-NBC",
        &["Iallreduce_pure", "Ialltoall_pure", "Ibarrier_pure"],
    ),
    (
        "IMB-RMA",
        &["All_put_all", "All_get_all", "Accumulate", "Fetch_and_op"],
    ),
];

pub(super) fn cases(suite: &mut Suite, tenon: &Installation) {
    let full = suite.full;
    let programs = if full { &OSU[..] } else { &OSU[..QUICK_OSU] };
    let named = programs
        .iter()
        .map(|row| (format!("osu/{}, {} ranks", row.0, row.2), row));
    suite.side_by_side(named, |&(name, largest, ranks, counters)| {
        let sizes = if full {
            4..=largest
        } else {
            largest / 4..=largest / 2
        };
        run(tenon, &Osu::new(name, sizes), ranks, counters)
    });

    let named = IMB
        .iter()
        .filter(|_| full)
        .map(|row| (format!("imb/{}", row.0), row));
    suite.side_by_side(named, |&(name, only)| {
        // Fetch_and_op runs only at its own size, of 4 bytes, and on 2 ranks.
        let (exponents, ranks) = if name == "IMB-RMA" {
            ("2:17", 2)
        } else {
            ("12:17", 3)
        };
        run(
            tenon,
            &Imb {
                name,
                only,
                exponents,
            },
            ranks,
            &["rdma_bytes_read"],
        )
    });
}

fn run(
    tenon: &Installation,
    benchmark: &impl Benchmark,
    ranks: usize,
    counters: &[&str],
) -> Result<()> {
    benchmark.run(tenon, ranks, |words| {
        let outcome = Job::new(tenon, ranks).run(words)?;
        counters
            .iter()
            .try_for_each(|counter| outcome.expect_some(counter))?;
        Ok(outcome.stdout)
    })
}
