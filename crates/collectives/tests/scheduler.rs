//! The scheduler, over engines of `eager-rndv` on a simulated network.

use std::cell::Cell;
use std::task::Poll;

use collectives::eager::{Channel, Incoming, Outgoing};
use collectives::{
    Buffers, Cause, Collective, Effort, Error, Group, GroupId, Hosts, LogGp, Network, Operation,
    Rank, Reduction, Route, Scheduler, Ticket,
};
use eager_rndv::{Config, Context, Peer, RecvId, SendId, sim};

type Engine = eager_rndv::Engine<sim::End, Outgoing, Incoming>;
type Outcome = Result<(), Error<eager_rndv::Error>>;

const CONTEXT: Context = Context(7);
/// Too long to be sent before its receive is posted.
const LONG: usize = 1 << 18;

struct Peers((Context, Vec<Peer>));

impl Route for Peers {
    type Carrier<'c> = Engine;
    type Send = SendId;
    type Receive = RecvId;
    type Error = eager_rndv::Error;

    fn network<'a>(
        &'a self,
        engine: &'a mut Self::Carrier<'_>,
    ) -> impl Network<Send = SendId, Receive = RecvId, Error = Self::Error> {
        Channel::new(engine, &self.0)
    }
}

struct Member {
    engine: Engine,
    scheduler: Scheduler<Peers>,
    group: GroupId,
    /// The buffer of all its collectives, which outlives the engine.
    data: Vec<u8>,
}

impl Member {
    fn buffers(&mut self) -> Buffers {
        Buffers::in_place(self.data.as_mut_ptr())
    }

    fn spawn(&mut self, collective: &Collective<'_>) -> Ticket {
        let (buffers, engine) = (self.buffers(), &mut self.engine);
        // SAFETY: no test describes more than the buffer, or touches it while a collective runs.
        let task = unsafe {
            self.scheduler
                .begin(self.group, collective, buffers, engine)
        };
        self.scheduler.spawn(task.unwrap(), engine)
    }

    fn collect(&mut self, ticket: Ticket) -> Outcome {
        let Poll::Ready(Some(outcome)) = self.scheduler.collect(ticket) else {
            panic!("it has not ended")
        };
        outcome
    }
}

fn members<const N: usize>() -> [Member; N] {
    let mut ends = sim::network(N as u32, sim::Config::default()).into_iter();
    std::array::from_fn(|rank| {
        let mut scheduler = Scheduler::new(LogGp::default());
        let group = Group::new(Rank(rank as u32), Hosts::single(N as u32));
        Member {
            engine: Engine::new(ends.next().unwrap(), N as u32, Config::default()),
            group: scheduler.add_group(group, Peers((CONTEXT, (0..N as u32).map(Peer).collect()))),
            scheduler,
            data: vec![rank as u8 + 1; N * LONG],
        }
    })
}

/// Lets everything happen that needs no patrol and no user's function.
fn settle(members: &mut [Member]) {
    for _ in 0..2000 {
        for member in &mut *members {
            member.engine.progress();
            member
                .scheduler
                .progress(Effort::Diagnose, &mut member.engine);
        }
    }
}

fn patrol(members: &mut [Member]) {
    for _ in 0..3 {
        for member in &mut *members {
            member.scheduler.patrol(&mut member.engine);
        }
        settle(members);
    }
}

fn assert_nothing_is_left(members: &mut [Member]) {
    patrol(members);
    for member in members {
        member.scheduler.check(&mut member.engine).unwrap();
        assert_eq!(member.engine.unexpected(CONTEXT).count(), 0);
        assert_eq!(
            member.engine.pending_sends().count() + member.engine.pending_recvs().count(),
            0
        );
    }
}

fn sum(len: usize) -> Collective<'static> {
    Collective::Allreduce {
        len,
        reduction: Reduction::of::<u8>(Operation::Sum).unwrap(),
    }
}

#[test]
fn long_and_short_sends_to_a_rank_that_refused_complete_and_are_dropped() {
    for block in [1, LONG] {
        let mut all = members::<3>();
        let [root, others @ ..] = &mut all;
        root.scheduler.refuse(root.group, &mut root.engine);
        let gather = Collective::Gather {
            root: Rank(0),
            block,
        };
        let tickets = others.each_mut().map(|member| member.spawn(&gather));
        settle(&mut all);
        for (member, ticket) in all[1..].iter_mut().zip(tickets) {
            member.collect(ticket).unwrap();
        }
        let tickets = all.each_mut().map(|member| member.spawn(&sum(1)));
        settle(&mut all);
        for (member, ticket) in all.iter_mut().zip(tickets) {
            member.collect(ticket).unwrap();
            assert_eq!(member.data[0], 6);
        }
        assert_nothing_is_left(&mut all);
    }
}

#[test]
fn an_abandoned_send_ends_when_its_peer_answers_and_nothing_waits_for_that() {
    let mut all = members::<2>();
    let broadcast = Collective::Broadcast {
        root: Rank(0),
        len: LONG,
    };
    let ticket = all[0].spawn(&broadcast);
    all[0].scheduler.abandon(ticket, &mut all[0].engine);
    settle(&mut all[..1]);
    assert_eq!(all[0].scheduler.peek(ticket), Poll::Pending);
    settle(&mut all);
    assert!(all[0].collect(ticket).is_err());

    let ticket = all[1].spawn(&broadcast);
    settle(&mut all);
    let Err(Error::Failed(failure)) = all[1].collect(ticket) else {
        panic!("it had no data")
    };
    assert_eq!(
        (failure.rank(), failure.cause()),
        (Rank(0), Cause::Abandoned)
    );
    assert_nothing_is_left(&mut all);
}

