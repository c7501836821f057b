//! What an access does to the target's memory, on whichever process it is done.

use std::ptr::NonNull;

use collectives::{Element, Operation, Reduction};

/// How an accumulate combines the origin's data with the target's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Op {
    /// Leaves the target's.
    Keep,
    /// Stores the origin's.
    Replace,
    /// A built-in operation.
    Builtin(Element, Operation),
    /// The operation that [`define_foreign`](crate::Windows::define_foreign)'s function knows by this number.
    Foreign(u16),
}

/// Called as `function(number, origin, target)` on equally many bytes at any alignment, to combine
/// `origin` into `target`. The size of an element must divide [`WHOLE`].
pub type Foreign = fn(u16, &[u8], &mut [u8]);

/// Accesses are cut only at multiples of this many bytes, which the size of an element must divide.
pub const WHOLE: usize = 960;

/// What an access does. All but the first two are atomic, and keep their order from one origin to
/// one target.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    /// Writes.
    Put,
    /// Reads.
    Get,
    /// Combines.
    Accumulate(Op),
    /// Reads, and then combines.
    Fetch(Op),
    /// Reads one element, and replaces it if it equals another.
    CompareSwap,
}

/// Some bytes of a target, which need not be contiguous.
pub(crate) trait Place {
    /// The bytes, if they lie in one piece.
    fn contiguous(&self) -> Option<NonNull<u8>>;
    /// Copies all of them to `into`.
    unsafe fn gather(&self, into: &mut [u8]);
    /// Sets all of them.
    unsafe fn scatter(&self, from: &[u8]);
}

impl Action {
    #[inline]
    pub(crate) fn is_atomic(self) -> bool {
        !matches!(self, Self::Put | Self::Get)
    }

    #[inline]
    pub(crate) fn reads(self) -> bool {
        !matches!(self, Self::Put | Self::Accumulate(_))
    }

    #[inline]
    pub(crate) fn writes(self) -> bool {
        self.operands() > 0
    }

    #[inline]
    pub(crate) fn is_foreign(self) -> bool {
        matches!(
            self,
            Self::Accumulate(Op::Foreign(_)) | Self::Fetch(Op::Foreign(_))
        )
    }

    /// How many bytes go to the target for each that is accessed.
    #[inline]
    pub(crate) fn operands(self) -> usize {
        match self {
            Self::Get | Self::Accumulate(Op::Keep) | Self::Fetch(Op::Keep) => 0,
            Self::CompareSwap => 2,
            _ => 1,
        }
    }

    /// Whether it is defined on `len` bytes.
    #[inline]
    pub(crate) fn accepts(self, len: usize) -> bool {
        match self {
            Self::Accumulate(Op::Builtin(element, operation))
            | Self::Fetch(Op::Builtin(element, operation)) => {
                Reduction::builtin(element, operation).is_ok() && len.is_multiple_of(element.size())
            }
            Self::CompareSwap => len <= WHOLE,
            _ => true,
        }
    }

    /// Acts on `place`. `old` gets what was there if the action reads, and is empty otherwise.
    ///
    /// # Safety
    /// `place` is valid, and `operands` and `old` have the sizes that go with it. An atomic action
    /// needs the right to update.
    pub(crate) unsafe fn perform(
        self,
        place: &impl Place,
        operands: &[u8],
        old: &mut [u8],
        workshop: &mut Workshop,
    ) {
        // SAFETY: the caller's promise.
        unsafe {
            if self.reads() {
                place.gather(old);
            }
            match self {
                Self::Get | Self::Accumulate(Op::Keep) | Self::Fetch(Op::Keep) => {}
                Self::Put | Self::Accumulate(Op::Replace) | Self::Fetch(Op::Replace) => {
                    place.scatter(operands);
                }
                Self::CompareSwap => {
                    let (new, expected) = operands.split_at(old.len());
                    if expected == old {
                        place.scatter(new);
                    }
                }
                Self::Accumulate(op) | Self::Fetch(op) => {
                    let Workshop { foreign, scratch } = workshop;
                    if let Some(start) = place.contiguous() {
                        let mut target = NonNull::slice_from_raw_parts(start, operands.len());
                        return op.combine(operands, target.as_mut(), *foreign);
                    }
                    scratch.resize(operands.len(), 0);
                    place.gather(scratch);
                    op.combine(operands, scratch, *foreign);
                    place.scatter(scratch);
                }
            }
        }
    }
}

/// What performing an action needs.
pub(crate) struct Workshop {
    pub(crate) foreign: Option<Foreign>,
    pub(crate) scratch: Vec<u8>,
}

impl Op {
    /// Applies an operation that accepts the operands.
    #[inline]
    pub(crate) fn combine(self, origin: &[u8], target: &mut [u8], foreign: Option<Foreign>) {
        match self {
            Self::Keep => {}
            Self::Replace => target.copy_from_slice(origin),
            Self::Foreign(number) => foreign.expect("it was checked")(number, origin, target),
            Self::Builtin(element, operation) => {
                let reduction = Reduction::builtin(element, operation).expect("it was accepted");
                reduction.apply(origin, target);
            }
        }
    }
}
