//! The safe interface, with a thread for each rank.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::mpsc::{Receiver, RecvError, Sender, channel};
use std::thread;
use std::time::Duration;

use collectives::{
    Blocking, Buffer, Collective, Communicator, Error, Group, Hosts, InvalidCall, Label, Letter,
    Mailbox, Operation, Rank, Reduction, Selection, Span,
};

pub(crate) struct Channels {
    me: Rank,
    peers: Vec<Sender<Letter>>,
    inbox: Receiver<Letter>,
}

impl Mailbox for Channels {
    type Error = RecvError;

    fn send(&mut self, to: Rank, label: Label, data: &[u8]) -> Result<(), RecvError> {
        self.peers[to.0 as usize]
            .send(Letter {
                from: self.me,
                label,
                data: data.to_vec(),
            })
            .map_err(|_| RecvError)
    }

    fn receive(&mut self) -> Result<Letter, RecvError> {
        self.inbox.recv()
    }

    /// Far less patient than it is asked to be, so that inquiries meet legal programs too.
    fn receive_timeout(&mut self, _: Duration) -> Result<Option<Letter>, RecvError> {
        Ok(self.inbox.recv_timeout(Duration::from_millis(1)).ok())
    }
}

pub(crate) fn on_ranks(ranks: u32, program: impl Fn(u32, &mut Communicator<Channels>) + Sync) {
    on_groups(
        ranks,
        |rank| Group::new(rank, Hosts::single(ranks)),
        program,
    );
}

pub(crate) fn on_groups(
    ranks: u32,
    group: impl Fn(Rank) -> Group,
    program: impl Fn(u32, &mut Communicator<Channels>) + Sync,
) {
    on_groups_with(ranks, group, &Selection::default(), program);
}

pub(crate) fn on_groups_with(
    ranks: u32,
    group: impl Fn(Rank) -> Group,
    selection: &Selection,
    program: impl Fn(u32, &mut Communicator<Channels>) + Sync,
) {
    let (peers, inboxes): (Vec<_>, Vec<_>) = (0..ranks).map(|_| channel()).unzip();
    let connect = |(me, inbox)| {
        Communicator::with_model(
            group(me),
            Channels {
                me,
                peers: peers.clone(),
                inbox,
            },
            selection.clone(),
        )
    };
    let mut communicators: Vec<_> = (0..).map(Rank).zip(inboxes).map(connect).collect();
    thread::scope(|scope| {
        for communicator in &mut communicators {
            scope.spawn(|| program(communicator.group().rank().0, communicator));
        }
    });
}

#[test]
fn typed_collectives() {
    on_ranks(5, |rank, communicator| {
        for round in 0..20 {
            let mut data = vec![rank + round; 1 + 500 * round as usize];
            communicator.allreduce(&mut data, Operation::Sum).unwrap();
            assert!(data.iter().all(|&sum| sum == 10 + 5 * round));
            let mut word = [rank];
            communicator.broadcast(Rank(round % 5), &mut word).unwrap();
            assert_eq!(word, [round % 5]);
        }
        communicator.barrier().unwrap();
    });
}

#[test]
fn lists_arrive_whole_though_only_their_senders_know_their_lengths() {
    let list = |from: u32, to: u32| vec![[from, to, 7]; (from * to % 3) as usize];
    on_ranks(4, |rank, communicator| {
        let lists: Vec<_> = (0..4).map(|to| list(rank, to)).collect();
        let expected: Vec<_> = (0..4).flat_map(|from| list(from, rank)).collect();
        assert_eq!(communicator.alltoall_lists(&lists).unwrap(), expected);
        assert!(matches!(
            communicator.alltoall_lists(&lists[1..]),
            Err(Error::Invalid(InvalidCall::BlockCount { given: 3, .. }))
        ));
        for root in 0..4 {
            let mut heard = list(rank, 1);
            communicator.broadcast_list(Rank(root), &mut heard).unwrap();
            assert_eq!(heard, list(root, 1));
        }
        let values = communicator.allgather_one(rank * 2).unwrap();
        assert_eq!(values.as_ref(), [0, 2, 4, 6]);
    });
}

#[test]
fn all_learn_who_objects_first() {
    on_ranks(4, |rank, communicator| {
        assert_eq!(communicator.first_to_object(false).unwrap(), None);
        let first = communicator.first_to_object(rank >= 2).unwrap();
        assert_eq!(first, Some(Rank(2)));
    });
}

/// A cache that ignored the closure, or an algorithm that swapped operands, would show here.
#[test]
fn borrowed_closures_keep_rank_order_on_elements_of_any_size() {
    on_ranks(3, |rank, communicator| {
        for filler in [b' ', b'.'] {
            let concatenate = |left: &[u8], right: &mut [u8]| {
                for (left, right) in left.chunks(3).zip(right.chunks_mut(3)) {
                    let letters: Vec<_> = left
                        .iter()
                        .chain(&*right)
                        .copied()
                        .filter(|&byte| byte != filler)
                        .collect();
                    right[..letters.len()].copy_from_slice(&letters);
                }
            };
            let input = [b'a' + rank as u8, filler, filler].repeat(10_000);
            let mut output = vec![0; input.len()];
            let reduction = Reduction::user(3, false, &concatenate);
            communicator
                .run(
                    &Collective::Allreduce {
                        len: input.len(),
                        reduction,
                    },
                    &input,
                    &mut output,
                )
                .unwrap();
            assert_eq!(output, b"abc".repeat(10_000));
        }
    });
}

