//! Which host each rank goes to, and how the hosts are reached.

use std::collections::{HashMap, HashSet};
use std::ffi::OsString;
use std::num::NonZeroU32;
use std::path::Path;
use std::time::Duration;

use mpi_affinity::Topology;
use mpi_launch::{Agent, Allocation, Cluster, Hosts, Level, MAX_RANKS, RankFile};

use crate::options::{HostFile, JobOptions, ProgramOptions, read_text};
use crate::policy::Policy;
use crate::{PROXY_FLAG, Result, refuse};

/// The number of ranks of each program, and the hosts of a job that has any.
pub(crate) struct Layout {
    pub(crate) ranks: Vec<u32>,
    /// The first program's, as they were given.
    pub(crate) offered: Option<Hosts>,
    /// Filling these slots in order puts each rank in its place.
    pub(crate) dealt: Option<Hosts>,
}

pub(crate) fn allocation(
    options: &JobOptions,
    programs: &[ProgramOptions],
) -> Result<Option<Allocation>> {
    let names_hosts = !programs[0].hosts.is_empty() || programs[0].hostfile.is_some();
    match Allocation::from_env() {
        _ if options.no_allocation => Ok(None),
        Err(_) if names_hosts => Ok(None),
        found => found.map_err(refuse),
    }
}

pub(crate) fn lay_out(
    options: &JobOptions,
    programs: &[ProgramOptions],
    allocation: Option<&Allocation>,
    policy: &mut Policy,
) -> Result<Layout> {
    let mut lists = programs.iter().map(named_by).collect::<Result<Vec<_>>>()?;
    let usual = (options.default_hostfile.as_ref().map(|file| &file.hosts))
        .or(allocation.map(|it| &it.hosts));
    let needs_hosts =
        policy.ranks_per.is_some() || policy.avoids_this_host || lists.iter().any(Option::is_some);
    lists[0] = (lists[0].take().or(usual.cloned())).or(needs_hosts.then(|| list(["localhost"])));
    let offered = lists[0].clone();
    if let Some(path) = policy.file.clone() {
        lists.fill(None);
        lists[0] = Some(read_map(&path, offered.as_ref(), policy)?);
    } else if !options.rankmap.is_empty() {
        let names = offered.as_ref().map_or(vec!["localhost"], Hosts::names);
        let names: Option<Vec<_>> = options
            .rankmap
            .iter()
            .map(|&index| names.get(index).copied())
            .collect();
        lists[0] =
            Some(list(names.ok_or_else(|| {
                refuse("-rankmap names more hosts than there are")
            })?));
    }
    let shape = |hosts: Option<Hosts>| hosts.map(|hosts| reshape(hosts, policy)).transpose();
    let lists = lists.into_iter().map(shape).collect::<Result<Vec<_>>>()?;

    let usual = lists[0]
        .as_ref()
        .filter(|_| programs.len() == 1)
        .map_or(1, Hosts::slots);
    let ranks = Vec::from_iter(programs.iter().map(|program| program.np.unwrap_or(usual)));
    let size: u64 = ranks.iter().copied().map(u64::from).sum();
    if policy.forbids_oversubscription {
        let unit = if policy.placement.counts_threads {
            Level::Thread
        } else {
            Level::Core
        };
        let slots = match lists[0] {
            Some(_) => lists
                .iter()
                .flatten()
                .map(|hosts| u64::from(hosts.slots()))
                .sum(),
            None => Topology::current()?.count(unit) as u64,
        };
        if size > slots {
            return Err(refuse(format!(
                "{size} ranks would oversubscribe the {slots} slots"
            )));
        }
    }
    // The job itself refuses one that is too large.
    let dealt = match lists[0].is_some() && size <= MAX_RANKS.into() {
        true => Some(deal(&lists, &ranks, policy)),
        false => lists[0].clone(),
    };
    Ok(Layout {
        ranks,
        offered,
        dealt,
    })
}

/// Beside a host file, a list chooses among its hosts, and may give them other slots.
fn named_by(program: &ProgramOptions) -> Result<Option<Hosts>> {
    let text = program.hosts.join(",");
    let chosen = (!program.hosts.is_empty())
        .then(|| text.parse::<Hosts>())
        .transpose();
    let chosen = chosen.map_err(|error| refuse(format!("invalid value for '-hosts': {error}")))?;
    let (Some(chosen), Some(HostFile { hosts: all, .. })) = (&chosen, &program.hostfile) else {
        return Ok(chosen.or(program.hostfile.clone().map(|file| file.hosts)));
    };
    let set = |hosts| HashSet::<_>::from_iter(Hosts::names(hosts));
    let (wanted, known) = (set(chosen), set(all));
    match chosen
        .names()
        .into_iter()
        .find(|name| !known.contains(name))
    {
        Some(name) => Err(refuse(format!("the host {name} is not in the host file"))),
        None if text.contains(':') => Ok(Some(chosen.clone())),
        None => all
            .only(|name| wanted.contains(name))
            .map(Some)
            .map_err(refuse),
    }
}

fn read_map(path: &Path, known: Option<&Hosts>, policy: &mut Policy) -> Result<Hosts> {
    let fault = |problem: &dyn std::fmt::Display| refuse(format!("{path:?}: {problem}"));
    let text = read_text(path).map_err(|error| fault(&error))?;
    if policy.is_sequential {
        return text.parse().map_err(|error| fault(&error));
    }
    let file = RankFile::parse(&text, known).map_err(|error| fault(&error))?;
    (
        policy.placement.pins_by_rank,
        policy.by_host,
        policy.ranks_per,
    ) = (file.pins, false, None);
    policy.numbers_across = None;
    Ok(file.hosts)
}

