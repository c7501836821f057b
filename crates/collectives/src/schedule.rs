//! One rank's part in a collective, as a list of steps over symbolic buffers.

use crate::algorithms::{self, Job, neighbors, two_level};
use crate::builder::{Builder, Team};
use crate::region::{Blocks, packed};
use crate::signature::Signature;
use crate::{
    Algorithm, Buffer, Collective, CostModel, Family, Group, InvalidCall, Rank, Region, Span,
};

/// One thing to do. Messages are only posted, and local steps happen at once.
///
/// The regions of one step are equal or do not overlap.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(missing_docs, reason = "each variant explains its fields")]
#[repr(u8)] // A plain tag is quicker to dispatch on than a niche.
pub enum Step {
    /// Posts a send of `data`.
    Send { to: Rank, data: Region },
    /// Posts a receive into `out`.
    Receive { from: Rank, out: Region },
    /// Posts a receive that leaves `incoming · local` or `local · incoming` in `out`.
    ReceiveReduce {
        from: Rank,
        local: Region,
        out: Region,
        incoming_is_left: bool,
    },
    /// `out = data`.
    Copy { data: Region, out: Region },
    /// `out = left · right`. For a user's operation, `out` is `right`.
    Reduce {
        left: Region,
        right: Region,
        out: Region,
    },
    /// Ends a round: waits for everything posted.
    Wait,
}

impl Step {
    /// The rank that this step receives from.
    pub(crate) fn sender(&self) -> Option<Rank> {
        match *self {
            Self::Receive { from, .. } | Self::ReceiveReduce { from, .. } => Some(from),
            _ => None,
        }
    }

    /// The memory that this step touches, perhaps with repeats.
    pub(crate) fn regions(&self) -> [Region; 3] {
        match *self {
            Self::Send { data: region, .. } | Self::Receive { out: region, .. } => [region; 3],
            Self::ReceiveReduce {
                local: data, out, ..
            }
            | Self::Copy { data, out } => [data, out, out],
            Self::Reduce { left, right, out } => [left, right, out],
            Self::Wait => [Region::EMPTY; 3],
        }
    }
}

/// One rank's part in a collective. An [`Executor`](crate::Executor) makes its own; this is for
/// inspecting an algorithm or running it some other way.
#[derive(Clone, Debug, Default)]
pub struct Schedule {
    steps: Vec<Step>,
    scratch_len: usize,
    algorithm: Algorithm,
    pub(crate) signature: Signature,
}

impl Schedule {
    /// The schedule of `group`'s rank, by the algorithm that `model` finds cheapest.
    pub fn new(
        group: &Group,
        collective: &Collective<'_>,
        in_place: bool,
        model: &dyn CostModel,
    ) -> Result<Self, InvalidCall> {
        let mut schedule = Self::default();
        schedule.rebuild(group, collective, in_place, model)?;
        Ok(schedule)
    }

    /// The steps, in order.
    #[inline]
    pub fn steps(&self) -> &[Step] {
        &self.steps
    }

    /// The bytes of [`Buffer::Scratch`] that the steps use.
    #[inline]
    pub fn scratch_len(&self) -> usize {
        self.scratch_len
    }

    /// The algorithm that was chosen.
    pub fn algorithm(&self) -> Algorithm {
        self.algorithm
    }

    /// Replaces the schedule, reusing its memory.
    pub(crate) fn rebuild(
        &mut self,
        group: &Group,
        collective: &Collective<'_>,
        in_place: bool,
        model: &dyn CostModel,
    ) -> Result<(), InvalidCall> {
        let (summary, reduction) = collective.summary();
        if summary.root.0 >= group.size() {
            return Err(InvalidCall::Root {
                root: summary.root,
                ranks: group.size(),
            });
        }
        self.steps.clear();
        self.scratch_len = 0;
        let team = Team {
            members: None,
            size: group.size() as usize,
            me: group.rank().index(),
            spans_hosts: group.hosts().members().is_some(),
        };
        let builder = Builder::new(
            team,
            model,
            reduction,
            &mut self.steps,
            &mut self.scratch_len,
        );
        let mut call = Call {
            builder,
            group,
            in_place,
            root: summary.root.index(),
        };
        call.check_len(summary.len)?;
        self.algorithm = call.translate(collective, summary.len)?;
        self.signature = Signature::new(summary, self.algorithm, group.size());
        Ok(())
    }
}

