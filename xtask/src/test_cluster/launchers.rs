//! Jobs that start and end well, under each launcher.

use std::fs::{self, File};
use std::path::Path;

use anyhow::{Context, ensure};

use super::cluster::{Cluster, EIGHT_RANKS, VALIDATED};
use super::running::Ended;
use crate::command::Run;
use crate::suite::Suite;

pub(super) fn cases(suite: &mut Suite, cluster: &Cluster, hydra: &Path) {
    ssh_cases(suite, cluster);
    let under_hydra = |mode| {
        let options = format!("-iface switch {EIGHT_RANKS} -launcher-exec");
        let mut command = cluster.command(hydra);
        command
            .args(options.split(' '))
            .arg(cluster.path("bin/ssh"))
            .args(["./job", mode]);
        Ended::of(&mut command)
    };
    suite.case("hydra/8 ranks on 4 hosts", || {
        under_hydra("validate")?.printed(VALIDATED)
    });
    suite.case("hydra/an address is fetched inside a barrier", || {
        under_hydra("late")?.printed("answered\n")
    });

    for setting in ["TENON_STATS=yes", "TENON_STAT=1", "TENON_TCP_IFACE=eth9"] {
        suite.case(&format!("settings/{setting} is reported once"), || {
            let (name, value) = setting.split_once('=').context("a setting has a value")?;
            let ended = Ended::of(cluster.job("brief").env(name, value))?;
            ensure!(
                ended.stderr.lines().count() == 1 && ended.stderr.contains(name),
                "{ended:?}"
            );
            Ok(())
        });
    }

    let jobs = if suite.full { 1000 } else { 100 };
    suite.case(&format!("scale/{jobs} short jobs in a row"), || {
        (0..jobs).try_for_each(|job| {
            // Every tenth crosses the network.
            let place = if job % 10 == 0 {
                "-hosts head:2,node1:2"
            } else {
                "-n 4"
            };
            let ended = Ended::of(&mut cluster.mpiexec(&format!("{place} ./job brief")))?;
            ended.printed("").with_context(|| format!("job {job}"))
        })
    });
    suite.case("scale/all-to-all of 128 ranks on one host", || {
        let printed = cluster.mpiexec("-n 128 ./job memory").read()?;
        ensure!(printed.stdout.ends_with("per rank\n"), "{}", printed.stdout);
        print!("{}: ", printed.stdout.trim());
        Ok(())
    });
}

fn ssh_cases(suite: &mut Suite, cluster: &Cluster) {
    suite.case("ssh/8 ranks on 4 hosts", || {
        Ended::of(&mut cluster.job("validate"))?.printed(VALIDATED)
    });
    suite.case("ssh/host file with CRLF, comments and blank lines", || {
        let text = "# rack 1\r\nnode1:2\r\n\r\nnode2 slots=2 # spare\r\n  node3\r\nnode3\r\nnode4\tslots=2";
        fs::write(cluster.path("hostfile"), text)?;
        Ended::of(&mut cluster.mpiexec("-hostfile hostfile ./job validate"))?.printed(VALIDATED)
    });
    suite.case("ssh/arguments and environment arrive unchanged", || {
        let awkward = "a 'b' \"c\" $HOME `d` \\ ; *\n";
        let mut command = cluster.mpiexec("-H node2 sh -c");
        command
            .args([
                r#"printf '[%s]' "$(hostname)" "$@" "$VALUE""#,
                "sh",
                awkward,
                "",
            ])
            .env("VALUE", awkward);
        Ended::of(&mut command)?.printed(&format!("[node2][{awkward}][][{awkward}]"))
    });
    suite.case("ssh/stdin reaches rank 0 whole", || {
        let text: String = (0..1_000_000).map(|line| format!("{line}\n")).collect();
        fs::write(cluster.path("input"), &text)?;
        let mut command = cluster.mpiexec(&format!("{EIGHT_RANKS} cat"));
        let output = command.stdin(File::open(cluster.path("input"))?).output()?;
        ensure!(
            output.status.success() && output.stdout == text.as_bytes(),
            "{} bytes came back",
            output.stdout.len()
        );
        Ok(())
    });
    suite.case("ssh/lines are never torn", || {
        let mut command = cluster.mpiexec(&format!("{EIGHT_RANKS} -l sh -c"));
        let printed = command
            .arg("yes $(printf %0777d $PMI_RANK) | head -n 2000")
            .read()?;
        for rank in 0..8 {
            let line = format!("[{rank}] {rank:0777}");
            let count = printed
                .stdout
                .lines()
                .filter(|printed| *printed == line)
                .count();
            ensure!(count == 2000, "{count} whole lines from rank {rank}");
        }
        Ok(())
    });
    suite.case("ssh/never waits at a prompt", || {
        for (option, complaint) in [
            (
                "UserKnownHostsFile=/dev/null",
                "Host key verification failed",
            ),
            ("PubkeyAuthentication=no", "Permission denied"),
        ] {
            let ended = Ended::of(
                cluster
                    .mpiexec("-H node1 -ssh")
                    .args([&format!("ssh -o {option}"), "true"]),
            )?;
            ended.failed(
                1,
                "node1: no contact with rank 0: ssh must log in without a prompt",
            )?;
            ended.complained(&[complaint])?;
        }
        Ok(())
    });
}
