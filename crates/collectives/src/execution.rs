//! Running a schedule over a network, without ever blocking.

use std::collections::BTreeSet;
use std::fmt;
use std::ptr::{self, NonNull};
use std::task::Poll;

use copy_kernels::raw::copy;

use crate::executor::Key;
use crate::group::describe_sequence;
use crate::reduction::Function;
use crate::scratch::Scratch;
use crate::signature::Signature;
use crate::{
    Arrival, Buffers, Envelope, Error, Group, Landing, Mismatch, Network, Rank, Region, Schedule,
    Step, Stray,
};

#[derive(Clone, Copy)]
enum Request<S, R> {
    Send {
        handle: S,
        to: Rank,
    },
    Receive {
        handle: R,
        from: Rank,
        expected: Envelope,
    },
}

/// A schedule with all that running it needs. Boxed, so that starting and finishing move a pointer.
pub(crate) struct Plan<S, R> {
    pub(crate) key: Key,
    pub(crate) lists: Vec<usize>,
    pub(crate) slot: usize,
    /// Names this rank in errors, and keeps the hosts in the key from being replaced by others.
    pub(crate) group: Group,
    pub(crate) schedule: Schedule,
    pub(crate) scratch: Scratch,
    in_flight: Vec<Request<S, R>>,
    next_step: usize,
    /// Whether its end proves that all its messages were received: not if it was abandoned, or may run again.
    pub(crate) settles: bool,
    sequence: u32,
    /// The address of each [`Buffer`](crate::Buffer).
    bases: [*mut u8; 3],
    /// A user's function dangles between executions, so it is kept as a pointer.
    pub(crate) function: Option<Function>,
}

// SAFETY: the pointers and the function are used only by `step`, and the caller of
// `Executor::start` vouched for them on any thread that steps.
unsafe impl<S: Send, R: Send> Send for Plan<S, R> {}

impl<S, R> Plan<S, R> {
    pub(crate) fn new(group: &Group) -> Self {
        Self {
            key: Key::default(),
            lists: Vec::new(),
            slot: 0,
            group: Group::new(group.rank(), group.hosts().clone()),
            schedule: Schedule::default(),
            scratch: Scratch::default(),
            in_flight: Vec::new(),
            next_step: 0,
            settles: false,
            sequence: 0,
            bases: [ptr::null_mut(); 3],
            function: None,
        }
    }

    #[inline(always)]
    fn address(&self, region: Region) -> *mut u8 {
        self.bases[region.buffer as usize].wrapping_offset(region.offset)
    }

    #[inline(always)]
    fn bytes(&self, region: Region) -> NonNull<[u8]> {
        // Only an empty region can be at a null address.
        NonNull::slice_from_raw_parts(
            NonNull::new(self.address(region)).unwrap_or(NonNull::dangling()),
            region.len,
        )
    }

    #[cold]
    fn mismatch<E>(
        &self,
        ours: u64,
        expected_len: Option<usize>,
        from: Rank,
        envelope: Envelope,
    ) -> Error<E> {
        let message = Stray {
            from,
            sequence: self.sequence,
            envelope,
        };
        Mismatch::new(
            self.group.rank(),
            self.group.size(),
            Some(Signature(ours)),
            expected_len,
            message,
        )
        .into()
    }

    #[inline(always)]
    fn compare<E>(
        &self,
        from: Rank,
        envelope: Envelope,
        expected: Envelope,
    ) -> Result<(), Error<E>> {
        if envelope == expected {
            return Ok(());
        }
        Err(self.mismatch(expected.signature, Some(expected.len), from, envelope))
    }

    /// Ready when the request is over.
    #[inline(always)]
    fn test<N: Network<Send = S, Receive = R>>(
        &self,
        request: Request<S, R>,
        network: &mut N,
    ) -> Poll<Result<(), Error<N::Error>>> {
        match request {
            Request::Send { handle, .. } => {
                match network.test_send(handle).map_err(Error::Network)? {
                    false => Poll::Pending,
                    true => Poll::Ready(Ok(())),
                }
            }
            Request::Receive {
                handle,
                from,
                expected,
            } => match network.test_receive(handle).map_err(Error::Network)? {
                None => Poll::Pending,
                Some(envelope) => Poll::Ready(self.compare(from, envelope, expected)),
            },
        }
    }
}

/// A collective in progress, from [`Executor::start`](crate::Executor::start).
///
/// A blocking call steps it until it is ready; a nonblocking one keeps it; a persistent one, from
/// [`Executor::prepare`](crate::Executor::prepare), also [`rewind`](Self::rewind)s it. It displays as what it waits for, for reports of hangs.
#[must_use = "a collective does nothing until it is stepped"]
pub struct Execution<S, R>(Box<Plan<S, R>>);