fn reshape(mut hosts: Hosts, policy: &Policy) -> Result<Hosts> {
    if policy.avoids_this_host {
        hosts = hosts
            .elsewhere()
            .map_err(|_| refuse("no rank is to run on this host, and there is no other"))?;
    }
    if policy.is_sequential {
        hosts = list(hosts.entries().map(|(name, _)| name));
    }
    let Some((ranks, part)) = policy.ranks_per else {
        return Ok(hosts);
    };
    // The other hosts are taken to be like this one.
    let parts = NonZeroU32::new(Topology::current()?.count(part) as u32).expect("a host has a CPU");
    Ok(hosts.with_slots_each(ranks.saturating_mul(parts)))
}

/// A program without hosts of its own goes on where the one before it stopped.
fn deal(lists: &[Option<Hosts>], ranks: &[u32], policy: &Policy) -> Hosts {
    let (mut names, mut next): (_, Box<dyn Iterator<Item = &str>>) =
        (Vec::new(), Box::new(std::iter::empty()));
    for (hosts, &count) in lists.iter().zip(ranks) {
        match hosts {
            Some(hosts) if policy.by_host => next = Box::new(hosts.deal_by_host()),
            Some(hosts) => next = Box::new(hosts.deal()),
            None => {}
        }
        let own = list(next.by_ref().take(count as usize));
        let mut numbered = match policy.numbers_across {
            Some(true) => Vec::from_iter(own.deal_by_host().take(count as usize)),
            _ => Vec::from_iter(own.deal().take(count as usize)),
        };
        if policy.numbers_across == Some(false) {
            let places = HashMap::<_, _>::from_iter(own.names().into_iter().zip(0..));
            numbered.sort_by_key(|name| places[name]);
        }
        names.extend(numbered.into_iter().map(String::from));
    }
    list(names.iter().map(String::as_str))
}

/// A slot for each of the `names`, which have been parsed before.
fn list<'a>(names: impl IntoIterator<Item = &'a str>) -> Hosts {
    let names = Vec::from_iter(names);
    let entries = names
        .chunk_by(|a, b| a == b)
        .map(|run| format!("{} slots={}\n", run[0], run.len()));
    String::from_iter(entries).parse().expect("they are names")
}

/// The way to `hosts` when no option says otherwise: the scheduler's, if they are all in its allocation.
pub(crate) fn usual_cluster(
    hosts: Hosts,
    allocation: Option<&Allocation>,
) -> std::io::Result<(Cluster, Agent)> {
    let holds_all = |allocation: &&Allocation| {
        let allocated = HashSet::<_>::from_iter(allocation.hosts.names());
        (hosts.elsewhere().iter().flat_map(Hosts::names)).all(|name| allocated.contains(name))
    };
    let agent = allocation
        .filter(holds_all)
        .map_or(Agent::Ssh, |allocation| allocation.agent);
    let cluster = Cluster {
        hosts,
        ssh: vec![agent.name().into()],
        proxy: vec![std::env::current_exe()?.into(), PROXY_FLAG.into()],
        contact_timeout: Duration::from_secs(10),
    };
    Ok((cluster, agent))
}

/// `None` if all ranks run here.
pub(crate) fn cluster(
    options: &JobOptions,
    hosts: Option<Hosts>,
    allocation: Option<&Allocation>,
    ignored: &mut Vec<String>,
) -> Result<Option<(Cluster, Agent)>> {
    let Some(hosts) = hosts.filter(|_| options.launcher.as_deref() != Some("fork")) else {
        return Ok(None);
    };
    let (usual, usual_agent) = usual_cluster(hosts, allocation)?;
    let split = |text: &Option<String>| {
        shlex::split(text.as_deref().unwrap_or_default())
            .ok_or_else(|| refuse("the -ssh command has an open quote"))
    };
    let mut command = split(&options.ssh)?;
    // Open MPI's setting may list alternatives, as in `ssh : rsh`.
    command.truncate(
        command
            .iter()
            .position(|word| word == ":")
            .unwrap_or(command.len()),
    );
    let program = command
        .first()
        .and_then(|program| program.rsplit('/').next());
    let agent = match (options.launcher.as_deref(), program) {
        (Some("slurm" | "srun"), _) | (_, Some("srun")) => Agent::Srun,
        (Some("rsh"), _) | (_, Some("rsh")) => Agent::Rsh,
        (Some("ssh"), _) | (None, Some(_)) => Agent::Ssh,
        (None, None) => usual_agent,
        (Some(other), _) => {
            ignored.push(format!("-launcher {other}"));
            command.clear();
            usual_agent
        }
    };
    command.extend(command.is_empty().then(|| agent.name().into()));
    // A debugger stops this process for as long as its user likes.
    let patience = crate::mpir::is_being_debugged().then_some(Duration::from_secs(1 << 30));
    let cluster = Cluster {
        ssh: command
            .into_iter()
            .chain(split(&options.ssh_args)?)
            .map(OsString::from)
            .collect(),
        contact_timeout: options
            .contact_timeout
            .or(patience)
            .unwrap_or(usual.contact_timeout),
        ..usual
    };
    Ok(Some((cluster, agent)))
}
