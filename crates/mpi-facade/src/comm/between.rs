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
        self.run(Call::broadcast(data, self.raw.root_between(root)?)?)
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
        let root = self.raw.root_between(root)?;
        with_reduction(op, |reduction| {
            self.run(apart(
                Collective::Reduce {
                    root,
                    len,
                    reduction,
                },
                input,
                output,
            )?)
        })
    }

    /// Gives everyone the combination of the other side's `input`.
    pub fn allreduce<E: Pod>(&self, input: &[E], output: &mut [E], op: impl Op<E>) -> Result<()> {
        with_reduction(op, |op| self.run(Call::allreduce(input, output, op)?))
    }

    /// Divides the combination of the other side's `input` among this side.
    pub fn reduce_scatter<E: Pod>(
        &self,
        input: &[E],
        output: &mut [E],
        op: impl Op<E>,
    ) -> Result<()> {
        with_reduction(op, |op| {
            self.run(Call::reduce_scatter(&self.raw, input, output, op)?)
        })
    }

    /// Joins the `input` of everyone on the other side in the root's `output`.
    pub fn gather<E: Pod>(&self, input: &[E], output: &mut [E], root: Root) -> Result<()> {
        let block = match root {
            Root::Here => share("output", output, self.remote_size())?,
            _ => size_of_val(input),
        };
        let root = self.raw.root_between(root)?;
        self.run(apart(Collective::Gather { root, block }, input, output)?)
    }

    /// Divides the root's `input` among the other side.
    pub fn scatter<E: Pod>(&self, input: &[E], output: &mut [E], root: Root) -> Result<()> {
        let block = match root {
            Root::Here => share("input", input, self.remote_size())?,
            _ => size_of_val(output),
        };
        let root = self.raw.root_between(root)?;
        self.run(apart(Collective::Scatter { root, block }, input, output)?)
    }

    /// Joins the other side's `input` in everyone's `output`. The sides' inputs may differ in length.
    pub fn allgather<E: Pod>(&self, input: &[E], output: &mut [E]) -> Result<()> {
        self.exchange(
            Blocks::strided(self.remote_size(), size_of_val(input), 0),
            input,
            output,
        )
    }

    /// Sends an equal share of `input` to each process of the other side, and receives one from each.
    pub fn alltoall<E: Pod>(&self, input: &[E], output: &mut [E]) -> Result<()> {
        let block = share("input", input, self.remote_size())?;
        self.exchange(
            Blocks::strided(self.remote_size(), block, block),
            input,
            output,
        )
    }

    /// As [`alltoall`](Self::alltoall), with a count of elements for each process of the other side.
    pub fn alltoallv<E: Pod>(
        &self,
        input: &[E],
        send_counts: &[usize],
        output: &mut [E],
        recv_counts: &[usize],
    ) -> Result<()> {
        check_len("send_counts", send_counts, self.remote_size())?;
        let (sends, receives) = (&mut Blocks::default(), &mut Blocks::default());
        self.run(Call::alltoallv(
            (input, send_counts, sends),
            (output, recv_counts, receives),
        )?)
    }

    /// Sends blocks that lie within `input`, and receives equal shares of `output`.
    fn exchange<E: Pod>(&self, sends: Blocks, input: &[E], output: &mut [E]) -> Result<()> {
        let block = share("output", output, self.remote_size())?;
        let receives = Blocks::strided(self.remote_size(), block, block);
        let (sends, receives) = (sends.spans(), receives.spans());
        self.run(apart(
            Collective::Alltoallv { sends, receives },
            input,
            output,
        )?)
    }
}
