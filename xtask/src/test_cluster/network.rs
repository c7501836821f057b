//! Who can reach a job. Every host also has the same `docker0` address, in all cases of the suite.

use std::fs;
use std::io::Write;
use std::net::{TcpStream, UdpSocket};
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};

use super::cluster::{Cluster, EIGHT_RANKS, VALIDATED};
use super::running::{Ended, Running};
use crate::command::Run;
use crate::suite::Suite;

pub(super) fn cases(suite: &mut Suite, cluster: &Cluster) {
    suite.case("network/junk and silent connections change nothing", || {
        let job = Running::until_released(cluster, EIGHT_RANKS)?;
        let mut ports = open_ports(cluster, &["-N", "node2"])?;
        ports.retain(|address| address.starts_with("10.77.0.2:"));
        ensure!(
            ports.len() == 2,
            "expected a port for each of two ranks: {ports:?}"
        );
        let noise: Vec<u8> = (0..100_000u32)
            .map(|at| (at.wrapping_mul(2_654_435_761) >> 24) as u8)
            .collect();
        let junk = [
            &b""[..],
            b"x",
            b"GET / HTTP/1.0\r\n\r\n",
            &[0; 64],
            &[0xff; 64],
            &noise,
        ];
        let mut held = Vec::new();
        for (port, junk) in ports
            .iter()
            .flat_map(|port| junk.repeat(20).into_iter().map(move |junk| (port, junk)))
        {
            let mut stream = TcpStream::connect(port)?;
            // The rank may hang up first.
            stream.write_all(junk).ok();
            held.push(stream);
        }
        job.release(cluster)?.printed(VALIDATED)
    });
    suite.case("network/a one-host job opens no port", || {
        let job = Running::until_released(cluster, "-n 8")?;
        let ports = open_ports(cluster, &[])?;
        ensure!(ports.is_empty(), "open: {ports:?}");
        job.release(cluster)?
            .printed(&format!("validated on{}\n", " head".repeat(8)))
    });
    suite.case("network/another user cannot open a job's memory", || {
        let job = Running::until_released(cluster, "-n 8")?;
        // A segment has no name, so /proc is the only way to it.
        let segments = fs::read_dir(format!("/proc/{}/map_files", job.ranks[0].as_raw_nonzero()))?;
        let is_segment = |path: &PathBuf| {
            fs::read_link(path).is_ok_and(|file| file.to_string_lossy().starts_with("/memfd:"))
        };
        let segment = segments
            .flatten()
            .map(|entry| entry.path())
            .find(is_segment)
            .context("the rank maps no segment")?;
        let read_as = |user| {
            Ended::of(
                cluster
                    .command("setpriv")
                    .args(["--reuid", user, "head", "-c0"])
                    .arg(&segment),
            )
        };
        read_as("root")?.printed("")?;
        read_as("nobody")?.complained(&["Permission denied"])?;
        ensure!(
            fs::read_dir("/dev/shm")?.next().is_none(),
            "the job has a file in /dev/shm"
        );
        job.release(cluster).map(drop)
    });
    suite.case("network/start-up asks no name server", || {
        let name_server = UdpSocket::bind("127.0.0.1:53")?;
        name_server.set_nonblocking(true)?;
        let mpiexec = cluster.mpiexec("");
        let script =
            r#"hostname unlisted && "$0" -n 2 ./job brief && "$0" -H unlisted,node1 ./job brief"#;
        cluster
            .command("unshare")
            .args(["--uts", "sh", "-c", script])
            .arg(mpiexec.get_program())
            .read()?;
        ensure!(
            name_server.recv(&mut [0; 512]).is_err(),
            "a name was looked up"
        );
        Ok(())
    });
}

/// The TCP and UDP addresses on which a job's processes listen, on the host that `options` tell `ss`.
fn open_ports(cluster: &Cluster, options: &[&str]) -> Result<Vec<String>> {
    let sockets = cluster
        .command("ss")
        .args(options)
        .arg("-Hltunp")
        .read()?
        .stdout;
    let ours = sockets.lines().filter(|line| {
        ["\"job\"", "\"mpiexec\"", "\"tenon-keeper\""]
            .iter()
            .any(|name| line.contains(name))
    });
    let port = |line: &str| line.split_whitespace().nth(4).map(String::from);
    ours.map(|line| port(line).with_context(|| format!("cannot read {line:?}")))
        .collect()
}
