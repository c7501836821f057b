//! Within each host, then between one leader from each, so that data crosses the network once per
//! host. Every level runs whichever algorithm is cheapest there.
//!
//! On several hosts this defines the reduction tree: each host's ranks reduce by the tree of their
//! number, and then the hosts do, in the order of their lowest ranks. A non-commutative operation
//! does so only if every host's ranks are consecutive, and otherwise uses the flat tree.
//!
//! Cost: the sum of the levels' costs.

use super::{Algorithm, Family, Job};
use crate::builder::{Builder, Team};
use crate::region::{Blocks, packed};
use crate::{Rank, Region};

pub(crate) fn applies(b: &Builder<'_>, hosts: &[Vec<Rank>], family: Family, job: &Job<'_>) -> bool {
    if hosts.len() == b.size() {
        return false;
    }
    let wanted = || b.model.two_level(family, job.bytes);
    match (family, b.reduction) {
        (Family::Barrier | Family::Broadcast, _) => wanted(),
        (Family::Allgather, _) => is_consecutive(hosts) && wanted(),
        (Family::Reduce | Family::Allreduce | Family::ReduceScatter, Some(reduction)) => {
            match reduction.may_reorder() {
                true => wanted(),
                false => reduction.is_commutative() || is_consecutive(hosts),
            }
        }
        _ => false,
    }
}

fn is_consecutive(hosts: &[Vec<Rank>]) -> bool {
    hosts.iter().flatten().is_sorted()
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

    /// Scratch memory that only a leader needs.
    fn leader_scratch(&self, b: &mut Builder<'_>, len: usize) -> Region {
        b.scratch(if self.leads() { len } else { 0 })
    }

    fn reduce(&self, b: &mut Builder<'_>, job: &Job<'_>) {
        let result = if b.me() == job.root {
            job.output
        } else {
            self.leader_scratch(b, job.bytes)
        };
        let held = self.reduce_within(b, job.input, result);
        self.between(b, Family::Reduce, Job::vector(held, result));
    }

    fn reduce_scatter(&self, b: &mut Builder<'_>, hosts: &[Vec<Rank>], job: &Job<'_>) {
        let block_len = |rank: &Rank| job.input_blocks.len(rank.index());
        let partial = self.leader_scratch(b, job.bytes);
        let mut held = self.reduce_within(b, job.input, partial);
        if self.leads() && !is_consecutive(hosts) {
            let by_host = b.scratch(job.bytes);
            for (rank, &span) in hosts
                .iter()
                .flatten()
                .zip(&packed(hosts.iter().flatten().map(block_len)))
            {
                b.copy(job.input_blocks.get(held, rank.index()), by_host.at(span));
            }
            held = by_host;
        }
        let of_hosts = packed(hosts.iter().map(|ranks| ranks.iter().map(block_len).sum()));
        let of_ranks = packed(hosts[self.host_number].iter().map(block_len));
        let share = self.leader_scratch(b, of_hosts[self.host_number].len);
        self.between(
            b,
            Family::ReduceScatter,
            Job {
                input_blocks: Blocks::Spans(&of_hosts),
                ..Job::vector(held, share)
            },
        );
        self.within(
            b,
            Family::Scatterv,
            Job {
                input: share,
                input_blocks: Blocks::Spans(&of_ranks),
                bytes: 0,
                ..*job
            },
        );
    }
}

pub(crate) fn solve(b: &mut Builder<'_>, hosts: &[Vec<Rank>], family: Family, job: &Job<'_>) {
    let levels = Levels::new(hosts, b.me(), job.root);
    b.signature = b.signature.by(Algorithm::TwoLevel);
    match family {
        Family::Reduce => return levels.reduce(b, job),
        Family::ReduceScatter => return levels.reduce_scatter(b, hosts, job),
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
