//! Using a network only if every process of the job can open it.

use eager_rndv::Peer;
use rustix::process::{Resource, getrlimit, setrlimit};

use super::{AnyNetwork, Network, NetworkError, Provider, Site, Unusable};

/// What a process's report begins with. Its addresses follow, or else its problem.
const OPENED: u8 = 0;
const BROKEN: u8 = 1;
const ABSENT: u8 = 2;

/// Launchers limit the size of a value.
const LONGEST_PROBLEM: usize = 400;

/// Why a job cannot use a network. Every process gets the same.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("rank {peer} cannot use {network}: {problem}")]
pub struct Objection {
    /// The provider's name.
    pub network: &'static str,
    /// The first process that could not open it.
    pub peer: Peer,
    /// What that one said.
    pub problem: String,
    /// Whether no process has the hardware.
    pub is_absent: bool,
}

/// What a job's vote on its network came to.
#[derive(Default)]
pub struct Vote {
    /// The name of the network and this process's ends of it, unless none would do.
    pub chosen: Option<(&'static str, Vec<AnyNetwork>)>,
    /// The most telling reason why another was passed over.
    pub objection: Option<Objection>,
}

/// Opens the first of the `providers` that every process can open, and tells each end where its
/// counterparts are. Connections come later, on demand.
///
/// `allgather` gives every process's bytes, by peer, and is told which provider they are about.
/// Addresses may hold secrets, so they must go nowhere else.
pub fn choose_network(
    providers: Vec<Provider>,
    site: Site,
    mut allgather: impl FnMut(usize, &[u8]) -> Result<Vec<Vec<u8>>, NetworkError>,
) -> Result<Vote, NetworkError> {
    let mut vote = Vote::default();
    for (index, provider) in providers.into_iter().enumerate() {
        let network = provider.name;
        match open_everywhere(provider, site, |report| allgather(index, report))? {
            Ok(ends) => {
                tracing::info!(me = site.me.0, network, "chosen");
                vote.chosen = Some((network, ends));
                break;
            }
            // Missing hardware is no news beside a network that should have worked.
            Err(objection) if objection.is_absent && vote.objection.is_some() => {}
            Err(objection) => vote.objection = Some(objection),
        }
    }
    Ok(vote)
}

fn open_everywhere(
    mut provider: Provider,
    site: Site,
    allgather: impl FnOnce(&[u8]) -> Result<Vec<Vec<u8>>, NetworkError>,
) -> Result<Result<Vec<AnyNetwork>, Objection>, NetworkError> {
    let opened = (0..site.ends).map(|_| (provider.open)(site)).collect();
    let reports = allgather(&report(&opened))?;
    let reports = || {
        (0..)
            .map(Peer)
            .zip(reports.iter().filter_map(|r| r.split_first()))
    };
    if let Some((peer, (_, problem))) = reports().find(|&(_, (&kind, _))| kind != OPENED) {
        return Ok(Err(Objection {
            network: provider.name,
            peer,
            problem: String::from_utf8_lossy(problem).into_owned(),
            is_absent: reports().all(|(_, (&kind, _))| kind == ABSENT),
        }));
    }
    let mut ends = opened.map_err(|unusable| unusable.problem)?;
    for (peer, (_, mut addresses)) in reports().filter(|&(peer, _)| peer != site.me) {
        for end in &mut ends {
            let malformed = || format!("peer {peer} published too few addresses");
            end.add_peer(peer, next_address(&mut addresses).ok_or_else(malformed)?)?;
        }
    }
    // While calls cross, a peer takes two sockets.
    allow_descriptors(2 * (reports().count() * ends.len()) as u64);
    Ok(Ok(ends))
}

fn report(opened: &Result<Vec<AnyNetwork>, Unusable>) -> Vec<u8> {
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