#[test]
fn a_users_function_runs_only_on_loan_and_its_panic_fails_those_who_need_the_result() {
    let calls = Cell::new(0);
    let throw = |_: &[u8], _: &mut [u8]| {
        calls.set(calls.get() + 1);
        std::panic::resume_unwind(Box::new(()))
    };
    let reduction = Reduction::user(1, true, &throw);
    let mut all = members::<2>();
    let tickets = (all.each_mut()).map(|member| {
        member.spawn(&Collective::Allreduce {
            len: LONG,
            reduction,
        })
    });
    settle(&mut all);
    assert_eq!(calls.get(), 0);
    for member in &mut all {
        let mut loan = member.scheduler.lend().unwrap();
        loan.reduce();
        member.scheduler.take_back(loan, &mut member.engine);
    }
    settle(&mut all);
    for (member, ticket) in all.iter_mut().zip(tickets) {
        assert!(matches!(member.collect(ticket), Err(Error::Panicked(_))));
    }
    assert_nothing_is_left(&mut all);
}

#[test]
fn persistent_collectives_that_disagree_in_silence_fail_for_good() {
    let mut all = members::<2>();
    let mut roots = [Rank(1), Rank(0)].into_iter();
    let prepared = all.each_mut().map(|member| {
        let broadcast = Collective::Broadcast {
            root: roots.next().unwrap(),
            len: 1,
        };
        let (buffers, engine) = (member.buffers(), &mut member.engine);
        // SAFETY: the buffer is long enough, and is not touched.
        unsafe {
            member
                .scheduler
                .prepare(member.group, &broadcast, buffers, engine)
        }
        .unwrap()
    });
    for _ in 0..2 {
        let restart = |rank: usize| {
            all[rank]
                .scheduler
                .restart(&prepared[rank], &mut all[rank].engine)
        };
        let tickets = [0, 1].map(restart);
        patrol(&mut all);
        for (member, ticket) in all.iter_mut().zip(tickets) {
            let error = member.collect(ticket.unwrap()).unwrap_err();
            assert!(error.to_string().contains("disagree"), "{error}");
        }
    }
    assert_nothing_is_left(&mut all);
}

#[test]
fn a_removed_group_fails_those_who_wait_for_it_and_a_slow_rank_does_not() {
    let mut all = members::<2>();
    let ticket = all[0].spawn(&sum(1));
    patrol(&mut all);
    assert_eq!(all[0].scheduler.peek(ticket), Poll::Pending);
    all[1]
        .scheduler
        .remove_group(all[1].group, &mut all[1].engine);
    patrol(&mut all);
    assert!(
        matches!(all[0].collect(ticket), Err(Error::Failed(failure)) if failure.rank() == Rank(1))
    );
    assert_nothing_is_left(&mut all);
}

#[test]
fn a_spent_ticket_takes_no_other_result() {
    let [mut alone] = members();
    let spent = alone.spawn(&Collective::Barrier);
    alone.collect(spent).unwrap();
    let next = alone.spawn(&Collective::Barrier);
    assert!(matches!(alone.scheduler.collect(spent), Poll::Ready(None)));
    alone.collect(next).unwrap();
}

const FROM_THE_SLOW_RANK: Collective<'static> = Collective::Broadcast {
    root: Rank(1),
    len: 1,
};

/// Has `waiter` inquire once of `slow`, which takes the inquiry in but never patrols.
fn keep_waiting([waiter, slow]: &mut [Member; 2]) {
    for _ in 0..2 {
        waiter.scheduler.patrol(&mut waiter.engine);
    }
    while waiter.engine.progress() | slow.engine.progress() {}
}

#[test]
fn inquiries_do_not_pile_up_at_a_slow_rank_that_only_restarts() {
    let mut all = members::<2>();
    let prepared = all.each_mut().map(|member| {
        let (buffers, group, engine) = (member.buffers(), member.group, &mut member.engine);
        // SAFETY: the buffer is long enough, and is not touched.
        unsafe { (member.scheduler).prepare(group, &FROM_THE_SLOW_RANK, buffers, engine) }.unwrap()
    });
    let restart = |member: &mut Member, rank: usize| {
        let ticket = member
            .scheduler
            .restart(&prepared[rank], &mut member.engine);
        ticket.unwrap()
    };
    for _ in 0..600 {
        let waiting = restart(&mut all[0], 0);
        keep_waiting(&mut all);
        let tickets = [waiting, restart(&mut all[1], 1)];
        while all[0].scheduler.peek(waiting).is_pending() {
            for member in &mut all {
                member.engine.progress();
                member.scheduler.progress(Effort::Step, &mut member.engine);
            }
        }
        for (member, ticket) in all.iter_mut().zip(tickets) {
            member.collect(ticket).unwrap();
        }
    }
    let left = all[1].engine.unexpected(CONTEXT).count();
    assert!((1..300).contains(&left), "{left} inquiries are left");
}

#[test]
fn a_late_answer_is_dropped_though_many_groups_were_removed_since() {
    let mut all = members::<2>();
    let waiting = all[0].spawn(&FROM_THE_SLOW_RANK);
    keep_waiting(&mut all);
    let tickets = [waiting, all[1].spawn(&FROM_THE_SLOW_RANK)];
    settle(&mut all);
    for (member, ticket) in all.iter_mut().zip(tickets) {
        member.collect(ticket).unwrap();
        for context in 100..300 {
            (member.scheduler).remove_group(member.group, &mut member.engine);
            let route = Peers((Context(context), vec![Peer(0)]));
            let alone = Group::new(Rank(0), Hosts::single(1));
            member.group = member.scheduler.add_group(alone, route);
        }
    }
    assert_nothing_is_left(&mut all);
}
