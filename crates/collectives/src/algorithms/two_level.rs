//! Within each host, then between one leader from each, so that data crosses the network once per
//! host. Every level runs whichever algorithm is cheapest there.
//!
//! On several hosts this defines the reduction tree: each host's ranks reduce by the tree of their
//! number, and then the hosts do, in the order of their lowest ranks. A non-commutative operation
//! does so only if every host's ranks are consecutive, and otherwise uses the flat tree.
//!
//! Cost: the sum of the levels' costs.

use super::{Family, Job};
use crate::builder::{Builder, Team};
use crate::region::{Blocks, packed};
use crate::{Rank, Region};

pub(crate) fn applies(b: &Builder<'_>, hosts: &[Vec<Rank>], family: Family, job: &Job<'_>) -> bool {
    if hosts.len() == b.size() {
        return false;
    }
    let consecutive = || hosts.iter().flatten().is_sorted();
    let wanted = || b.model.two_level(family, job.bytes);
    match (family, b.reduction) {
        (Family::Barrier | Family::Broadcast, _) => wanted(),
        (Family::Allgather, _) => consecutive() && wanted(),
        (Family::Reduce | Family::Allreduce | Family::ReduceScatter, Some(reduction)) => {
            // A reduce-scatter through one rank is slow, and worth it only to keep the tree.
            if reduction.may_reorder() {
                family != Family::ReduceScatter && wanted()
            } else {
                reduction.is_commutative() || consecutive()
            }
        }
        _ => false,
    }
}

/// This rank's two teams.
struct Levels<'a> {
    host: Team<'a>,
    /// The position of this host's leader in `host`.
    leader: usize,
    /// For each host its lowest rank, or the root.
    leaders: Vec<Rank>,
    host_number: usize,
    root_host: usize,
}

impl<'a> Levels<'a> {
    fn new(hosts: &'a [Vec<Rank>], me: usize, root: usize) -> Self {
        let locate = |rank: usize| {
            let found = hosts.iter().enumerate().find_map(|(host, ranks)| {
                Some((host, ranks.binary_search(&Rank(rank as u32)).ok()?))
            });
            found.expect("every rank has a host")
        };
        let ((host_number, me), (root_host, root)) = (locate(me), locate(root));
        let mut leaders: Vec<_> = hosts.iter().map(|ranks| ranks[0]).collect();
        leaders[root_host] = hosts[root_host][root];
        let members = &hosts[host_number];
        Self {
            host: Team {
                members: Some(members),
                size: members.len(),
                me,
                spans_hosts: false,
            },
            leader: if host_number == root_host { root } else { 0 },
            leaders,
            host_number,
            root_host,
        }
    }

    fn leads(&self) -> bool {
        self.host.me == self.leader
    }

    fn within(&self, b: &mut Builder<'_>, family: Family, job: Job<'_>) {
        super::solve(
            &mut b.with_team(self.host),
            family,
            &Job {
                root: self.leader,
                ..job
            },
        );
    }

    fn between(&self, b: &mut Builder<'_>, family: Family, job: Job<'_>) {
        if self.leads() {
            let team = Team {
                members: Some(&self.leaders),
                size: self.leaders.len(),
                me: self.host_number,
                spans_hosts: true,
            };
            super::solve(
                &mut b.with_team(team),
                family,
                &Job {
                    root: self.root_host,
                    ..job
                },
            );
        }
    }

    /// Reduces within the host into `partial`, and returns where the leader has the result.
    fn reduce_within(&self, b: &mut Builder<'_>, input: Region, partial: Region) -> Region {
        if self.host.size == 1 {
            return input;
        }
        self.within(b, Family::Reduce, Job::vector(input, partial));
        partial
    }

    /// Reduces everything at the root: into `output`, or else into scratch memory.
    fn reduce(&self, b: &mut Builder<'_>, input: Region, output: Option<Region>) -> Region {
        let stores = self.leads() && (self.host.size > 1 || self.host_number == self.root_host);
        let result = output.unwrap_or_else(|| b.scratch(if stores { input.len } else { 0 }));
        let held = self.reduce_within(b, input, result);
        self.between(b, Family::Reduce, Job::vector(held, result));
        result
    }
}

pub(crate) fn solve(b: &mut Builder<'_>, hosts: &[Vec<Rank>], family: Family, job: &Job<'_>) {
    let levels = Levels::new(hosts, b.me(), job.root);
    match family {
        Family::Reduce => {
            levels.reduce(b, job.input, (b.me() == job.root).then_some(job.output));
            return;
        }
        Family::ReduceScatter => {
            let reduced = levels.reduce(b, job.input, None);
            super::solve(
                b,
                Family::Scatterv,
                &Job {
                    input: reduced,
                    ..*job
                },
            );
            return;
        }
        Family::Barrier => {
            levels.within(
                b,
                Family::Gather,
                Job {
                    output_blocks: Blocks::uniform(0),
                    ..*job
                },
            );
            levels.between(b, family, *job);
        }
        Family::Allreduce => {
            let held = levels.reduce_within(b, job.input, job.output);
            levels.between(b, family, Job::vector(held, job.output));
        }
        Family::Allgather => {
            let spans = packed(hosts.iter().map(|ranks| ranks.len() * job.input.len));
            let of_host = job.output.at(spans[levels.host_number]);
            levels.within(
                b,
                Family::Gather,
                Job {
                    output: of_host,
                    bytes: of_host.len,
                    ..*job
                },
            );
            levels.between(
                b,
                Family::Allgatherv,
                Job {
                    input: of_host,
                    output_blocks: Blocks::Spans(&spans),
                    ..*job
                },
            );
        }
        _ => levels.between(b, family, *job),
    }
    levels.within(b, Family::Broadcast, *job);
}