impl<S: Copy, R: Copy> Execution<S, R> {
    #[inline(always)]
    pub(crate) fn new(mut plan: Box<Plan<S, R>>, sequence: u32, buffers: Buffers) -> Self {
        plan.bases = [
            buffers.input.cast_mut(),
            buffers.output,
            plan.scratch.as_mut_ptr(),
        ];
        plan.next_step = 0;
        plan.sequence = sequence;
        Self(plan)
    }

    #[inline(always)]
    pub(crate) fn into_plan(self) -> Box<Plan<S, R>> {
        if !self.0.in_flight.is_empty() {
            // The network may still write the scratch memory.
            std::mem::forget(self);
            panic!("finished a collective that has messages in flight");
        }
        self.0
    }

    /// Does all that can be done without waiting. While it is pending, let the network progress
    /// and call again. An error abandons the execution.
    #[inline(always)]
    pub fn step<N: Network<Send = S, Receive = R>>(
        &mut self,
        network: &mut N,
    ) -> Poll<Result<(), Error<N::Error>>> {
        match self.advance(network) {
            Ok(true) => Poll::Ready(Ok(())),
            Ok(false) => Poll::Pending,
            Err(error) => {
                self.abandon(network);
                Poll::Ready(Err(error))
            }
        }
    }

    #[inline(always)]
    fn advance<N: Network<Send = S, Receive = R>>(
        &mut self,
        network: &mut N,
    ) -> Result<bool, Error<N::Error>> {
        loop {
            // One unfinished request holds up the round, so a fruitless call tests only one.
            while let Some(&request) = self.0.in_flight.last() {
                let Poll::Ready(outcome) = self.0.test(request, network) else {
                    return Ok(false);
                };
                self.0.in_flight.pop();
                outcome?;
            }
            if self.0.next_step == self.0.schedule.steps().len() {
                return Ok(true);
            }
            self.post_round(network)?;
        }
    }

    #[inline(always)]
    fn post_round<N: Network<Send = S, Receive = R>>(
        &mut self,
        network: &mut N,
    ) -> Result<(), Error<N::Error>> {
        let plan = &mut *self.0;
        while let Some(step) = plan.schedule.steps().get(plan.next_step) {
            plan.next_step += 1;
            let (from, signature, landing) = match *step {
                Step::Wait => break,
                Step::Send {
                    to,
                    signature,
                    data,
                } => {
                    // SAFETY: `start`'s caller keeps the buffers valid, and a schedule writes no
                    // region in the round that sends it.
                    let sent =
                        unsafe { network.send(to, plan.sequence, signature, plan.bytes(data)) };
                    if let Some(handle) = sent.map_err(Error::Network)? {
                        plan.in_flight.push(Request::Send { handle, to });
                    }
                    continue;
                }
                Step::Receive {
                    from,
                    signature,
                    out,
                } => (from, signature, Landing::plain(plan.bytes(out))),
                Step::ReceiveReduce {
                    from,
                    signature,
                    local,
                    out,
                    incoming_is_left,
                } => {
                    let Some(Function::Kernel(kernel)) = plan.function else {
                        unreachable!("only built-in reductions are fused")
                    };
                    (
                        from,
                        signature,
                        Landing::reducing(
                            plan.bytes(out),
                            plan.address(local),
                            kernel,
                            incoming_is_left,
                        ),
                    )
                }
                Step::Copy { data, out } => {
                    // SAFETY: the buffers are valid, and the regions of a copy do not overlap.
                    unsafe { copy(plan.address(data), plan.address(out), out.len) };
                    continue;
                }
                Step::Reduce { left, right, out } => {
                    let function = plan.function.expect("only reductions reduce");
                    // SAFETY: the buffers are valid, and `Step` promises what `apply` asks.
                    unsafe {
                        function.apply(
                            plan.address(left),
                            plan.address(right),
                            plan.address(out),
                            out.len,
                        )
                    };
                    continue;
                }
            };
            let expected = Envelope {
                len: landing.capacity(),
                signature,
            };
            let alone = plan.in_flight.is_empty()
                && matches!(plan.schedule.steps().get(plan.next_step), Some(Step::Wait));
            // SAFETY: the buffers are valid, and a schedule touches no region in the round that
            // receives into it.
            let arrival = unsafe {
                match alone {
                    true => network.receive_alone(from, plan.sequence, landing),
                    false => network
                        .receive(from, plan.sequence, landing)
                        .map(Arrival::Posted),
                }
            };
            match arrival.map_err(Error::Network)? {
                Arrival::Posted(handle) => plan.in_flight.push(Request::Receive {
                    handle,
                    from,
                    expected,
                }),
                Arrival::Landed(envelope) => {
                    plan.compare(from, envelope, expected)?;
                    plan.next_step += 1;
                }
            }
        }
        Ok(())
    }

