//! Nonblocking collectives. Each is its namesake on [`Comm`](crate::Comm), and
//! gives back its buffers.

use std::sync::Arc;

use bytemuck::Pod;

use super::{Buffer, BufferMut, Lent, Nonblocking, Outcome, Request};
use crate::comm::call::{Blocks, Call};
use crate::op::{Combiner, Op, on_bytes};
use crate::raw::Reduction;
use crate::{Intra, Rank, Result};

impl<'a, K> Nonblocking<'a, '_, K> {
    /// Starts the call that `describe` makes of the buffers, which must outlive `'data`.
    #[track_caller]
    fn launch<'c, O: Outcome>(
        &self,
        buffers: O,
        function: Option<Box<dyn Send>>,
        describe: impl FnOnce(&mut O) -> Result<Call<'c>>,
    ) -> Result<Request<'a, O>> {
        let mut buffers = Lent::new(buffers);
        let (turn, call) = self.order.turn()?.accept(describe(buffers.get()))?;
        // SAFETY: a `Call` stays within its slices. The request, or else its scope
        // or the runtime, keeps them and the function until the collective ends.
        let started = unsafe {
            self.order
                .runtime
                .start(self.order.comm, &call.collective, call.buffers)
        };
        turn.end(started.map(|started| self.request(started, function, buffers)))
    }

    #[track_caller]
    fn launch_reduction<E: Pod, O: Outcome>(
        &self,
        buffers: O,
        op: impl Op<E, Function: 'static>,
        describe: impl for<'c> FnOnce(&mut O, Reduction<'c>) -> Result<Call<'c>>,
    ) -> Result<Request<'a, O>> {
        match op.combiner() {
            Combiner::Builtin(reduction) => {
                self.launch(buffers, None, |buffers| describe(buffers, reduction))
            }
            Combiner::User(function) => {
                let function = Arc::new(on_bytes(function));
                let reduction = Reduction::user(size_of::<E>(), false, &*function);
                self.launch(buffers, Some(Box::new(function.clone())), |buffers| {
                    describe(buffers, reduction)
                })
            }
        }
    }

    /// As [`Communicator::barrier`](crate::Communicator::barrier).
    #[track_caller]
    pub fn barrier(&self) -> Result<Request<'a, ()>> {
        self.launch((), None, |()| Ok(Call::BARRIER))
    }
}

/// Defines collectives from an input and an output, each from its `Call`.
macro_rules! collectives {
    ($(
        fn $name:ident($($argument:ident: $type:ty),*) $(reducing with $op:ident)?
            => |$comm:pat_param, $input:ident, $output:ident| $call:expr;
    )+) => {$(
        #[doc = concat!("As [`Comm::", stringify!($name), "`](crate::Comm::", stringify!($name), ").")]
        #[track_caller]
        pub fn $name<I, O>(
            &self,
            input: I,
            output: O,
            $($op: impl Op<I::Element, Function: 'static>,)?
            $($argument: $type),*
        ) -> Result<Request<'a, (I, O)>>
        where
            I: Buffer + 'data,
            O: BufferMut<Element = I::Element> + 'data,
        {
            let $comm = self.order.comm;
            collectives!(@launch self, (input, output), $($op)?, |(input, output) $(, $op)?| {
                let ($input, $output) = (input.elements(), output.elements_mut());
                $call
            })
        }
    )+};
    (@launch $self:ident, $buffers:expr, , $describe:expr) => { $self.launch($buffers, None, $describe) };
    (@launch $self:ident, $buffers:expr, $op:ident, $describe:expr) => {
        $self.launch_reduction($buffers, $op, $describe)
    };
}

impl<'a, 'data> Nonblocking<'a, 'data, Intra> {
    collectives! {
        fn reduce(root: Rank) reducing with op => |comm, i, o| Call::reduce(comm, i, o, op, root);
        fn allreduce() reducing with op => |_, i, o| Call::allreduce(i, o, op);
        fn scan() reducing with op => |_, i, o| Call::scan(i, o, op);
        fn exscan() reducing with op => |_, i, o| Call::exscan(i, o, op);
        fn reduce_scatter() reducing with op => |comm, i, o| Call::reduce_scatter(comm, i, o, op);
        fn gather(root: Rank) => |comm, i, o| Call::gather(comm, i, o, root);
        fn scatter(root: Rank) => |comm, i, o| Call::scatter(comm, i, o, root);
        fn allgather() => |comm, i, o| Call::allgather(comm, i, o);
        fn alltoall() => |comm, i, o| Call::alltoall(comm, i, o);
    }

    /// As [`Comm::broadcast`](crate::Comm::broadcast).
    #[track_caller]
    pub fn broadcast<B: BufferMut + 'data>(&self, data: B, root: Rank) -> Result<Request<'a, B>> {
        self.launch(data, None, |data| {
            Call::broadcast(data.elements_mut(), root)
        })
    }

    /// As [`Comm::allreduce_in_place`](crate::Comm::allreduce_in_place).
    #[track_caller]
    pub fn allreduce_in_place<B: BufferMut + 'data>(
        &self,
        data: B,
        op: impl Op<B::Element, Function: 'static>,
    ) -> Result<Request<'a, B>> {
        self.launch_reduction(data, op, |data, op| {
            Call::allreduce_in_place(data.elements_mut(), op)
        })
    }

    /// As [`Comm::alltoallv`](crate::Comm::alltoallv).
    #[track_caller]
    pub fn alltoallv<I, O>(
        &self,
        input: I,
        send_counts: &[usize],
        output: O,
        recv_counts: &[usize],
    ) -> Result<Request<'a, (I, O)>>
    where
        I: Buffer + 'data,
        O: BufferMut<Element = I::Element> + 'data,
    {
        let (sends, receives): &mut (Blocks, Blocks) = &mut Default::default();
        self.launch((input, output), None, move |(input, output)| {
            Call::alltoallv(
                (input.elements(), send_counts, sends),
                (output.elements_mut(), recv_counts, receives),
            )
        })
    }
}
