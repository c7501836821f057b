//! Model-checks `collectives`: symbolically, by running legal and erroneous programs on a simulated
//! network, and by giving a communicator arbitrary arguments and arbitrary messages.

#![no_main]

use arbitrary::Arbitrary;
use collectives::{
    Collective, Communicator, Edge, Element, Group, Hosts, Label, Letter, Mailbox, Operation, Rank,
    Reduction, Span,
};
use libfuzzer_sys::fuzz_target;

#[path = "../../crates/collectives/tests/support/case.rs"]
mod case;
#[path = "../../crates/collectives/tests/support/concrete.rs"]
mod concrete;
#[path = "../../crates/collectives/tests/support/random.rs"]
mod random;
#[path = "../../crates/collectives/tests/support/symbolic.rs"]
mod symbolic;
#[path = "../../crates/collectives/tests/support/world.rs"]
mod world;

#[derive(Arbitrary, Debug)]
enum Input {
    Symbolic {
        ranks: u8,
        seed: u64,
        algorithm: u8,
        spread: bool,
    },
    Legal {
        ranks: u8,
        seed: u64,
    },
    Erroneous {
        ranks: u8,
        seed: u64,
    },
    Slow {
        ranks: u8,
        seed: u64,
    },
    Refused {
        ranks: u8,
        seed: u64,
    },
    Garbage(Garbage),
}

#[derive(Arbitrary, Debug)]
struct Garbage {
    hosts: Vec<bool>,
    rank: u8,
    split: u8,
    form: u8,
    root: u8,
    len: u8,
    element: u8,
    operation: u8,
    in_place: bool,
    spans: [Vec<(u8, i8, u8)>; 2],
    /// Sender, label and contents; without a label, the one that was last sent.
    letters: Vec<(u8, Option<Label>, Vec<u8>)>,
}

struct Script {
    letters: Vec<(u8, Option<Label>, Vec<u8>)>,
    last_sent: Label,
}

impl Mailbox for Script {
    type Error = &'static str;

    fn send(&mut self, _: Rank, label: Label, data: &[u8]) -> Result<(), Self::Error> {
        std::hint::black_box(data.to_vec());
        self.last_sent = label;
        Ok(())
    }

    fn receive(&mut self) -> Result<Letter, Self::Error> {
        let (from, label, data) = self.letters.pop().ok_or("closed")?;
        Ok(Letter {
            from: Rank(from.into()),
            label: label.unwrap_or(self.last_sent),
            data,
        })
    }
}

/// Whatever happens, it is a result or a printable error, and stays within the buffers.
fn survive(g: Garbage) {
    let ranks = g.hosts.len().min(12);
    let element = Element::ALL[usize::from(g.element) % Element::ALL.len()];
    let operation = Operation::ALL[usize::from(g.operation) % Operation::ALL.len()];
    let user = Reduction::user(g.element.into(), g.operation > 127, &|left, right| {
        right.copy_from_slice(left)
    });
    let reduction = Reduction::builtin(element, operation).unwrap_or(user);
    let edges = g.spans.map(|spans| {
        let edge = |(peer, offset, len): (u8, i8, u8)| Edge {
            peer: Rank(peer.into()),
            span: Span {
                offset: offset.into(),
                len: len.into(),
            },
        };
        spans.into_iter().map(edge).collect::<Vec<_>>()
    });
    let [spans, receives] = &edges
        .each_ref()
        .map(|edges| edges.iter().map(|edge| edge.span).collect::<Vec<_>>());
    let lens = &spans.iter().map(|span| span.len).collect::<Vec<_>>();
    let (root, len, block) = (Rank(g.root.into()), g.len.into(), g.len.into());
    let collectives = [
        Collective::Barrier,
        Collective::Broadcast { root, len },
        Collective::Reduce {
            root,
            len,
            reduction,
        },
        Collective::Allreduce { len, reduction },
        Collective::Scan { len, reduction },
        Collective::Exscan { len, reduction },
        Collective::ReduceScatterBlock { block, reduction },
        Collective::ReduceScatter { lens, reduction },
        Collective::Gather { root, block },
        Collective::Gatherv { root, len, spans },
        Collective::Scatter { root, block },
        Collective::Scatterv { root, len, spans },
        Collective::Allgather { block },
        Collective::Allgatherv { spans },
        Collective::Alltoall { block },
        Collective::Alltoallv {
            sends: spans,
            receives,
        },
        Collective::Neighbors {
            sends: &edges[0],
            receives: &edges[1],
        },
    ];
    let collective = &collectives[usize::from(g.form) % collectives.len()];
    let Some(rank) = u32::from(g.rank).checked_rem(ranks as u32) else {
        return;
    };
    let hosts = Hosts::new(&g.hosts[..ranks]);
    let group = match u32::from(g.split) % ranks as u32 {
        0 => Group::new(Rank(rank), hosts),
        split => Group::between(Rank(rank), hosts, split),
    };
    let mut communicator = Communicator::new(
        group,
        Script {
            letters: g.letters,
            last_sent: Label::default(),
        },
    );
    let (input, mut output) = (vec![1_u8; 200], vec![2_u8; 200]);
    for _ in 0..2 {
        let outcome = match g.in_place {
            true => communicator.run_in_place(collective, &mut output),
            false => communicator.run(collective, &input, &mut output),
        };
        assert!(
            outcome
                .err()
                .is_none_or(|error| !error.to_string().is_empty())
        );
    }
    assert_eq!(input, [1; 200]);
}

fuzz_target!(|input: Input| match input {
    Input::Symbolic {
        ranks,
        seed,
        algorithm,
        spread,
    } => {
        let rng = &mut fastrand::Rng::with_seed(seed);
        let offered: Vec<_> = case::FORMS
            .iter()
            .flat_map(|(_, own)| *own)
            .copied()
            .collect();
        symbolic::check_all(
            1 + usize::from(ranks % 24),
            rng,
            |_, candidate| candidate == offered[usize::from(algorithm) % offered.len()],
            spread,
        );
    }
    Input::Legal { ranks, seed } => random::legal_program(1 + usize::from(ranks % 12), seed),
    Input::Erroneous { ranks, seed } =>
        random::erroneous_program(2 + usize::from(ranks % 12), seed),
    Input::Slow { ranks, seed } => random::slow_program(2 + usize::from(ranks % 12), seed),
    Input::Refused { ranks, seed } => random::refused_program(2 + usize::from(ranks % 12), seed),
    Input::Garbage(garbage) => survive(garbage),
});