    /// Looks harder for a reason why the execution is stalled: a failure of any of its requests,
    /// or a message from a rank that made a different call. An error abandons the execution.
    ///
    /// It can take time in proportion to the group, so call it before sleeping, not while
    /// spinning; and step again before the sleep, since it may complete requests.
    pub fn check<N: Network<Send = S, Receive = R>>(
        &mut self,
        network: &mut N,
    ) -> Result<(), Error<N::Error>> {
        self.test_all(network)?;
        self.check_strays(network)
            .inspect_err(|_| self.abandon(network))
    }

    /// Tests every request in flight, so that [`awaited`](Self::awaited) is exact. An error
    /// abandons the execution.
    pub fn test_all<N: Network<Send = S, Receive = R>>(
        &mut self,
        network: &mut N,
    ) -> Result<(), Error<N::Error>> {
        for index in (0..self.0.in_flight.len()).rev() {
            if let Poll::Ready(outcome) = self.0.test(self.0.in_flight[index], network) {
                self.0.in_flight.swap_remove(index);
                outcome.inspect_err(|_| self.abandon(network))?;
            }
        }
        Ok(())
    }

    fn check_strays<N: Network>(&self, network: &mut N) -> Result<(), Error<N::Error>> {
        let plan = &*self.0;
        if network.peek(None, Some(plan.sequence)).is_none() {
            return Ok(());
        }
        // A message may be early, even for the next run of a persistent collective, but it must be
        // one that this schedule receives.
        let expected: BTreeSet<_> = plan
            .schedule
            .steps()
            .iter()
            .filter_map(Step::expected)
            .collect();
        for peer in (0..plan.group.size()).map(Rank) {
            if let Some(Stray { envelope, .. }) = network.peek(Some(peer), Some(plan.sequence))
                && !expected.contains(&(peer, envelope.signature))
            {
                return Err(plan.mismatch(plan.schedule.signature.0, None, peer, envelope));
            }
        }
        Ok(())
    }

    /// Gives up every request in flight and skips the remaining steps.
    #[cold]
    pub fn abandon<N: Network<Send = S, Receive = R>>(&mut self, network: &mut N) {
        for request in self.0.in_flight.drain(..) {
            match request {
                Request::Send { handle, .. } => network.abandon_send(handle),
                Request::Receive { handle, .. } => network.abandon_receive(handle),
            }
        }
        self.0.next_step = self.0.schedule.steps().len();
        self.0.settles = false;
    }

    /// Makes the execution ready to run again on the same buffers. It keeps its sequence number,
    /// so ranks may restart their persistent collectives in different orders.
    ///
    /// # Safety
    /// The promises made to [`Executor::start`](crate::Executor::start) hold for the new run too.
    ///
    /// # Panics
    /// If it has messages in flight.
    #[inline]
    pub unsafe fn rewind(&mut self) {
        assert!(
            self.0.in_flight.is_empty(),
            "rewound a collective that has messages in flight"
        );
        self.0.next_step = 0;
    }

    /// Whether the current round receives from every other rank. Then one that is no longer
    /// [`awaited`](Self::awaited) has reached this round, and can hardly get past it before this one.
    pub fn hears_from_all(&self) -> bool {
        let posted = &self.0.schedule.steps()[..self.0.next_step.saturating_sub(1)];
        let round = posted
            .iter()
            .rev()
            .take_while(|step| !matches!(step, Step::Wait));
        round.filter_map(Step::expected).count() + 1 >= self.0.group.size() as usize
    }

    /// The ranks whose messages, or whose receives, the current round may still be waiting for.
    pub fn awaited(&self) -> impl Iterator<Item = Rank> {
        self.0.in_flight.iter().map(|request| match *request {
            Request::Send { to: peer, .. } | Request::Receive { from: peer, .. } => peer,
        })
    }
}

impl<S: Copy, R: Copy> fmt::Display for Execution<S, R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let plan = &*self.0;
        let call = plan.schedule.signature.describe(plan.group.size());
        write!(f, "{call} ({})", describe_sequence(plan.sequence))?;
        match self.awaited().last() {
            Some(peer) => write!(f, ", waiting for {peer}"),
            None => Ok(()),
        }
    }
}