/// Checks a caller's arguments and restates them as a [`Job`].
struct Call<'a> {
    builder: Builder<'a>,
    group: &'a Group,
    in_place: bool,
    root: usize,
}

impl Call<'_> {
    /// `len` is the one in the collective's summary.
    fn translate(
        &mut self,
        collective: &Collective<'_>,
        len: usize,
    ) -> Result<Algorithm, InvalidCall> {
        let vector = Job {
            root: self.root,
            ..Job::vector(self.input(len), output(len))
        };
        let uniform = Blocks::uniform(len);
        Ok(match *collective {
            Collective::Barrier => self.solve(Family::Barrier, vector),
            Collective::Broadcast { .. } => self.solve(Family::Broadcast, vector),
            Collective::Reduce { .. } => self.solve(Family::Reduce, vector),
            Collective::Allreduce { .. } => self.solve(Family::Allreduce, vector),
            Collective::Scan { .. } => self.solve(Family::Scan, vector),
            Collective::Exscan { .. } => self.solve(Family::Exscan, vector),
            Collective::ReduceScatterBlock { .. } => self.reduce_scatter(uniform, self.total(len)?),
            Collective::ReduceScatter { lens, .. } => {
                lens.iter().try_for_each(|&len| self.check_len(len))?;
                self.reduce_scatter(self.spans(&packed(lens.iter().copied()))?, len)
            }
            Collective::Gather { .. } => {
                self.gather(Family::Gather, len, uniform, self.total(len)?)?
            }
            Collective::Gatherv { len, spans, .. } => {
                self.gather(Family::Gatherv, len, self.root_spans(spans)?, 0)?
            }
            Collective::Scatter { .. } => {
                self.scatter(Family::Scatter, len, uniform, self.total(len)?)?
            }
            Collective::Scatterv { len, spans, .. } => {
                self.scatter(Family::Scatterv, len, self.root_spans(spans)?, 0)?
            }
            Collective::Allgather { .. } => {
                self.allgather(Family::Allgather, uniform, self.total(len)?)
            }
            Collective::Allgatherv { spans } => {
                self.allgather(Family::Allgatherv, self.spans(spans)?, len)
            }
            Collective::Alltoall { .. } => {
                self.alltoall(Family::Alltoall, uniform, uniform, self.total(len)?)?
            }
            Collective::Alltoallv { sends, receives } => {
                self.builder.sparse = true;
                let sends = if self.in_place { receives } else { sends };
                self.alltoall(
                    Family::Alltoallv,
                    self.spans(sends)?,
                    self.spans(receives)?,
                    0,
                )?
            }
            Collective::Neighbors { .. } if self.in_place => return Err(InvalidCall::InPlace),
            Collective::Neighbors { sends, receives } => {
                neighbors::exchange(&mut self.builder, sends, receives)?;
                Algorithm::Direct
            }
        })
    }

    fn solve(&mut self, family: Family, job: Job<'_>) -> Algorithm {
        match self.group.hosts().members() {
            Some(hosts) if two_level::applies(&self.builder, hosts, family, &job) => {
                two_level::solve(&mut self.builder, hosts, family, &job);
                Algorithm::TwoLevel
            }
            _ => algorithms::solve(&mut self.builder, family, &job),
        }
    }

    fn reduce_scatter(&mut self, blocks: Blocks<'_>, total: usize) -> Algorithm {
        let mine = output(blocks.len(self.builder.me()));
        // In place, the result overwrites input that may still be needed.
        let result = if self.in_place {
            self.builder.scratch(mine.len)
        } else {
            mine
        };
        let job = Job {
            input_blocks: blocks,
            ..Job::vector(self.input(total), result)
        };
        let algorithm = self.solve(Family::ReduceScatter, job);
        self.builder.copy(result, mine);
        algorithm
    }

    fn gather(
        &mut self,
        family: Family,
        len: usize,
        blocks: Blocks<'_>,
        total: usize,
    ) -> Result<Algorithm, InvalidCall> {
        let input = self.own_block(self.input(len), blocks);
        if self.builder.me() == self.root {
            neighbors::check_own_block(input.len, blocks.len(self.root))?;
        }
        let job = Job {
            root: self.root,
            output_blocks: blocks,
            ..Job::vector(input, output(total))
        };
        Ok(self.solve(
            family,
            Job {
                bytes: total,
                ..job
            },
        ))
    }

    fn scatter(
        &mut self,
        family: Family,
        len: usize,
        blocks: Blocks<'_>,
        total: usize,
    ) -> Result<Algorithm, InvalidCall> {
        let output = self.own_block(output(len), blocks);
        if self.builder.me() == self.root {
            neighbors::check_own_block(blocks.len(self.root), output.len)?;
        }
        let job = Job {
            root: self.root,
            input_blocks: blocks,
            ..Job::vector(self.input(total), output)
        };
        Ok(self.solve(family, job))
    }

    /// This rank's block in a gather or scatter: `separate`, unless the root works in place.
    fn own_block(&self, separate: Region, blocks: Blocks<'_>) -> Region {
        if self.in_place && self.builder.me() == self.root {
            blocks.get(output(0), self.root)
        } else {
            separate
        }
    }

    fn allgather(&mut self, family: Family, blocks: Blocks<'_>, total: usize) -> Algorithm {
        let mine = blocks.get(output(total), self.builder.me());
        let input = if self.in_place {
            mine
        } else {
            self.input(mine.len)
        };
        self.solve(
            family,
            Job {
                output_blocks: blocks,
                bytes: total,
                ..Job::vector(input, output(total))
            },
        )
    }

    fn alltoall(
        &mut self,
        family: Family,
        sends: Blocks<'_>,
        receives: Blocks<'_>,
        total: usize,
    ) -> Result<Algorithm, InvalidCall> {
        let me = self.builder.me();
        neighbors::check_own_block(sends.len(me), receives.len(me))?;
        let job = Job {
            input_blocks: sends,
            output_blocks: receives,
            ..Job::vector(self.input(total), output(total))
        };
        Ok(self.solve(family, job))
    }

    fn input(&self, len: usize) -> Region {
        Region::start_of(
            if self.in_place {
                Buffer::Output
            } else {
                Buffer::Input
            },
            len,
        )
    }

    fn check_len(&self, len: usize) -> Result<(), InvalidCall> {
        let element = self.builder.element();
        if len > isize::MAX as usize {
            Err(InvalidCall::TooLarge)
        } else if element == 0 || !len.is_multiple_of(element) {
            Err(InvalidCall::PartialElement { len, element })
        } else {
            Ok(())
        }
    }

    fn total(&self, block: usize) -> Result<usize, InvalidCall> {
        let total = block.saturating_mul(self.builder.size());
        self.check_len(total).map(|()| total)
    }

    fn spans<'s>(&self, spans: &'s [Span]) -> Result<Blocks<'s>, InvalidCall> {
        if spans.len() != self.builder.size() {
            return Err(InvalidCall::BlockCount {
                given: spans.len(),
                ranks: self.group.size(),
            });
        }
        spans.iter().try_for_each(|span| self.check_len(span.len))?;
        Ok(Blocks::Spans(spans))
    }

    fn root_spans<'s>(&self, spans: &'s [Span]) -> Result<Blocks<'s>, InvalidCall> {
        if self.builder.me() == self.root {
            self.spans(spans)
        } else {
            Ok(Blocks::Spans(&[]))
        }
    }
}

fn output(len: usize) -> Region {
    Region::start_of(Buffer::Output, len)
}
