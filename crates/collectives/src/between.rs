//! Collectives between the two sides of a group: see [`Group::between`](crate::Group::between).
//!
//! Blocks go straight across. A reduction or broadcast runs within a side, and its vector crosses
//! once, through that side's first rank.

use std::ops::Range;

use crate::algorithms::{self, Job};
use crate::builder::Team;
use crate::call::{Call, output};
use crate::region::{Blocks, packed};
use crate::signature::{Kind, Signature, Summary};
use crate::{Collective, Family, InvalidCall, Rank, Region, Span};

pub(crate) struct Between<'c, 'a> {
    call: &'c mut Call<'a>,
    ours: Range<usize>,
    theirs: Range<usize>,
}

impl<'c, 'a> Between<'c, 'a> {
    pub(crate) fn new(call: &'c mut Call<'a>) -> Self {
        let (ours, theirs) = call.group.sides();
        Self { call, ours, theirs }
    }

    pub(crate) fn translate(
        mut self,
        collective: &Collective<'_>,
        summary: Summary,
    ) -> Result<(), InvalidCall> {
        let (root, len) = (self.call.root, summary.len);
        self.call.check_len(len)?;
        if self.call.in_place && !summary.kind.is_rooted() {
            return Err(InvalidCall::InPlace);
        }
        let is_root = self.call.builder.me() == root;
        if summary.kind.is_rooted() && self.ours.contains(&root) && !is_root {
            return Ok(());
        }
        let (input, uniform) = (self.call.input(len), Blocks::uniform(len));
        let (first_of_theirs, leads) = (self.theirs.start, self.leads());
        match *collective {
            Collective::Broadcast { .. } if is_root => {
                self.call.builder.send(first_of_theirs, output(len))
            }
            Collective::Broadcast { .. } => {
                if leads {
                    self.call.builder.receive(root, output(len));
                }
                self.within(Family::Broadcast, Job::vector(output(len), output(len)));
            }
            Collective::Reduce { .. } if is_root => {
                self.call.builder.receive(first_of_theirs, output(len))
            }
            Collective::Reduce { .. } => self.reduce_and_send(len, root),
            Collective::Allreduce { .. } => {
                self.swap_reductions(output(len));
                self.within(Family::Broadcast, Job::vector(output(len), output(len)));
            }
            Collective::ReduceScatterBlock { .. } => {
                // The sides agree on the total, but not on the block.
                let total = len.saturating_mul(self.ours.len());
                self.call.check_len(total)?;
                let summary = Summary {
                    kind: Kind::ReduceScatter,
                    len: total,
                    ..summary
                };
                self.call.builder.signature = Signature::new(summary, self.call.group.size());
                self.reduce_scatter(uniform, total);
            }
            Collective::ReduceScatter { lens, .. } => {
                lens.iter().try_for_each(|&len| self.call.check_len(len))?;
                let spans = packed(lens.iter().copied());
                self.reduce_scatter(self.call.spans_for(&spans, self.ours.len())?, len);
            }
            Collective::Gather { .. } if is_root => self.receive_from_all(self.uniform(len)?),
            Collective::Gatherv { spans, .. } if is_root => {
                self.receive_from_all(self.spans(spans)?)
            }
            Collective::Gather { block: len, .. } | Collective::Gatherv { len, .. } => {
                self.call.builder.send(root, self.call.input(len));
            }
            Collective::Scatter { .. } if is_root => self.send_to_all(self.uniform(len)?),
            Collective::Scatterv { spans, .. } if is_root => self.send_to_all(self.spans(spans)?),
            Collective::Scatter { block: len, .. } | Collective::Scatterv { len, .. } => {
                self.call.builder.receive(root, output(len));
            }
            Collective::Allgather { .. } => {
                self.theirs
                    .clone()
                    .for_each(|peer| self.call.builder.send(peer, input));
                self.receive_from_all(self.uniform(len)?);
            }
            Collective::Alltoall { .. } => {
                self.send_to_all(self.uniform(len)?);
                self.receive_from_all(uniform);
            }
            Collective::Alltoallv { sends, receives } => {
                self.call.builder.sparse = true;
                self.send_to_all(self.spans(sends)?);
                self.receive_from_all(self.spans(receives)?);
            }
            _ => return Err(InvalidCall::NotBetweenSides),
        }
        self.call.builder.wait();
        Ok(())
    }

    fn leads(&self) -> bool {
        self.call.builder.me() == self.ours.start
    }

    fn uniform(&self, block: usize) -> Result<Blocks<'static>, InvalidCall> {
        self.call
            .check_len(block.saturating_mul(self.theirs.len()))?;
        Ok(Blocks::uniform(block))
    }

    fn spans<'s>(&self, spans: &'s [Span]) -> Result<Blocks<'s>, InvalidCall> {
        self.call.spans_for(spans, self.theirs.len())
    }

    fn send_to_all(&mut self, blocks: Blocks<'_>) {
        for (block, peer) in self.theirs.clone().enumerate() {
            self.call
                .builder
                .send(peer, blocks.get(self.call.input(0), block));
        }
    }

    fn receive_from_all(&mut self, blocks: Blocks<'_>) {
        for (block, peer) in self.theirs.clone().enumerate() {
            self.call
                .builder
                .receive(peer, blocks.get(output(0), block));
        }
    }

    /// Ends the round, and runs a collective on this side with its first rank as the root.
    fn within(&mut self, family: Family, job: Job<'_>) {
        let b = &mut self.call.builder;
        b.wait();
        let members: Vec<_> = self.ours.clone().map(|rank| Rank(rank as u32)).collect();
        let team = Team {
            members: Some(&members),
            size: members.len(),
            me: b.me() - self.ours.start,
            ..b.team
        };
        algorithms::solve(&mut b.with_team(team), family, &job);
    }

    fn leader_scratch(&mut self, len: usize) -> Region {
        self.call
            .builder
            .scratch(if self.leads() { len } else { 0 })
    }

    /// Reduces this side's input, and has its first rank post a send of the result.
    fn reduce_and_send(&mut self, len: usize, to: usize) {
        let result = self.leader_scratch(len);
        self.within(Family::Reduce, Job::vector(self.call.input(len), result));
        if self.leads() {
            self.call.builder.send(to, result);
        }
    }

    /// Has this side's first rank post a receive of the other side's reduction into `out`.
    fn swap_reductions(&mut self, out: Region) {
        self.reduce_and_send(out.len, self.theirs.start);
        if self.leads() {
            self.call.builder.receive(self.theirs.start, out);
        }
    }

    fn reduce_scatter(&mut self, blocks: Blocks<'_>, total: usize) {
        let reduced = Region {
            len: total,
            ..self.leader_scratch(total)
        };
        self.swap_reductions(reduced);
        let mine = output(blocks.len(self.call.builder.me() - self.ours.start));
        self.within(
            Family::Scatterv,
            Job {
                input_blocks: blocks,
                ..Job::vector(reduced, mine)
            },
        );
    }
}
