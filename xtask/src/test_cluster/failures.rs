//! Jobs that go wrong: how soon they end, what they say, and what they leave behind.

use std::thread;
use std::time::{Duration, Instant, UNIX_EPOCH};

use anyhow::{Context, Result, ensure};
use rustix::process::{Signal, kill_process};

use super::cluster::{Cluster, EIGHT_RANKS, VALIDATED};
use super::running::{Ended, Running};
use crate::command::Run;
use crate::suite::Suite;

const KILLED: &str = "rank 5 was killed by signal 9";
const PROMPTLY: Duration = Duration::from_secs(2);

pub(super) fn cases(suite: &mut Suite, cluster: &Cluster) {
    let repeats = if suite.full { 5 } else { 1 };
    for phase in ["start-up", "eager", "rendezvous", "collective", "finalize"] {
        for (place, options, host) in [
            ("4 hosts", EIGHT_RANKS, "node3"),
            ("1 host", "-n 8", "head"),
        ] {
            suite.case(&format!("death/in {phase}, {place}"), || {
                // Which news arrives first is a race, so it is run often.
                (0..repeats).try_for_each(|_| {
                    let ended =
                        Ended::of(&mut cluster.mpiexec(&format!("{options} ./job die {phase}")))?;
                    ended.failed(137, &format!("{host}: {KILLED}"))?;
                    let delay =
                        UNIX_EPOCH.elapsed()?.as_secs_f64() - ended.stdout.trim().parse::<f64>()?;
                    ensure!(
                        delay < PROMPTLY.as_secs_f64(),
                        "the job ended {delay:.1} s after the death"
                    );
                    cluster.is_clean_within(PROMPTLY)
                })
            });
        }
    }
    suite.case("death/waiting calls return an error", || {
        let ended = Ended::of(&mut cluster.job("outlive"))?;
        ended.failed(137, &format!("node3: {KILLED}"))?;
        ensure!(
            ended.stdout.matches("got an error").count() == 7,
            "{}",
            ended.stdout
        );
        Ok(())
    });
    suite.case("death/an abort and an exit without finalize", || {
        Ended::of(&mut cluster.job("abort"))?
            .failed(42, "node3: rank 5 aborted the job with code 42")?;
        Ended::of(&mut cluster.job("leave"))?
            .failed(1, "node3: rank 5 exited without finalizing")?;
        cluster.is_clean_within(PROMPTLY)
    });
    suite.case("launcher/SIGKILL leaves nothing", || {
        Running::until_released(cluster, EIGHT_RANKS)?.signal(Signal::KILL)?;
        cluster.is_clean_within(PROMPTLY)
    });
    suite.case("launcher/SIGTERM is passed on and leaves nothing", || {
        let job = Running::until_released(cluster, EIGHT_RANKS)?;
        job.signal(Signal::TERM)?;
        job.finish()?
            .failed(143, "the job was ended by signal 15")?;
        cluster.is_clean_within(PROMPTLY)
    });
    suite.case("hang/the timeout explains a deadlock", || {
        Ended::of(&mut cluster.mpiexec(&format!("-timeout 4 {EIGHT_RANKS} ./job deadlock")))?
            .complained(&[
                "rank 0 on node1 waits in MPI's start-up or finalize for ranks 1-4\n",
                "rank 1 on node1 waits to receive from rank 2 with tag 7\n",
                "rank 2 on node2 waits to send to rank 3 with tag 8\n",
                "rank 3 on node2 waits in barrier (the group's collective number 0); to receive",
                "rank 4 on node3 does not answer",
                "A cycle of waits: rank 1 → rank 2 → rank 3 → rank 1\n",
                "did not end within its timeout",
            ])
    });

    // The full suite checks the default bound, and outlasts every timeout of the transports.
    let (options, bound, pause) = if suite.full {
        ("", 10, 30)
    } else {
        ("-contact-timeout 3 -x TENON_TCP_TIMEOUT=5", 3, 8)
    };
    let options = format!("{options} {EIGHT_RANKS} -timeout 120");
    suite.case("liveness/a stopped rank is not declared dead", || {
        let job = Running::until_released(cluster, &format!("{options} -x TRAFFIC=heavy"))?;
        kill_process(job.ranks[5], Signal::STOP)?;
        thread::sleep(Duration::from_secs(pause));
        kill_process(job.ranks[5], Signal::CONT)?;
        job.release(cluster)?.printed(VALIDATED)
    });
    suite.case("liveness/a partition ends the job on both sides", || {
        let job = Running::until_released(cluster, &options)?;
        let link = |state| {
            cluster
                .command("ip")
                .args(["link", "set", "node3", state])
                .run()
        };
        link("down")?;
        let outcome = ends_by_partition(cluster, job, Duration::from_secs(bound));
        link("up").and(outcome)
    });
    for traffic in ["idle", "heavy"] {
        suite.case(
            &format!("liveness/a partition between {traffic} ranks that spares ssh"),
            || {
                let options = format!("{EIGHT_RANKS} -x TENON_TCP_TIMEOUT=2 -x TRAFFIC={traffic}");
                let job = Running::until_released(cluster, &options)?;
                cluster.isolate_hosts(true)?;
                let (start, ended) = (Instant::now(), job.finish());
                cluster.isolate_hosts(false)?;
                let ended = ended?;
                // A rank that hears of it from its neighbour in a collective may be the first to abort.
                (ended.complained(&["aborted the job", "down or cut off"])).or_else(|_| {
                    ended.complained(&["aborted the job", "could not reach another rank"])
                })?;
                ensure!(
                    start.elapsed() < Duration::from_secs(4) + PROMPTLY,
                    "the job took {:?} to end",
                    start.elapsed()
                );
                cluster.is_clean_within(PROMPTLY)
            },
        );
    }
}

fn ends_by_partition(cluster: &Cluster, job: Running, bound: Duration) -> Result<()> {
    let start = Instant::now();
    job.finish()?.failed(
        1,
        &format!("node3: no contact with ranks 4-5: no answer for {bound:?}"),
    )?;
    let left = (bound + PROMPTLY).checked_sub(start.elapsed());
    cluster.is_clean_within(
        left.with_context(|| format!("the job took {:?} to end", start.elapsed()))?,
    )
}
