//! Blocking collectives from each side of an inter-communicator to the other.
//!
//! As in [`call`](super::call), each one describes only bytes of the slices that it was given.

use bytemuck::Pod;

use super::InterComm;
use super::call::{Blocks, Call, apart, check_len, share};
use super::collective::with_reduction;
use crate::op::Op;
use crate::raw::Collective;
use crate::{Result, Root};

impl<T> InterComm<'_, T> {
    fn remote_size(&self) -> usize {
        self.remote_group().size() as usize
    }

    /// Copies the root's `data` to everyone's on the other side.
    pub fn broadcast<E: Pod>(&self, data: &mut [E], root: Root) -> Result<()> {
        self.run((self.raw.root_between(root)).and_then(|root| Call::broadcast(data, root)))
    }

    /// Combines the `input` of everyone on the other side into the root's `output`.
    /// Slices that a process does not use may be empty.
    pub fn reduce<E: Pod>(
        &self,
        input: &[E],
        output: &mut [E],
        op: impl Op<E>,
        root: Root,
    ) -> Result<()> {
        let len = if root == Root::Here {
            size_of_val(output)
        } else {
            size_of_val(input)
        };
        with_reduction(op, |reduction| {
            self.run(self.raw.root_between(root).and_then(|root| {
                apart(
                    Collective::Reduce {
                        root,
                        len,
                        reduction,
                    },
                    input,
                    output,
                )
            }))
        })
    }

    /// Gives everyone the combination of the other side's `input`.
    pub fn allreduce<E: Pod>(&self, input: &[E], output: &mut [E], op: impl Op<E>) -> Result<()> {
        with_reduction(op, |op| self.run(Call::allreduce(input, output, op)))
    }

    /// Divides the combination of the other side's `input` among this side.
    pub fn reduce_scatter<E: Pod>(
        &self,
        input: &[E],
        output: &mut [E],
        op: impl Op<E>,
    ) -> Result<()> {
        with_reduction(op, |op| {
            self.run(Call::reduce_scatter(&self.raw, input, output, op))
        })
    }

    /// Joins the `input` of everyone on the other side in the root's `output`.
    pub fn gather<E: Pod>(&self, input: &[E], output: &mut [E], root: Root) -> Result<()> {
        let block = match root {
            Root::Here => share("output", output, self.remote_size()),
            _ => Ok(size_of_val(input)),
        };
        self.run(block.and_then(|block| {
            let root = self.raw.root_between(root)?;
            apart(Collective::Gather { root, block }, input, output)
        }))
    }

    /// Divides the root's `input` among the other side.
    pub fn scatter<E: Pod>(&self, input: &[E], output: &mut [E], root: Root) -> Result<()> {
        let block = match root {
            Root::Here => share("input", input, self.remote_size()),
            _ => Ok(size_of_val(output)),
        };
        self.run(block.and_then(|block| {
            let root = self.raw.root_between(root)?;
            apart(Collective::Scatter { root, block }, input, output)
        }))
    }

    /// Joins the other side's `input` in everyone's `output`. The sides' inputs may differ in length.
    pub fn allgather<E: Pod>(&self, input: &[E], output: &mut [E]) -> Result<()> {
        self.exchange(
            Ok(Blocks::strided(self.remote_size(), size_of_val(input), 0)),
            input,
            output,
        )
    }

    /// Sends an equal share of `input` to each process of the other side, and receives one from each.
    pub fn alltoall<E: Pod>(&self, input: &[E], output: &mut [E]) -> Result<()> {
        let block = share("input", input, self.remote_size());
        let sends = block.map(|block| Blocks::strided(self.remote_size(), block, block));
        self.exchange(sends, input, output)
    }

    /// As [`alltoall`](Self::alltoall), with a count of elements for each process of the other side.
    pub fn alltoallv<E: Pod>(
        &self,
        input: &[E],
        send_counts: &[usize],
        output: &mut [E],
        recv_counts: &[usize],
    ) -> Result<()> {
        let checked = check_len("send_counts", send_counts, self.remote_size());
        let (sends, receives) = (&mut Blocks::default(), &mut Blocks::default());
        self.run(checked.and(Call::alltoallv(
            (input, send_counts, sends),
            (output, recv_counts, receives),
        )))
    }

    /// Sends blocks that lie within `input`, and receives equal shares of `output`.
    fn exchange<E: Pod>(&self, sends: Result<Blocks>, input: &[E], output: &mut [E]) -> Result<()> {
        let mut blocks = None;
        self.run(sends.and_then(|sends| {
            let block = share("output", output, self.remote_size())?;
            let (sends, receives) =
                blocks.insert((sends, Blocks::strided(self.remote_size(), block, block)));
            let (sends, receives) = (sends.spans(), receives.spans());
            apart(Collective::Alltoallv { sends, receives }, input, output)
        }))
    }
}
