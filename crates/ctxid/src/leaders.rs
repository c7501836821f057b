//! How two groups learn of each other through their leaders, before they
//! [`agree`](crate::Allocator::agree) on an ID. Nothing here does I/O.
//!
//! 1. Within each group, allgather every member's [`Vote`], and [count](Election::count) them.
//! 2. The two leaders swap [greetings](Election::greeting). One that cannot reach the other takes
//!    an empty one.
//! 3. Each leader broadcasts the greeting that it got, and everyone [reads](Election::read) it.
//!
//! A bad argument on any member thus fails the call in both groups, and nobody is left waiting.
//!
//! ```
//! use ctxid::leaders::{Election, Refusal, Vote};
//!
//! let ours = Election::count(&[Vote::new(Some(0), false); 2]);
//! let theirs = Election::count(&[Vote::new(Some(0), false)]);
//! assert_eq!(ours.read(&theirs.greeting(7, [2])), Ok((7, vec![2])));
//!
//! // Their rank 0 does not know that it leads, but the vote of their rank 1 tells it.
//! let theirs = Election::count(&[Vote::new(None, true), Vote::new(Some(0), false)]);
//! assert_eq!(theirs.leader(), Some(0));
//! assert_eq!(ours.read(&theirs.greeting(7, [2, 3])), Err(Refusal::Theirs(0)));
//! ```

use bytemuck::{Pod, Zeroable};

/// What one member says to its own group.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct Vote {
    /// `u32::MAX` for none.
    leader: u32,
    objects: u32,
}

impl Vote {
    /// The rank that this member names as its `leader`, and whether it `objects` to its other arguments.
    pub fn new(leader: Option<u32>, objects: bool) -> Self {
        Self {
            leader: leader.unwrap_or(u32::MAX),
            objects: objects.into(),
        }
    }
}

/// Why two groups were not joined.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Refusal {
    /// This member of the caller's group objected.
    #[error("rank {0} gave a bad argument")]
    Ours(u32),
    /// These members of the caller's group name different leaders.
    #[error("rank {0} and rank {1} name different leaders")]
    TwoLeaders(u32, u32),
    /// This member of the other group objected, or named another leader than an earlier one.
    #[error("rank {0} of the other group gave a bad argument")]
    Theirs(u32),
    /// The caller's leader got no greeting.
    #[error("the leader gave a bad argument, or cannot reach the other leader")]
    NoGreeting,
}

/// The first word of a greeting. The call's name and the members follow a welcome, and the rank at
/// fault follows a refusal.
const WELCOME: u64 = 0;
const REFUSAL: u64 = 1;

/// What every member of a group concludes from its votes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Election {
    leader: Option<u32>,
    refusal: Option<Refusal>,
}

impl Election {
    /// Counts the `votes`, which are in rank order.
    pub fn count(votes: &[Vote]) -> Self {
        let is_valid = |vote: &Vote| (vote.leader as usize) < votes.len();
        let ranked = || (0..).zip(votes);
        let first = ranked().find(|(_, vote)| is_valid(vote));
        let objector = ranked().find(|(_, vote)| vote.objects != 0 || !is_valid(vote));
        let dissent = first.and_then(|(rank, first)| {
            let (other, _) = ranked().find(|(_, vote)| vote.leader != first.leader)?;
            Some(Refusal::TwoLeaders(rank, other))
        });
        let is_alone = votes.len() == 1;
        Self {
            leader: first.map(|(_, vote)| vote.leader).or(is_alone.then_some(0)),
            refusal: objector.map(|(rank, _)| Refusal::Ours(rank)).or(dissent),
        }
    }

    /// Who speaks for the group, even to refuse. If nobody does, skip to [`read`](Self::read).
    pub fn leader(&self) -> Option<u32> {
        self.leader
    }

    /// What the leader sends to the other leader. Both give the call the same `name`.
    pub fn greeting(&self, name: u64, members: impl IntoIterator<Item = u32>) -> Vec<u64> {
        match self.refusal {
            Some(Refusal::Ours(rank) | Refusal::TwoLeaders(_, rank)) => vec![REFUSAL, rank.into()],
            _ => [WELCOME, name]
                .into_iter()
                .chain(members.into_iter().map(u64::from))
                .collect(),
        }
    }

    /// The call's name and the other group's members, from the other leader's `greeting`.
    pub fn read(&self, greeting: &[u64]) -> Result<(u64, Vec<u32>), Refusal> {
        match (self.refusal, greeting) {
            (Some(refusal), _) => Err(refusal),
            (None, [WELCOME, name, members @ ..]) => {
                Ok((*name, members.iter().map(|&member| member as u32).collect()))
            }
            (None, [REFUSAL, rank]) => Err(Refusal::Theirs(*rank as u32)),
            (None, _) => Err(Refusal::NoGreeting),
        }
    }
}
