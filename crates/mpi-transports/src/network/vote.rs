//! Using a network only if every process of the job can open it.

use eager_rndv::Peer;
use rustix::process::{Resource, getrlimit, setrlimit};

use super::{Network, NetworkError};

/// What a process's report begins with. Its addresses follow, or else its problem.
const OPENED: u8 = 0;
const BROKEN: u8 = 1;
const ABSENT: u8 = 2;

/// Launchers limit the size of a value.
const LONGEST_PROBLEM: usize = 400;

/// Why one process could not open a network.
#[derive(Debug)]
pub struct Unusable {
    /// What is wrong, and how to fix it.
    pub problem: NetworkError,
    /// Whether the host simply has no such hardware, which is nobody's mistake.
    pub is_absent: bool,
}

/// Why a job cannot use a network. Every process gets the same.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Objection {
    /// The first process that could not open it.
    pub peer: Peer,
    /// What it said.
    pub problem: String,
    /// Whether no process has the hardware.
    pub is_absent: bool,
}

/// Swaps the outcome of opening a network with every process, and tells each end where its
/// counterparts are. A process may open several ends, as many as every other does, and the nth
/// talks to the nth. Connections come later, on demand.
///
/// `allgather` gives every process's bytes, by peer. Addresses may hold secrets, so it must go
/// nowhere else.
pub fn open_everywhere<N: Network, E: From<NetworkError>>(
    me: Peer,
    opened: Result<Vec<N>, Unusable>,
    allgather: impl FnOnce(&[u8]) -> Result<Vec<Vec<u8>>, E>,
) -> Result<Result<Vec<N>, Objection>, E> {
    let reports = allgather(&report(&opened))?;
    let reports = || {
        (0..)
            .map(Peer)
            .zip(reports.iter().filter_map(|r| r.split_first()))
    };
    if let Some((peer, (_, problem))) = reports().find(|&(_, (&kind, _))| kind != OPENED) {
        return Ok(Err(Objection {
            peer,
            problem: String::from_utf8_lossy(problem).into_owned(),
            is_absent: reports().all(|(_, (&kind, _))| kind == ABSENT),
        }));
    }
    let mut ends = opened.map_err(|unusable| unusable.problem)?;
    for (peer, (_, mut addresses)) in reports().filter(|&(peer, _)| peer != me) {
        for end in &mut ends {
            let malformed = || format!("peer {peer} published too few addresses").into();
            end.add_peer(peer, next_address(&mut addresses).ok_or_else(malformed)?)?;
        }
    }
    // While calls cross, a peer takes two sockets.
    allow_descriptors(2 * (reports().count() * ends.len()) as u64);
    Ok(Ok(ends))
}

fn report(opened: &Result<Vec<impl Network>, Unusable>) -> Vec<u8> {
    match opened {
        Ok(ends) => ends.iter().fold(vec![OPENED], |mut report, end| {
            let address = end.address();
            report.extend((address.len() as u32).to_le_bytes());
            report.extend(address);
            report
        }),
        Err(Unusable { problem, is_absent }) => {
            let (kind, problem) = (
                if *is_absent { ABSENT } else { BROKEN },
                problem.to_string(),
            );
            let problem = &problem[..problem.floor_char_boundary(LONGEST_PROBLEM)];
            [&[kind], problem.as_bytes()].concat()
        }
    }
}

fn next_address<'a>(addresses: &mut &'a [u8]) -> Option<&'a [u8]> {
    let len = u32::from_le_bytes(addresses.split_off(..4)?.try_into().ok()?);
    addresses.split_off(..len as usize)
}

/// Raises the soft limit on descriptors, if so many sockets could crowd the program.
fn allow_descriptors(sockets: u64) {
    let mut limit = getrlimit(Resource::Nofile);
    if let Some(soft) = limit.current.filter(|&soft| sockets > soft / 4) {
        limit.current = Some((soft + sockets).min(limit.maximum.unwrap_or(u64::MAX)));
        // If this fails and they do run out, the transport says so.
        let _ = setrlimit(Resource::Nofile, limit);
    }
}
