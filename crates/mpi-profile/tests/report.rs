//! Made-up jobs on a clock of the test's own.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use mpi_profile::{Findings, Recorder, Report};

const MS: u64 = 1_000_000;

/// A rank whose time passes only when it says so.
struct Rank {
    recorder: Recorder,
    now: Arc<AtomicU64>,
}

impl Rank {
    fn pass(&self, nanos: u64) {
        self.now.fetch_add(nanos, Relaxed);
    }

    #[inline(never)]
    fn wait(&self, function: &'static str, nanos: u64, peer: Option<u32>) {
        let _call = self.recorder.enter(function);
        self.recorder.idle();
        self.pass(nanos);
        self.recorder.idle();
        self.recorder.busy(peer);
    }
}

fn record(number: u32, size: u32, host: &str, program: impl Fn(u32, &Rank)) -> Vec<u8> {
    let now = Arc::new(AtomicU64::new(1_700_000_000_000 * MS + 12345));
    let clock = now.clone();
    let rank = Rank {
        recorder: Recorder::with_clock(number, size, move || clock.load(Relaxed)),
        now,
    };
    program(number, &rank);
    rank.recorder.finish(host)
}

fn job(size: u32, host: &str, program: impl Fn(u32, &Rank)) -> Findings {
    let mut report = Report::new(size);
    (0..size).for_each(|number| report.add(&record(number, size, host, &program)).unwrap());
    report.analyse()
}

#[track_caller]
fn has(text: &str, parts: &[&str]) {
    let squeezed = Vec::from_iter(text.split_whitespace()).join(" ");
    (parts.iter()).for_each(|part| assert!(squeezed.contains(part), "no {part:?} in\n{text}"));
}

#[test]
fn waits_are_followed_along_a_chain_to_the_slow_rank() {
    // Each waits for the next, and only the last computes for long. The job outlasts the room for samples.
    let findings = job(4, "node7", |number, rank| {
        for _ in 0..300 {
            rank.pass(if number == 3 { 100 * MS } else { 20 * MS });
            rank.wait(
                "MPI_Recv",
                if number == 3 { 0 } else { 80 * MS },
                Some(number + 1),
            );
        }
    });
    has(
        &findings.to_string(),
        &[
            "4 ranks for 30 s",
            "computing 40.0% 6 s (rank 0) 30 s (rank 3)",
            "waiting 60.0% 0 ns (rank 3) 24 s (rank 2)",
            "waited most for rank 3 on node7: 100.0% of all waiting",
            "computing before MPI_Recv in",
            "wait (report.rs:",
        ],
    );
}

#[test]
fn a_rank_that_waits_as_often_as_it_delays_is_blamed_only_for_the_delays() {
    let findings = job(2, "a", |number, rank| {
        for (slow, nanos) in [(0, 300 * MS), (1, 100 * MS)].repeat(10) {
            match number == slow {
                true => (rank.pass(nanos), rank.wait("MPI_Barrier", 0, None)),
                false => ((), rank.wait("MPI_Barrier", nanos, Some(slow))),
            };
        }
    });
    has(&findings.to_string(), &["rank 0 on a: 75.0%"]);
}

#[test]
fn loops_of_tests_and_early_finishers_wait_too() {
    let findings = job(3, "a", |number, rank| match number {
        0 => {
            for _ in 0..1000 {
                let _call = rank.recorder.enter("MPI_Test");
                rank.pass(MS);
                rank.recorder.missed();
            }
            rank.recorder.busy(Some(2));
        }
        1 => {}
        _ => rank.pass(1000 * MS),
    });
    has(
        &findings.to_string(),
        &[
            "waiting 66.7%",
            "rank 2 on a: 100.0%",
            "before MPI_Finalize",
        ],
    );
}

#[test]
fn ranks_that_wait_for_each_other_blame_the_messages() {
    let findings = job(2, "a", |number, rank| {
        rank.wait("MPI_Sendrecv", 50 * MS, Some(1 - number))
    });
    has(
        &findings.to_string(),
        &["100.0% of the waiting was for no late rank"],
    );
}

#[test]
fn other_ranks_messages_and_other_threads_calls_do_not_hide_a_wait() {
    let findings = job(3, "a", |number, rank| {
        let _call = (number == 0).then(|| rank.recorder.enter("MPI_Recv"));
        for _ in 0..50 {
            rank.recorder.idle();
            rank.pass(10 * MS);
            std::thread::scope(|scope| {
                _ = scope.spawn(|| drop(rank.recorder.enter("MPI_Comm_rank")))
            });
            rank.recorder.idle();
            rank.recorder.interrupted(2);
        }
        rank.recorder.busy(Some(1));
    });
    has(
        &findings.to_string(),
        &["500 ms (rank 0)", "rank 1 on a: 100.0%"],
    );
}

#[test]
fn a_record_stays_small_however_long_the_job() {
    let bytes = record(0, 100_000, "a", |_, rank| {
        for call in 0..20_000 {
            rank.recorder.sent(call, call as usize);
            rank.wait("MPI_Recv", u64::from(call) * MS, Some(call));
        }
    });
    assert!(bytes.len() < 5000, "{}", bytes.len());
}

#[test]
fn the_page_and_the_timeline_keep_names_as_text() {
    let name = "</td><script>\"&";
    let findings = job(2, name, |number, rank| {
        rank.recorder.sent(1 - number, 3000 << number);
        rank.pass(u64::from(number) * 9 * MS);
        rank.wait(name, u64::from(1 - number) * 9 * MS, Some(1));
    });
    let page = findings.page(name);
    assert!(!page.contains("<script"));
    has(
        &page,
        &[
            "&lt;script&gt;",
            "rank 1 → rank 0: 5.86 KiB in 1 messages",
            "2 KiB to under 4 KiB",
        ],
    );

    let mut timeline = Vec::new();
    findings.write_timeline(&mut timeline).unwrap();
    let events: Vec<serde_json::Value> = serde_json::from_slice(&timeline).unwrap();
    let calls = events.iter().filter(|event| event["name"] == name);
    let calls = Vec::from_iter(
        calls.map(|call| [&call["ts"], &call["dur"]].map(|it| it.as_f64().unwrap())),
    );
    assert_eq!(calls, [[0.0, 9000.0], [9000.0, 0.0]]);
}

#[test]
fn missing_and_malformed_records_are_left_out() {
    let mut report = Report::new(3);
    assert!(report.add(b"junk").is_err() && report.add(&record(3, 4, "a", |_, _| {})).is_err());
    report
        .add(&record(1, 3, "a", |_, rank| {
            rank.wait("MPI_Recv", 5 * MS, Some(2))
        }))
        .unwrap();
    has(&report.analyse().to_string(), &["1 of 3 ranks for 5 ms"]);
}
