use crate::ContextId;

/// Why an [`Allocator`](crate::Allocator) call failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The ID was freed, or is another allocator's.
    #[error("context ID {0} is not live: it was freed already")]
    NotLive(ContextId),
    /// [`ContextId::WORLD`] and [`ContextId::SELF`] cannot be freed.
    #[error("context ID {0} is predefined and cannot be freed")]
    Predefined(ContextId),
    /// An agreement begun by [`derive`](crate::Allocator::derive) on this parent has not ended.
    #[error(
        "two groups are being derived from context ID {0} at once, in no order that its members share"
    )]
    ParentBusy(ContextId),
    /// The mask is at its largest and no bit is free on every member, or the generations have run
    /// out. Every member gets this error in the same round.
    #[error(
        "no context ID is left that is free on every member: free the groups that are no longer used"
    )]
    Exhausted,
    /// The proposal given to [`advance`](crate::Allocator::advance) does not include this member's.
    #[error("the combined context-ID proposal does not include this process's own")]
    NotCombined,
}
