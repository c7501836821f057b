//! The transport between hosts: RDMA if every rank can open it, and TCP otherwise.

#[cfg_attr(feature = "ibverbs", path = "verbs.rs")]
#[cfg_attr(not(feature = "ibverbs"), path = "absent.rs")]
mod rdma;

use eager_rndv::Peer;
use mpi_transports::Either;
use mpi_transports::tcp::{self, Interfaces, Tcp};
use rustix::process::{Resource, getrlimit, setrlimit};

use super::Launcher;
use super::startup::{refuse, warn};
use crate::settings::{Path, Settings, suggest};
use crate::{Error, Result};

pub(super) type Network = Either<rdma::Rdma, Tcp>;

/// What a rank's report on RDMA begins with. Its address follows, or else its problem.
const OPENED: u8 = 0;
const UNUSABLE: u8 = 1;
const NO_HARDWARE: u8 = 2;

/// Launchers limit the size of a value.
const LONGEST_PROBLEM: usize = 400;

/// Swaps addresses with every rank. Connections come later, on demand.
pub(super) fn open(launcher: &mut Launcher, settings: &Settings, hosts: bool) -> Result<Network> {
    let mut problem = "the job spans hosts, and TENON_TRANSPORTS allows only shm".to_owned();
    if settings.allows(Path::Rdma) {
        let reports;
        (problem, reports) = match open_rdma(launcher, settings)? {
            Ok(rdma) => return Ok(Either::Left(Box::new(rdma))),
            Err(failure) => failure,
        };
        let expected = settings.rdma_device.is_some() || reports.iter().any(|&r| r != NO_HARDWARE);
        if expected && settings.allows(Path::Tcp) && launcher.rank() == 0 {
            warn(format_args!(
                "using TCP, which is slower than RDMA, because {problem}. `tenon-info` on that \
                 rank's host says more; TENON_TRANSPORTS=shm,tcp hides this"
            ));
        }
    }
    if !settings.allows(Path::Tcp) {
        let error = Error::startup("reach every rank")(problem);
        return Err(refuse(launcher, 0, error));
    }
    open_tcp(launcher, settings, hosts).map(|tcp| Either::Right(Box::new(tcp)))
}

/// The inner error is the first rank's problem, with how every report began.
fn open_rdma(
    launcher: &mut Launcher,
    settings: &Settings,
) -> Result<Result<rdma::Rdma, (String, Vec<u8>)>> {
    let me = Peer(launcher.rank());
    let opened = rdma::open(me, settings);
    let report = match &opened {
        Ok((_, address)) => [&[OPENED], &address[..]].concat(),
        Err(problem) => {
            let devices = std::fs::read_dir("/sys/class/infiniband");
            let present = devices.is_ok_and(|mut devices| devices.next().is_some());
            failure_report(if present { UNUSABLE } else { NO_HARDWARE }, problem)
        }
    };
    let reports = launcher.exchange("tenon-rdma", &report)?;
    if let Some((rank, problem)) = first_failure(&reports) {
        let problem = format!("rank {rank} cannot use RDMA: {problem}");
        return Ok(Err((problem, reports.iter().map(|r| r[0]).collect())));
    }
    let (mut rdma, _) = opened.expect("our own report is among them");
    for (peer, address) in addresses(me, &reports) {
        rdma::add_peer(&mut rdma, peer, address).map_err(Error::startup("set up RDMA"))?;
    }
    Ok(Ok(rdma))
}

fn open_tcp(launcher: &mut Launcher, settings: &Settings, spans_hosts: bool) -> Result<Tcp> {
    let me = Peer(launcher.rank());
    let mut config = settings.tcp.clone();
    if !spans_hosts {
        config.interfaces = Interfaces::loopback();
    }
    let opened = Tcp::open(me, &config);
    let report = match &opened {
        Ok(tcp) => [vec![OPENED], tcp.address()].concat(),
        Err(error) => failure_report(UNUSABLE, &explain(error)),
    };
    // The addresses hold the ranks' secrets, which go nowhere else.
    let reports = launcher.exchange("tenon-tcp", &report)?;
    if let Some((rank, problem)) = first_failure(&reports) {
        let error = Error::startup("listen for TCP")(problem);
        return Err(refuse(launcher, rank, error));
    }
    let mut tcp = opened.expect("our own report is among them");
    for (peer, address) in addresses(me, &reports) {
        (tcp.add_peer(peer, address)).map_err(Error::startup("set up TCP"))?;
    }
    allow_sockets(reports.len() as u64);
    Ok(tcp)
}

fn explain(error: &tcp::Error) -> String {
    let tcp::Error::NoInterface(wanted) = error else {
        return error.to_string();
    };
    let found = Interfaces::External.find().unwrap_or_default();
    let guess = match wanted {
        Interfaces::Named(typo) => suggest(typo, found.iter().map(|(name, _)| &name[..])),
        _ => String::new(),
    };
    format!("{error} (`tenon-info` lists what TENON_TCP_IFACE may be){guess}")
}

/// Raises the soft limit on descriptors, if the sockets of a job this size could crowd the program.
fn allow_sockets(ranks: u64) {
    let mut limit = getrlimit(Resource::Nofile);
    // While calls cross, a peer takes two.
    let sockets = 2 * ranks;
    if let Some(soft) = limit.current.filter(|&soft| sockets > soft / 4) {
        limit.current = Some((soft + sockets).min(limit.maximum.unwrap_or(u64::MAX)));
        // If this fails and they do run out, the transport says so.
        let _ = setrlimit(Resource::Nofile, limit);
    }
}

fn failure_report(kind: u8, problem: &str) -> Vec<u8> {
    let problem = &problem[..problem.floor_char_boundary(LONGEST_PROBLEM)];
    [&[kind], problem.as_bytes()].concat()
}

fn first_failure(reports: &[Vec<u8>]) -> Option<(u32, String)> {
    let (rank, report) = (0..).zip(reports).find(|(_, report)| report[0] != OPENED)?;
    Some((rank, String::from_utf8_lossy(&report[1..]).into_owned()))
}

fn addresses(me: Peer, reports: &[Vec<u8>]) -> impl Iterator<Item = (Peer, &[u8])> {
    let all = (0..).map(Peer).zip(reports.iter().map(|r| &r[1..]));
    all.filter(move |&(peer, _)| peer != me)
}

/// The counters, to be called once the transport is dropped.
pub(super) fn stats(network: &Network) -> Box<dyn FnOnce() -> Vec<String>> {
    match network {
        Either::Left(rdma) => Box::new(rdma::stats(rdma)),
        Either::Right(tcp) => {
            let tcp = tcp.counters();
            let line = stats_line!("tcp_", tcp: connections, strangers, frames_sent, bytes_sent, batches, spills, bytes_written);
            Box::new(|| vec![line])
        }
    }
}