/// Only bytes count, so ranks may describe the same data with different types.
#[test]
fn different_types_of_the_same_size_agree() {
    on_ranks(4, |rank, communicator| match rank {
        0 => communicator
            .broadcast(Rank(0), &mut vec![u64::MAX; 50_000])
            .unwrap(),
        _ => {
            let mut bytes = vec![0_u8; 400_000];
            communicator.broadcast(Rank(0), &mut bytes).unwrap();
            assert_eq!(bytes, [0xff; 400_000]);
        }
    });
}

#[test]
fn a_call_outside_its_slices_is_refused_and_keeps_the_order() {
    on_ranks(2, |rank, communicator| {
        let mut output = [0_u32; 2];
        for offset in [5, -4, isize::MAX] {
            if rank == 1 {
                let spans = &[0, 4].map(|offset| Span { offset, len: 4 });
                let failed =
                    communicator.run(&Collective::Allgatherv { spans }, &[rank], &mut output);
                assert!(matches!(failed, Err(Error::Failed(failure)) if failure.rank() == Rank(0)));
                continue;
            }
            let spans = &[Span { offset: 0, len: 4 }, Span { offset, len: 4 }];
            let refused = communicator.run(&Collective::Allgatherv { spans }, &[rank], &mut output);
            assert!(matches!(
                refused,
                Err(Error::Invalid(InvalidCall::OutOfBounds {
                    buffer: Buffer::Output,
                    len: 8
                }))
            ));
        }
        communicator
            .run(
                &Collective::Allgather { block: 4 },
                &[rank + 1],
                &mut output,
            )
            .unwrap();
        assert_eq!(output, [1, 2]);
    });
}

#[test]
fn a_longer_message_is_an_error_and_overruns_nothing() {
    on_ranks(2, |rank, communicator| {
        let mut data = [1_u64; 4];
        let outcome = communicator.allreduce(&mut data[..1 + 2 * rank as usize], Operation::Sum);
        let Err(Error::Mismatch(mismatch)) = outcome else {
            panic!("{outcome:?}")
        };
        assert_eq!(
            (mismatch.peer(), mismatch.truncated()),
            (Rank(1 - rank), rank == 0)
        );
        assert_eq!(data[1..], [1; 3]);
    });
}

#[test]
fn a_gather_after_a_refused_one_gets_its_own_data() {
    on_ranks(3, |rank, communicator| {
        let gather = Collective::Gather {
            root: Rank(0),
            block: 4,
        };
        let too_short = communicator.run(&gather, &[10 + rank], &mut [0]);
        assert_eq!(too_short.is_err(), rank == 0);
        let mut all = [0; 3];
        communicator.run(&gather, &[20 + rank], &mut all).unwrap();
        assert_eq!(all, if rank == 0 { [20, 21, 22] } else { [0; 3] });
        communicator.barrier().unwrap();
    });
}

#[test]
fn ranks_that_name_each_other_as_root_get_an_error() {
    on_ranks(2, |rank, communicator| {
        let outcome = communicator.broadcast(Rank(1 - rank), &mut [0_u8]);
        assert!(matches!(outcome, Err(Error::Mismatch(_))), "{outcome:?}");
        communicator.barrier().unwrap();
    });
}

#[test]
fn a_reduction_that_panics_unwinds_and_keeps_the_order() {
    on_ranks(2, |rank, communicator| {
        let reduction = Reduction::user(1, true, &|_, _| std::panic::resume_unwind(Box::new(7)));
        let reduce = Collective::Scan { len: 1, reduction };
        let outcome = catch_unwind(AssertUnwindSafe(|| {
            communicator.run_in_place(&reduce, &mut [0_u8])
        }));
        if rank == 1 {
            assert_eq!(outcome.unwrap_err().downcast_ref(), Some(&7));
        }
        let mut sum = [1];
        communicator.allreduce(&mut sum, Operation::Sum).unwrap();
        assert_eq!(sum, [2]);
    });
}

#[test]
fn typed_slices_must_be_what_the_collective_describes() {
    let sum = |len| Collective::Allreduce {
        len,
        reduction: Reduction::of::<f32>(Operation::Sum).unwrap(),
    };
    let refusal = |outcome| match outcome {
        Err(Error::Invalid(invalid)) => format!("{invalid}"),
        other => panic!("{other:?}"),
    };
    on_ranks(2, |_, communicator| {
        let in_elements = communicator.run_in_place(&sum(4), &mut [1_f32; 4]);
        assert!(refusal(in_elements).contains("describes 4 bytes"));
        let spans = &[0, 4].map(|offset| Span { offset, len: 4 });
        let in_elements = communicator.run(
            &Collective::Allgatherv { spans },
            &[1_f32; 4],
            &mut [0.0; 8],
        );
        assert!(refusal(in_elements).contains("describes 4 bytes"));
        let in_halves =
            communicator.run_in_place(&Collective::Allgather { block: 4 }, &mut [1_f64]);
        assert!(refusal(in_halves).contains("8-byte elements"));

        assert!(refusal(communicator.run_in_place(&sum(8), &mut [1_f64])).contains("`f64`"));
        assert!(refusal(communicator.run_in_place(&sum(4), &mut [1_u32])).contains("`u32`"));
        assert!(refusal(communicator.run_in_place(&sum(4), &mut [[1_i32]])).contains("`[i32; 1]`"));
        let reduction = Reduction::user(4, true, &|_, _| ());
        let halves =
            communicator.run_in_place(&Collective::Allreduce { len: 8, reduction }, &mut [1_f64]);
        assert!(refusal(halves).contains("`f64`"));

        let mut data = [1_f32; 4];
        communicator.run_in_place(&sum(16), &mut data).unwrap();
        assert_eq!(data, [2.0; 4]);
    });
}
