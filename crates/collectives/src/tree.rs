//! The one reduction tree.
//!
//! With `n` ranks there are as many *seats* as the largest power of two up to `n`. The first seats
//! hold two consecutive ranks each and the rest one; above the seats the tree is perfect. So six
//! ranks reduce as `((0·1)·(2·3))·(4·5)`, where the seats are `0·1`, `2·3`, `4` and `5`.

use std::ops::Range;

#[derive(Clone, Copy)]
pub(crate) struct Tree {
    pub(crate) levels: u32,
    /// How many seats hold two ranks.
    shared: usize,
}

impl Tree {
    pub(crate) fn new(ranks: usize) -> Self {
        let levels = ranks.ilog2();
        Self {
            levels,
            shared: ranks - (1 << levels),
        }
    }

    pub(crate) fn seats(self) -> usize {
        1 << self.levels
    }

    pub(crate) fn seat_of(self, rank: usize) -> usize {
        rank - self.shared.min(rank.div_ceil(2))
    }

    /// The ranks in a run of seats.
    pub(crate) fn ranks(self, seats: Range<usize>) -> Range<usize> {
        let first_of = |seat: usize| seat + seat.min(self.shared);
        first_of(seats.start)..first_of(seats.end)
    }

    /// The rank that shares a seat with `rank`.
    pub(crate) fn seatmate(self, rank: usize) -> Option<usize> {
        (rank < 2 * self.shared).then_some(rank ^ 1)
    }

    /// The rank that acts for a seat.
    pub(crate) fn agent(self, seat: usize, root: usize) -> usize {
        owner(&self.ranks(seat..seat + 1), root)
    }

    /// The subtrees that `rank`'s data is combined with, from the leaf up.
    pub(crate) fn siblings(self, rank: usize) -> impl Iterator<Item = Range<usize>> {
        let seat = self.seat_of(rank);
        let above = (0..self.levels).map(move |level| {
            let first = (seat >> level ^ 1) << level;
            self.ranks(first..first + (1 << level))
        });
        self.seatmate(rank)
            .map(|mate| mate..mate + 1)
            .into_iter()
            .chain(above)
    }

    /// The first rank in the right half of a subtree of two or more ranks.
    pub(crate) fn middle(self, subtree: &Range<usize>) -> usize {
        let (first, last) = (self.seat_of(subtree.start), self.seat_of(subtree.end - 1));
        if first == last {
            subtree.start + 1
        } else {
            self.ranks((first + last).div_ceil(2)..last).start
        }
    }
}

/// The rank that holds a subtree's partial result. Letting the root hold every subtree that it is
/// in serves any root with the same tree and no extra hop.
pub(crate) fn owner(subtree: &Range<usize>, root: usize) -> usize {
    if subtree.contains(&root) {
        root
    } else {
        subtree.start
    }
}
