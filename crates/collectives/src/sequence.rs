//! Sequence numbers, which messages match on. The top two bits are flags.

use std::fmt;

/// Marks a persistent collective. They are counted apart, since they outlive any number of others.
pub(crate) const PERSISTENT: u32 = 1 << 31;
/// Marks an inquiry: an empty message by which a stalled rank says that it waits for one with the
/// same signature. No receive matches it.
pub(crate) const INQUIRY: u32 = 1 << 30;
pub(crate) const NUMBER: u32 = INQUIRY - 1;

/// Whether `earlier` comes before `later`. Numbers wrap, so the nearer way round counts.
pub(crate) fn precedes(earlier: u32, later: u32) -> bool {
    (1..=NUMBER / 2).contains(&(later.wrapping_sub(earlier) & NUMBER))
}

pub(crate) fn describe(sequence: u32) -> impl fmt::Display {
    let sort = match sequence & PERSISTENT {
        0 => "",
        _ => "persistent ",
    };
    let number = sequence & NUMBER;
    fmt::from_fn(move |f| write!(f, "the group's {sort}collective number {number}"))
}
